package runner

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/store"
)

// A daemon is a job whose processes the keeper replaces. It takes no slot, and
// has notices in place of a result.

// checkDaemons refuses one more daemon than the limit. The caller holds the lock.
func (r *Runner) checkDaemons() error {
	if limit := r.cfg.Settings.MaxJobs; r.daemons >= limit {
		return codec.ResourceExhausted.Errorf("%d daemons are running, which is the limit (max_jobs); `jobcar daemon stop` ends one", limit)
	}
	if room, known := r.room(); known && r.daemons >= max(1, room/2) { // the rest is for jobs
		return codec.ResourceExhausted.Errorf("%d daemons are running, which is all that a limit of %d open files (ulimit -Hn) allows; `jobcar daemon stop` ends one",
			r.daemons, r.link.OpenFiles)
	}
	return nil
}

// outdated reports whether a report is from before its daemon was last revived.
func (r *Runner) outdated(report keeper.Report) bool {
	if report.Daemon == nil {
		return false
	}
	rec, err := r.store.Get(report.ID)
	return err == nil && r.active[report.ID] != nil && codec.OrZero(rec.Daemon).Life != report.Daemon.Incarnation
}

// daemonChanged takes the keeper's word on a live daemon. The caller holds the lock.
func (r *Runner) daemonChanged(link *keeper.Link, a *active, report keeper.Report) {
	if report.StartedAt == 0 { // its first report is still to come
		return
	}
	// What cannot be stored now is in the next report again.
	noticed, failed := r.noticeEvents(report)
	rec, err := r.store.Update(report.ID, nil, func(rec *store.Record) bool {
		applyDaemon(rec, report, noticed)
		switch {
		case rec.Status == codec.Stopping:
		case report.Daemon.Ready || report.Daemon.Overdue:
			rec.Status = codec.Running
		default:
			rec.Status = codec.PortDetecting
		}
		return true
	})
	if err = cmp.Or(err, failed); err != nil {
		r.cfg.Log.Error("cannot record a daemon's state", "daemon", report.ID, "error", err)
	}
	a.phase = running
	a.answered = report.Daemon.Answered
	a.markStarted()
	a.wakeReaders()
	r.toSync.Notify()
	r.cfg.Changed(rec)
	// Orders that came too early for the keeper, or died with a sidecar.
	if asked := codec.OrZero(rec.Daemon).Asked; rec.Status == codec.Stopping {
		r.spawn(func() { link.Stop(rec.ID) })
	} else if asked > report.Daemon.Asked {
		r.spawn(func() { link.Restart(rec.ID, asked, newShellRun(&rec).argv) })
	}
}

func applyDaemon(rec *store.Record, report keeper.Report, noticed int) {
	d := rec.EditDaemon()
	state := codec.OrZero(report.Daemon)
	d.Ready, d.Port, d.URL, d.Detail, d.Noticed = state.Ready, state.Port, state.URL, state.Detail, max(d.Noticed, noticed)
	if report.Daemon != nil { // else its keeper is gone
		rec.Process = report.Process
		rec.StartedAt = report.StartedAt
		d.Restarts = state.Restarts
		d.Answered = state.Answered
	}
}

// endDaemon completes the record of a daemon that has ended. There is no result
// to wait for, so it is kept as long as a notice of its end may be.
func (r *Runner) endDaemon(rec *store.Record, report keeper.Report) {
	applyDaemon(rec, report, 0)
	keep := r.cfg.Settings.DeadRetention
	if rec.Status == codec.Cancelled {
		keep = r.cfg.Settings.Retention
	}
	rec.Stage = store.Handed
	rec.ConsumedAt = now()
	rec.ExpiresAt = r.expireIn(max(keep, leastRetention))
}

// Answer returns a daemon once its latest start is ready, has exited, or has
// had its time.
func (r *Runner) Answer(ctx context.Context, id string) (store.Record, error) {
	for {
		r.mu.Lock()
		rec, err := r.store.Get(id)
		a := r.active[id]
		if err != nil || a == nil || a.phase == elsewhere || !a.ending && a.answered >= rec.Daemon.Asked {
			r.mu.Unlock()
			return rec, err
		}
		changed := a.nextChange()
		r.mu.Unlock()
		if err := r.await(ctx, changed); err != nil {
			return rec, err
		}
	}
}

// Restart replaces a daemon's process, once for each call. The keeper has the
// environment of a live daemon; environment makes one for a daemon that has ended.
// A sandbox replaces the daemon's own, which it otherwise keeps.
func (r *Runner) Restart(ctx context.Context, id, call string, sandbox []string, environment func(*store.Record) (Inherited, error)) (store.Record, error) {
	link, err := r.lockLinked(ctx)
	if err != nil {
		return store.Record{}, err
	}
	rec, err := r.store.Update(id, nil, func(rec *store.Record) bool {
		if d := rec.EditDaemon(); call == "" || d.Call != call {
			d.Asked++
			d.Call = call
			if len(sandbox) > 0 {
				rec.Sandbox = sandbox
			}
		}
		return true
	})
	asked := codec.OrZero(rec.Daemon).Asked
	if a := r.active[id]; err == nil && a != nil && a.phase == running && rec.Status != codec.Stopping {
		argv := newShellRun(&rec).argv
		r.spawn(func() { link.Restart(id, asked, argv) })
	}
	r.mu.Unlock()
	if err != nil {
		return rec, err
	}
	if rec, err = r.Answer(ctx, id); err != nil || !rec.Status.Ended() || rec.Daemon.Answered >= asked {
		return rec, err
	}
	env, err := environment(&rec)
	if err == nil {
		err = r.revive(ctx, id, env)
	}
	if err != nil {
		return rec, err
	}
	return r.Answer(ctx, id)
}

// revive gives a daemon that has ended to the keeper again.
func (r *Runner) revive(ctx context.Context, id string, env Inherited) error {
	if err := r.checkRoom(ctx); err != nil {
		return err
	}
	link, err := r.lockLinked(ctx)
	if err != nil {
		return err
	}
	err = r.checkDaemons()
	if r.refusing {
		err = errLeaving
	}
	if err != nil || r.active[id] != nil { // another call has just done it
		r.mu.Unlock()
		return err
	}
	rec, err := r.store.Update(id, nil, func(rec *store.Record) bool {
		d := rec.EditDaemon()
		d.Life = codec.RandomToken()
		d.Noticed = 0
		d.Restarts++
		rec.Status = codec.PortDetecting
		rec.Keeper = link.Instance
		rec.Outcome = nil
		rec.Process.PID = 0
		rec.StartedAt = 0
		rec.FinishedAt = 0
		rec.Stage = store.Unpublished
		rec.ConsumedAt = 0
		rec.ExpiresAt = 0
		rec.Long = false
		return true
	})
	if err == nil {
		r.track(&rec, spawning)
	}
	r.mu.Unlock()
	if err != nil {
		return fmt.Errorf("cannot record the restart: %w", err)
	}
	// A clear that began before the daemon was tracked again has ended after this.
	r.clearing.Lock()
	if err := artifact.Clear(r.dir.Job(id)); err != nil {
		r.cfg.Log.Warn("cannot clean up after a daemon", "daemon", id, "error", err)
	}
	r.clearing.Unlock()
	r.launch(link, []store.Record{rec}, []Inherited{env})
	return nil
}

func daemonStart(d *store.Daemon) *keeper.DaemonStart {
	if d == nil {
		return nil
	}
	return &keeper.DaemonStart{Spec: d.Spec, Incarnation: d.Life, Asked: d.Asked, Restarts: d.Restarts}
}
