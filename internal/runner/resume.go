package runner

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
)

// Resume connects to the keeper, and takes on the jobs that the last sidecar left.
// unsettled is what jobtable.Table.Load returned.
func (r *Runner) Resume(ctx context.Context, unsettled []job.Record) error {
	link, err := r.cfg.Keeper.dial(ctx)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rec := range unsettled {
		switch {
		case rec.Ended():
			r.clearScratchLater(rec.ID)
		case rec.Remote, rec.Waiting:
		case rec.Lease != nil:
			a := r.add(&rec, leased)
			a.fromEarlierSidecar = true
			r.beginLease(a, &rec)
		case rec.Status == codec.Queued:
			r.add(&rec, queued)
		default:
			r.add(&rec, spawning).fromEarlierSidecar = true
		}
	}
	r.reconcile(link)
	r.tasks.Go(func() { r.listen(link) })
	r.tasks.Go(r.serveQueue)
	return nil
}

// reconcile compares every run with what a newly connected keeper knows. The caller
// holds the lock.
func (r *Runner) reconcile(link *keeper.Link) {
	r.cfg.Keeper.set(link)
	r.slots.openFiles = link.OpenFiles
	known := map[string]bool{}
	for _, report := range link.Jobs {
		if !r.isStale(report) {
			known[report.ID] = true
		}
		r.handleReport(link, report)
	}
	for id, a := range r.runs {
		if known[id] || a.ending || !a.withKeeper() {
			continue
		}
		rec, _ := r.table.Get(id)
		if rec.Keeper == link.Instance && rec.Process.PID == 0 {
			r.undoStart(a, rec)
		} else {
			r.endAsLost(a, rec)
		}
	}
	if len(r.slots.queue) > 0 {
		r.toDequeue.Notify()
	}
}

// endAsLost ends a job whose keeper, or for a function whose sidecar, has died.
func (r *Runner) endAsLost(a *run, rec job.Record) {
	lost := &codec.Outcome{Cause: codec.Lost, Detail: "its keeper died, so its outcome is unknown; it was not run again"}
	if rec.Kind() == job.KindFunction {
		lost.Detail = "the process that ran it ended first; it was not run again"
	}
	a.markStarted()
	r.finish(a, keeper.Report{ID: a.id, Outcome: lost}, func() { r.endProcesses(r.tasks.Context(), rec) })
}

// undoStart handles a job whose sidecar died after recording its start, but before
// the keeper was told.
func (r *Runner) undoStart(a *run, rec job.Record) {
	var err error
	switch {
	case rec.Status == codec.Stopping:
		r.finish(a, stoppedBeforeStart(a), nil)
	case rec.IsDaemon() && rec.Daemon.Restarts > 0: // the caller of the restart asks again
		r.finish(a, stoppedBeforeStart(a), nil)
	case rec.WasQueued:
		_, err = r.table.Update(a.id, func(rec *job.Record) bool {
			rec.Status = codec.Queued
			rec.Keeper = ""
			return true
		})
		if err == nil {
			a.markStarted()
			a.phase = queued
			r.slots.release(a)
			r.slots.requeue(a)
		}
	case rec.Deferred:
		r.undoAttempt(a)
	default:
		// Its caller was never answered, and its environment went with the sidecar.
		// With the record gone, the caller's retry starts it afresh.
		err = r.table.Delete(a.id)
		if err == nil {
			r.remove(a)
			r.clearScratchLater(a.id)
		}
	}
	if err != nil {
		r.finish(a, reportOf(a.id, codec.SpawnFailed, err.Error()), nil)
	}
}

// listen applies the keeper's reports, and replaces the keeper whenever it dies.
func (r *Runner) listen(link *keeper.Link) {
	for link != nil {
		err := link.Listen(func(report keeper.Report) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.handleReport(link, report)
		}, r.table.Wake)
		link.Close()
		if r.closed() {
			return
		}
		r.cfg.Log.Warn("the keeper is gone", "error", err)
		link = r.replaceKeeper()
	}
}

// replaceKeeper returns the link to a new keeper, or nil if there will be none.
func (r *Runner) replaceKeeper() *keeper.Link {
	r.mu.Lock()
	r.cfg.Keeper.set(nil)
	r.mu.Unlock()
	link, err := r.cfg.Keeper.redial(r.tasks.Context(), r.cfg.Log)
	if err != nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed() {
		link.SetCloseMode(keeper.Detach)
		link.Close()
		return nil
	}
	r.reconcile(link)
	return link
}
