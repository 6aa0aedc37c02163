package runner

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/store"
)

// Stop asks for the end of a job that runs here. Done tells when it has come.
func (r *Runner) Stop(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.active[id]
	if a == nil || a.ending || a.phase == elsewhere {
		return
	}
	if a.phase == queued {
		r.finish(a, stoppedEarly(id), nil)
		return
	}
	rec, err := r.store.Update(id, nil, func(rec *store.Record) bool {
		rec.Status = codec.Stopping
		return true
	})
	if err != nil { // a full disk is a likely reason to stop a job
		r.cfg.Log.Warn("cannot record a stop", "job", id, "error", err)
	}
	r.cfg.Changed(rec)
	if a.phase == inProcess {
		a.cancel(errStopped)
	}
	// An order for a job that is still spawning could overtake the spawn. That
	// one is sent when the keeper answers.
	if link := r.link; link != nil && a.phase == running {
		r.spawn(func() { link.Stop(id) })
	}
}

func stoppedEarly(id string) keeper.Report {
	return keeper.Report{ID: id, Silent: !ids.IsDaemon(id), Outcome: &codec.Outcome{Cause: codec.Stopped, Detail: "stopped before it started"}}
}

// StopAll refuses new jobs, and returns when all that run here have ended.
func (r *Runner) StopAll(ctx context.Context) error {
	r.mu.Lock()
	r.refusing = true
	r.queue = nil
	done := map[string]<-chan struct{}{}
	for id, a := range r.active {
		if a.phase != elsewhere {
			done[id] = a.done
		}
	}
	r.mu.Unlock()
	for id := range done {
		r.Stop(id)
	}
	for _, ended := range done {
		if err := r.await(ctx, ended); err != nil {
			return err
		}
	}
	return nil
}
