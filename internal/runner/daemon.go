package runner

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
)

// A daemon is a job whose process the keeper watches and replaces. It takes no
// slot, and has notices in place of a result.

// isStale reports whether a report is of an earlier incarnation of a daemon that runs
// again. The caller holds the lock.
func (r *Runner) isStale(report keeper.Report) bool {
	if report.Daemon == nil || r.runs[report.ID] == nil {
		return false
	}
	rec, err := r.table.Get(report.ID)
	return err == nil && codec.OrZero(rec.Daemon).Incarnation != report.Daemon.Incarnation
}

// daemonChanged applies a report on a daemon that has not ended. The caller holds the lock.
func (r *Runner) daemonChanged(link *keeper.Link, a *run, report keeper.Report) {
	if report.StartedAt == 0 { // its first process is still being spawned
		return
	}
	// Whatever cannot be stored now is in the next report again.
	lastNotice, noticeErr := r.notices().addEvents(report)
	rec, err := r.table.Update(a.id, func(rec *job.Record) bool {
		applyDaemonReport(rec, report, lastNotice)
		switch {
		case rec.Status == codec.Stopping:
		case report.Daemon.Ready || report.Daemon.Overdue:
			rec.Status = codec.Running
		default:
			rec.Status = codec.PortDetecting
		}
		return true
	})
	if err := cmp.Or(err, noticeErr); err != nil {
		r.cfg.Log.Error("cannot record a daemon's state", "daemon", a.id, "error", err)
	}
	a.phase = running
	a.answered = report.Daemon.StartsAnswered
	a.markStarted()
	r.table.Wake(a.id)
	r.table.Announce(rec)

	// Send the orders that came too early for the keeper, or that died with a sidecar.
	requested := codec.OrZero(rec.Daemon).StartsRequested
	if rec.Status == codec.Stopping {
		r.tasks.Go(func() { link.Stop(a.id) })
	} else if requested > report.Daemon.StartsRequested {
		r.tasks.Go(func() { link.Restart(a.id, requested, restartArgv(&rec)) })
	}
}

func applyDaemonReport(rec *job.Record, report keeper.Report, lastNotice int) {
	state := codec.OrZero(report.Daemon)
	d := rec.EditDaemon()
	d.Ready = state.Ready
	d.Port = state.Port
	d.URL = state.URL
	d.Detail = state.Detail
	d.LastNotice = max(d.LastNotice, lastNotice)
	if report.Daemon == nil { // its keeper is gone
		return
	}
	rec.Process = report.Process
	rec.StartedAt = report.StartedAt
	d.Restarts = state.Restarts
	d.StartsAnswered = state.StartsAnswered
}

// AwaitDaemon returns a daemon once its latest start is ready, has exited, or has
// timed out. One that does not run here is returned at once.
func (r *Runner) AwaitDaemon(ctx context.Context, id string) (job.Record, error) {
	for {
		r.mu.Lock()
		rec, changed := r.table.Watch(id)
		a := r.runs[id]
		answered := a == nil || (!a.ending && a.answered >= codec.OrZero(rec.Daemon).StartsRequested)
		r.mu.Unlock()
		if a == nil {
			return r.table.Get(id)
		}
		if answered {
			return rec, nil
		}
		if err := r.await(ctx, changed); err != nil {
			return rec, err
		}
	}
}

// RestartDaemon asks for a new process of a daemon, once for each call, and waits as
// AwaitDaemon does. A sandbox replaces the daemon's own, which it otherwise keeps.
//
// The keeper has the environment of a live daemon. If the daemon turns out to have
// ended, mustRelaunch is set, and the caller goes on with RelaunchDaemon.
func (r *Runner) RestartDaemon(ctx context.Context, id, call string, sandbox []string) (rec job.Record, mustRelaunch bool, err error) {
	link, err := r.lockWithKeeper(ctx)
	if err != nil {
		return rec, false, err
	}
	rec, err = r.table.Update(id, func(rec *job.Record) bool {
		d := rec.EditDaemon()
		if call != "" && d.LastCall == call {
			return false
		}
		d.StartsRequested++
		d.LastCall = call
		if len(sandbox) > 0 {
			rec.Sandbox = sandbox
		}
		return true
	})
	requested := codec.OrZero(rec.Daemon).StartsRequested
	if a := r.runs[id]; err == nil && a != nil && a.phase == running && rec.Status != codec.Stopping {
		argv := restartArgv(&rec)
		r.tasks.Go(func() { link.Restart(id, requested, argv) })
	}
	r.mu.Unlock()
	if err != nil {
		return rec, false, err
	}
	rec, err = r.AwaitDaemon(ctx, id)
	return rec, err == nil && rec.Ended() && rec.Daemon.StartsAnswered < requested, err
}

// RelaunchDaemon gives a daemon that has ended to the keeper again, as a new
// incarnation, and waits as AwaitDaemon does.
func (r *Runner) RelaunchDaemon(ctx context.Context, id string, inherited Inherited) (job.Record, error) {
	if err := r.cfg.Disk.Check(ctx); err != nil {
		return job.Record{}, err
	}
	admitted, err := r.readmitDaemon(ctx, id)
	if err != nil {
		return job.Record{}, err
	}
	if !admitted.repeat {
		// This waits for a clearScratchLater that began before the daemon was admitted.
		r.clearing.Lock()
		if err := artifact.Clear(r.dir.Job(id)); err != nil {
			r.cfg.Log.Warn("cannot clean up after a daemon", "daemon", id, "error", err)
		}
		r.clearing.Unlock()
		r.launch(admitted.link, launchOrder{rec: admitted.rec, inherited: inherited})
	}
	return r.AwaitDaemon(ctx, id)
}

func (r *Runner) readmitDaemon(ctx context.Context, id string) (admission, error) {
	link, err := r.lockWithKeeper(ctx)
	if err != nil {
		return admission{}, err
	}
	defer r.mu.Unlock()
	if r.refusing {
		return admission{}, errLeaving
	}
	if err := r.slots.checkDaemonLimit(); err != nil {
		return admission{}, err
	}
	if r.runs[id] != nil {
		return admission{repeat: true}, nil
	}
	rec, err := r.table.Update(id, func(rec *job.Record) bool {
		d := rec.EditDaemon()
		d.Incarnation = ids.RandomToken()
		d.LastNotice = 0
		d.Restarts++
		rec.Status = codec.PortDetecting
		rec.Keeper = link.Instance
		rec.Process.PID = 0
		rec.StartedAt = 0
		rec.FinishedAt = 0
		rec.Outcome = nil
		rec.Stage = job.Unpublished
		rec.ConsumedAt = 0
		rec.ExpiresAt = 0
		rec.Truncated = false
		return true
	})
	if err != nil {
		return admission{}, fmt.Errorf("cannot record the restart: %w", err)
	}
	return admission{rec: rec, run: r.add(&rec, spawning), link: link}, nil
}
