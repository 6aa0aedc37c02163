package runner

import (
	"context"
	"maps"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
)

// Stop asks for the end of a job, if it runs here. The table's Done tells when it has come.
func (r *Runner) Stop(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.runs[id]
	if a == nil || a.ending {
		return
	}
	if a.phase == queued {
		r.finish(a, stoppedBeforeStart(a), nil)
		return
	}
	if a.phase == preparing { // it ends once its Preparer has returned
		a.cancel(errStopped)
		return
	}
	rec, err := r.table.Update(id, func(rec *job.Record) bool {
		rec.Status = codec.Stopping
		return true
	})
	if err != nil { // a full disk is a likely reason to stop a job, so it goes on
		r.cfg.Log.Warn("cannot record a stop", "job", id, "error", err)
	}
	r.table.Announce(rec)
	if a.phase == leased {
		r.stopLeased(a)
	}
	if a.phase == inProcess {
		a.cancel(errStopped)
	}
	// For a job that is still spawning, the order could overtake the spawn. It is
	// sent when the keeper answers.
	if link := r.cfg.Keeper.current(); link != nil && a.phase == running {
		r.tasks.Go(func() { link.Stop(id) })
	}
}

func stoppedBeforeStart(a *run) keeper.Report {
	report := reportOf(a.id, codec.Stopped, "stopped before it started")
	report.Silent = !a.daemon // a daemon may have output from an earlier start
	return report
}

// StopAll refuses new jobs from now on, and returns when all that run here have ended.
func (r *Runner) StopAll(ctx context.Context) error {
	r.mu.Lock()
	r.refusing = true
	r.slots.queue = nil
	jobIDs := slices.Collect(maps.Keys(r.runs))
	r.mu.Unlock()
	for _, id := range jobIDs {
		r.Stop(id)
	}
	for _, id := range jobIDs {
		if err := r.awaitAttemptEnd(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// awaitAttemptEnd does not wait for the job's end: an attempt that failed just before it was
// to be stopped leaves its job waiting for another.
func (r *Runner) awaitAttemptEnd(ctx context.Context, id string) error {
	for {
		rec, changed := r.table.Watch(id)
		if !rec.Deferred {
			return r.await(ctx, r.table.Done(id))
		}
		if rec.Ended() || rec.Waiting || rec.Remote {
			return nil
		}
		if err := r.await(ctx, changed); err != nil {
			return err
		}
	}
}
