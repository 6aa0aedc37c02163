package runner

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/store"
)

// Resume picks up where the last sidecar stopped, on the ledger with the given origin.
func (r *Runner) Resume(ctx context.Context, busID string) error {
	if err := r.moveTo(busID); err != nil {
		return err
	}
	link, err := keeper.Attach(ctx, r.dir.Keeper(), r.cfg.Revival)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Read under the lock: the inbox is already open, and a result that it notes
	// in between would leave its job in the table for ever.
	unsettled, err := r.store.Collect(store.Unsettled, nil)
	if err != nil {
		link.SetCloseMode(keeper.Detach)
		link.Close()
		return err
	}
	for _, rec := range unsettled {
		switch {
		case rec.Status.Ended():
			r.spawn(func() { r.clear(rec.ID) })
			if rec.Stage != store.Handed && (!rec.Remote || rec.Judged) {
				r.cfg.Unsent(rec, false)
			}
		case rec.Remote:
			r.track(&rec, elsewhere)
		case rec.Status == codec.Queued:
			r.track(&rec, queued)
		default:
			r.track(&rec, spawning).inherited = true
		}
		if rec.Hosted {
			r.cfg.Hosting(rec.ID)
		}
	}
	r.reconcile(link)
	r.spawn(func() { r.listen(link) })
	r.spawn(r.pump)
	r.spawn(r.syncSoon)
	r.spawn(r.sweepForever)
	return nil
}

// moveTo deals with a change of streams. Epochs counted on the old ones mean
// nothing on the new, so whatever is unconsumed goes out again with epoch 0,
// which makes it a dead letter that can be adopted.
func (r *Runner) moveTo(busID string) error {
	was, err := r.store.Bus()
	if err != nil || was == busID {
		return err
	}
	if was == "" { // a new home, whose only notes the inbox has just made
		return r.store.SetBus(busID)
	}
	for _, index := range []store.Index{store.Unsettled, store.ByExpiry} {
		recs, err := r.store.Collect(index, nil)
		for i := 0; i < len(recs) && err == nil; i++ {
			_, err = r.store.Update(recs[i].ID, nil, func(rec *store.Record) bool {
				rec.Epoch = 0
				rec.Adopted = 0
				rec.Keys = nil
				if rec.ConsumedAt == 0 {
					rec.Stage = store.Unpublished
					rec.PublishedAt = 0
				}
				return true
			})
		}
		if err != nil {
			return err
		}
	}
	return r.store.SetBus(busID)
}

// reconcile settles every job against what a keeper knows. The caller holds the lock.
func (r *Runner) reconcile(link *keeper.Link) {
	r.link = link
	close(r.linked)
	known := map[string]bool{}
	for _, report := range link.Jobs {
		known[report.ID] = known[report.ID] || !r.outdated(report)
		r.report(link, report)
	}
	for id, a := range r.active {
		if known[id] || a.ending || a.phase != spawning && a.phase != running {
			continue
		}
		if rec, _ := r.store.Get(id); rec.Keeper == link.Instance && rec.Process.PID == 0 {
			r.neverSpawned(a, rec)
		} else {
			lost := &codec.Outcome{Cause: codec.Lost, Detail: "its keeper died, so its outcome is unknown; it was not run again"}
			a.markStarted()
			if rec.Function {
				lost.Detail = "the process that ran it ended first; it was not run again"
			}
			r.finish(a, keeper.Report{ID: id, Outcome: lost}, func() { r.endLost(rec) })
		}
	}
	if len(r.queue) > 0 {
		r.toPump.Notify()
	}
}

// neverSpawned undoes a start that a sidecar's death cut short.
func (r *Runner) neverSpawned(a *active, rec store.Record) {
	var err error
	switch {
	case rec.Status == codec.Stopping, rec.Daemon != nil && rec.Daemon.Restarts > 0: // whose caller asks again
		r.finish(a, stoppedEarly(rec.ID), nil)
	case rec.WasQueued:
		if _, err = r.store.Update(rec.ID, nil, func(rec *store.Record) bool {
			rec.Status = codec.Queued
			rec.Keeper = ""
			return true
		}); err == nil {
			a.markStarted()
			a.phase, r.queue, r.nested = queued, slices.Insert(r.queue, 0, rec.ID), append(r.nested, rec.ID)
			r.occupy(a.owner, -1)
		}
	default:
		// Its caller was never answered, and its environment went with the sidecar.
		// With the record gone, the caller's retry starts it afresh.
		if err = r.store.Delete(rec.ID); err == nil {
			r.untrack(rec.ID)
			r.spawn(func() { r.clear(rec.ID) })
		}
	}
	if err != nil {
		r.finish(a, keeper.Report{ID: rec.ID, Silent: true, Outcome: &codec.Outcome{Cause: codec.SpawnFailed, Detail: err.Error()}}, nil)
	}
}

// listen follows the keeper, and replaces it whenever it dies.
func (r *Runner) listen(link *keeper.Link) {
	for {
		err := link.Listen(func(report keeper.Report) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.report(link, report)
		}, r.outputGrew)
		link.Close()
		if r.life.Err() != nil {
			return
		}
		r.cfg.Log.Warn("the keeper is gone", "error", err)
		r.mu.Lock()
		r.link, r.linked = nil, make(chan struct{})
		r.mu.Unlock()
		if link = r.relink(); link == nil {
			return
		}
	}
}

func (r *Runner) relink() *keeper.Link {
	pace := backoff.NewExponentialBackOff(backoff.WithMaxInterval(5*time.Second), backoff.WithMaxElapsedTime(0))
	link, err := backoff.RetryNotifyWithData(func() (*keeper.Link, error) {
		if _, err := os.Stat(string(r.dir)); os.IsNotExist(err) {
			return nil, backoff.Permanent(err)
		}
		return keeper.Attach(r.life, r.dir.Keeper(), r.cfg.Revival)
	}, backoff.WithContext(pace, r.life), func(err error, _ time.Duration) { r.cfg.Log.Error("cannot start a keeper", "error", err) })
	if err != nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil {
		link.SetCloseMode(keeper.Detach)
		link.Close()
		return nil
	}
	r.reconcile(link)
	return link
}
