package runner

import (
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/watch"
)

func watchOf(spec job.Spec) watch.Spec {
	return watch.Spec{Pattern: spec.NotifyOn, Quiet: protocol.Millis(spec.NotifyQuietMS)}
}

// checkWatch refuses a job's watch if nothing would carry it out.
func checkWatch(link *keeper.Link, rec *job.Record) error {
	switch {
	case watchOf(rec.Spec) == watch.Spec{} || rec.Kind() == job.KindLeased:
		return nil
	case rec.Kind() == job.KindFunction:
		return codec.InvalidArgument.Errorf("a Go function cannot be watched")
	case !link.Watches:
		return codec.InvalidArgument.Errorf("this session's keeper is of an older jobcar, which has no watches; " +
			"once its jobs have ended, `jobcar down` lets a new one start")
	}
	return nil
}

// Watch replaces the watch on a job that runs or is queued here. With no pattern and no
// time, the job has none. It returns once the watch is on disk and in force.
func (r *Runner) Watch(ctx context.Context, id, pattern string, quietMS int64) error {
	link, err := r.lockWithKeeper(ctx)
	if err != nil {
		return err
	}
	var refusal error
	rec, err := r.table.Update(id, func(rec *job.Record) bool {
		watched := *rec
		watched.NotifyOn = pattern
		watched.NotifyQuietMS = quietMS
		refusal = checkWatch(link, &watched)
		if refusal == nil && rec.Ended() && watchOf(watched.Spec) != (watch.Spec{}) {
			refusal = codec.InvalidArgument.Errorf("%s has ended, so there is nothing to watch; `jobcar output %s --grep PATTERN` searches its output", id, id)
		}
		if refusal == nil {
			*rec = watched
		}
		return refusal == nil
	})
	if a := r.leases.all[id]; a != nil && refusal == nil && err == nil {
		err = a.lease.progress.watcher.Set(watchOf(rec.Spec))
	}
	r.mu.Unlock()
	if refusal != nil {
		return refusal
	}
	if err == nil {
		err = r.table.Sync()
	}
	if err != nil || !link.Watches {
		return err
	}
	spawned, err := r.awaitSpawn(ctx, id)
	if !spawned {
		return err // a queued job takes the watch from its record
	}
	if err := link.SetWatch(ctx, id, watchOf(rec.Spec)); err != nil {
		return fmt.Errorf("%s: %w", id, err)
	}
	return nil
}

// awaitSpawn waits while a job is on its way to the keeper, and reports whether it runs there.
func (r *Runner) awaitSpawn(ctx context.Context, id string) (spawned bool, err error) {
	for {
		r.mu.Lock()
		_, changed := r.table.Watch(id)
		a := r.runs[id]
		onItsWay := a != nil && !a.ending && a.phase == spawning
		spawned = a != nil && !a.ending && a.phase == running
		r.mu.Unlock()
		if !onItsWay {
			return spawned, nil
		}
		if err := r.await(ctx, changed); err != nil {
			return false, err
		}
	}
}

// storeWatchEvents stores the events of a report for the job's owner. The keeper repeats
// them until it is told that they are on disk, and each is stored once, by its id. The
// caller holds the lock.
func (r *Runner) storeWatchEvents(report keeper.Report) error {
	if len(report.WatchEvents) == 0 {
		return nil
	}
	about, err := r.table.Update(report.ID, func(rec *job.Record) bool {
		first := !rec.HasEvents
		rec.HasEvents = true
		return first
	})
	if err != nil {
		return err
	}
	for _, e := range report.WatchEvents {
		if _, err := r.table.Get(e.ID); err == nil {
			continue
		}
		r.cfg.Disk.AddJob(int64(len(e.Text)))
		if err := r.table.InsertEvent(job.NewEvent(about, e.ID, e.Origin, e.At), e.Text); err != nil {
			return err
		}
	}
	return nil
}

// handleWatchEvents stores the events of a job that has not ended, and then lets the
// keeper forget them. The caller holds the lock.
func (r *Runner) handleWatchEvents(link *keeper.Link, report keeper.Report) {
	if len(report.WatchEvents) == 0 {
		return
	}
	if err := r.storeWatchEvents(report); err != nil { // they are in the next report again
		r.cfg.Log.Error("cannot record a job's event yet", "job", report.ID, "error", err)
		return
	}
	r.tasks.Go(func() {
		if r.table.Sync() == nil {
			link.EventsStored(report.ID, report.WatchEvents[len(report.WatchEvents)-1].ID)
		}
	})
}
