package runner

import (
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
)

// reportOf makes up the report for a job that has no output, and that no keeper will report on.
func reportOf(id string, cause codec.Cause, detail string) keeper.Report {
	return keeper.Report{ID: id, Silent: true, Outcome: &codec.Outcome{Cause: cause, Detail: detail}}
}

// failToSpawn ends a job that could not be given to the keeper.
func (r *Runner) failToSpawn(id, detail string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.runs[id]; a != nil {
		r.finish(a, reportOf(id, codec.SpawnFailed, detail), nil)
	}
}

// finish renders and records a job's end in the background, after calling cleanUp
// if that is not nil. Only the first call for a run counts. The caller holds the lock.
func (r *Runner) finish(a *run, report keeper.Report, cleanUp func()) {
	if a.ending || r.closed() {
		return
	}
	a.ending = true
	if a.phase == queued {
		r.slots.unqueue(a)
	}
	if report.FinishedAt == 0 {
		report.FinishedAt = job.Now()
	}
	r.tasks.Go(func() {
		if cleanUp != nil {
			cleanUp()
		}
		output := r.renderer.render(r.tasks.Context(), report, a.answer())
		// On a full disk this is repeated, and the keeper holds the status meanwhile.
		policy := backoff.NewExponentialBackOff(backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
		_ = backoff.Retry(func() error {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.closed() { // cleanUp may have been cut short, so the next sidecar does it all again
				return nil
			}
			return r.recordEnd(a, report, output)
		}, backoff.WithContext(policy, r.tasks.Context()))
	})
}

// recordEnd stores a job's end, which also hands its result to the outbox. The
// caller holds the lock.
func (r *Runner) recordEnd(a *run, report keeper.Report, output rendered) error {
	if err := r.storeWatchEvents(report); err != nil {
		r.cfg.Log.Error("cannot record a job's event yet", "job", a.id, "error", err)
		return err
	}
	if a.daemon {
		if err := r.notices().addFinal(report, r.refusing); err != nil {
			r.cfg.Log.Error("cannot record a daemon's notice yet", "daemon", a.id, "error", err)
			return err
		}
	}
	_, _, err := r.table.End(a.id, output.text, !a.fromEarlierSidecar, func(rec *job.Record) bool {
		if report.Process.PID != 0 {
			rec.Process = report.Process
			rec.StartedAt = report.StartedAt
		}
		rec.End(output.adjust(*report.Outcome, rec.Strict), report.FinishedAt)
		rec.Truncated = output.truncated
		rec.FileBytes = output.fileBytes
		if a.lease != nil {
			rec.Lease = &job.Lease{LengthMS: a.lease.lengthMS, Finished: a.lease.finish != nil}
		}
		if a.daemon { // it has no result to deliver, so it is settled at once
			applyDaemonReport(rec, report, 0)
			rec.Stage = job.HandedOver
			rec.ConsumedAt = job.Now()
			rec.ExpiresAt = r.cfg.Expiry.ForDaemon(rec.Status == codec.Cancelled)
		}
		// Counted before any waiter wakes, as it may start another job at once.
		r.cfg.Disk.AddJob(output.fileBytes)
		return true
	})
	if err != nil {
		r.cfg.Log.Error("cannot record a job's end yet", "job", a.id, "error", err)
		return err
	}
	if output.hasScratch || (a.lease != nil && a.lease.hasInputs) {
		r.clearScratchLater(a.id)
	}
	if link := r.cfg.Keeper.current(); link != nil {
		link.Collect(a.id)
	}
	r.remove(a)
	return nil
}

// clearScratchLater removes a job's scratch files once its end is on disk. Until then
// the next sidecar would need them, to come to the same result.
func (r *Runner) clearScratchLater(id string) {
	r.tasks.Go(func() {
		syncErr := r.table.Sync()
		r.clearing.RLock()
		defer r.clearing.RUnlock()
		r.mu.Lock()
		restarted := r.runs[id] != nil
		r.mu.Unlock()
		if restarted { // the files are now those of a running daemon
			return
		}
		if err := errors.Join(syncErr, artifact.Clear(r.dir.Job(id))); err != nil {
			r.cfg.Log.Warn("cannot clean up after a job", "job", id, "error", err)
		}
	})
}
