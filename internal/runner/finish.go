package runner

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/store"
)

// report takes the keeper's word on a job. The caller holds the lock.
func (r *Runner) report(link *keeper.Link, report keeper.Report) {
	r.lingering = report.Lingering
	a := r.active[report.ID]
	switch {
	case a == nil && report.Outcome != nil:
		link.Collect(report.ID)
	case a == nil:
		r.cfg.Log.Error("the keeper runs a job that the store does not have", "job", report.ID, "pid", report.Process.PID)
	case r.outdated(report):
	case report.Outcome != nil:
		fault.At(fault.EndReceived)
		r.finish(a, report, nil)
	case a.ending:
	case report.Daemon != nil:
		r.daemonChanged(link, a, report)
	case report.Process.PID != 0:
		r.spawned(link, a, report)
	}
}

func (r *Runner) spawned(link *keeper.Link, a *active, report keeper.Report) {
	rec, err := r.store.Update(report.ID, nil, func(rec *store.Record) bool {
		changed := rec.Process != report.Process
		rec.Process = report.Process
		rec.StartedAt = report.StartedAt
		return changed
	})
	if err != nil { // the keeper still knows, and says it again at the end
		r.cfg.Log.Warn("cannot record a job's pid", "job", report.ID, "error", err)
	}
	fault.At(fault.SpawnRecorded)
	if a.phase == spawning && !a.inherited && !rec.WasQueued {
		a.asStarted = &rec
	}
	a.phase = running
	a.markStarted()
	a.wakeReaders()
	r.cfg.Changed(rec)
	if rec.WasQueued {
		_ = os.Remove(r.dir.Job(rec.ID).Scratch(home.WaitingFile))
	}
	if rec.Status == codec.Stopping {
		r.spawn(func() { link.Stop(rec.ID) })
	}
}

// fail ends a job for which the keeper will never report.
func (r *Runner) fail(id string, cause codec.Cause, detail string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.active[id]; a != nil {
		r.finish(a, keeper.Report{ID: id, Silent: true, Outcome: &codec.Outcome{Cause: cause, Detail: detail}}, nil)
	}
}

// finish records a job's end in the background, after running first if that is
// given. Only the first call for a job counts. The caller holds the lock.
func (r *Runner) finish(a *active, report keeper.Report, first func()) {
	if a.ending {
		return
	}
	a.ending = true
	if a.phase == queued {
		r.queue = slices.DeleteFunc(r.queue, func(id string) bool { return id == report.ID })
	}
	if report.FinishedAt == 0 {
		report.FinishedAt = now()
	}
	r.spawn(func() {
		if first != nil {
			first()
		}
		output := r.render(report)
		// On a full disk the keeper keeps the status until this works.
		pace := backoff.NewExponentialBackOff(backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
		_ = backoff.Retry(func() error {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.life.Err() != nil { // first may have been cut short
				return nil
			}
			return r.record(report, output)
		}, backoff.WithContext(pace, r.life))
	})
}

// record stores a job's end. The caller holds the lock.
func (r *Runner) record(report keeper.Report, output rendered) error {
	a := r.active[report.ID]
	if a.daemon {
		if err := r.noticeEnd(report); err != nil {
			r.cfg.Log.Error("cannot record a daemon's notice yet", "daemon", report.ID, "error", err)
			return err
		}
	}
	rec, err := r.store.Update(report.ID, &output.text, func(rec *store.Record) bool {
		if report.Process.PID != 0 {
			rec.Process = report.Process
			rec.StartedAt = report.StartedAt
		}
		outcome := output.conclude(*report.Outcome, rec.Strict)
		rec.Status = outcome.Status()
		rec.Outcome = &outcome
		rec.FinishedAt = report.FinishedAt
		rec.Long = output.long
		rec.FileBytes = output.fileBytes
		if a.daemon {
			r.endDaemon(rec, report)
		}
		return true
	})
	if err != nil {
		r.cfg.Log.Error("cannot record a job's end yet", "job", report.ID, "error", err)
		return err
	}
	fault.At(fault.EndRecorded)
	if output.littered {
		r.spawn(func() { r.clear(rec.ID) })
	}
	if r.link != nil {
		r.link.Collect(rec.ID)
	}
	r.toSync.Notify()
	r.disk.grow(output.fileBytes)
	if !a.daemon {
		r.cfg.Unsent(rec, !a.inherited)
	}
	r.cfg.Changed(rec)
	r.untrack(rec.ID)
	return nil
}

// clear removes a job's scratch files once its end is on disk. Until then a
// successor would need them, to come to the same result.
func (r *Runner) clear(id string) {
	unsynced := r.store.Sync()
	r.clearing.RLock()
	defer r.clearing.RUnlock()
	r.mu.Lock()
	restarted := r.active[id] != nil
	r.mu.Unlock()
	if restarted { // the files are now those of a running daemon
		return
	}
	if err := errors.Join(unsynced, artifact.Clear(r.dir.Job(id))); err != nil {
		r.cfg.Log.Warn("cannot clean up after a job", "job", id, "error", err)
	}
}
