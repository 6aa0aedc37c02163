package runner

import (
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/store"
)

// The note of a job that is in a pool has no runner, until one claims it.

// NotePooled records a job that is about to be queued, with its stdin if it has
// HasStdin. If a job has one of its keys, NotePooled returns that one.
func (r *Runner) NotePooled(ctx context.Context, rec store.Record, stdin string) (store.Record, error) {
	err := r.MakeRoomFor(ctx, int64(len(stdin)))
	if err == nil && rec.HasStdin {
		err = home.WriteFile(r.dir.Job(rec.ID).Scratch(home.StdinFile), []byte(stdin))
	}
	if err != nil {
		return rec, err
	}
	rec.Remote = true
	rec.Status = codec.Queued
	rec.AcceptedAt = now()
	r.mu.Lock()
	known, repeat, err := r.store.ByKey(rec.Keys)
	if err == nil && !repeat {
		err = r.CheckAgentID(rec.Owner, rec.Epoch, rec.AgentID)
	}
	if repeat {
		rec = known
	} else if err == nil {
		if err = r.store.Add(&rec, nil); err == nil {
			r.track(&rec, elsewhere)
			r.cfg.Changed(rec)
		}
	}
	r.mu.Unlock()
	if err == nil {
		err = r.store.Sync()
	}
	if err != nil {
		return rec, fmt.Errorf("cannot queue the job: %w", err)
	}
	return rec, nil
}

// Submitted records that the pool has the job, and where. That is synced, or after a
// power cut the job would be withdrawn as one that never reached its pool.
func (r *Runner) Submitted(id, place string) (store.Record, error) {
	rec, err := r.amendNote(id, "", func(rec *store.Record) {
		rec.Submitted = true
		rec.Place = place
	})
	if err != nil {
		return rec, err
	}
	return rec, r.store.Sync()
}

// NoteTaker records which runner has claimed the job.
func (r *Runner) NoteTaker(id, runner string) (store.Record, error) {
	return r.amendNote(id, runner, func(rec *store.Record) { rec.ClaimedAt = now() })
}

func (r *Runner) amendNote(id, runner string, change func(*store.Record)) (store.Record, error) {
	defer r.toSync.Notify()
	r.mu.Lock()
	defer r.mu.Unlock()
	rec, err := r.store.Get(id)
	if err != nil || rec.Runner != "" {
		return rec, err
	}
	return r.note(rec.Owner, id, runner, nil, change)
}

// takeOverNote lets a job that this sidecar queued, and has now taken itself,
// replace its own note. The caller holds the lock.
func (r *Runner) takeOverNote(rec *store.Record) {
	if a := r.active[rec.ID]; a == nil || a.phase != elsewhere {
		return
	}
	if note, err := r.store.Get(rec.ID); err == nil {
		rec.Keys = append(rec.Keys, note.Keys...)
		rec.AcceptedAt = note.AcceptedAt
		rec.QueueTimeoutMS = note.QueueTimeoutMS
		rec.Adopted = note.Adopted
		rec.Background = rec.Background || note.Background
	}
}

// NextChange returns a job, and a channel that is closed when it may have changed.
func (r *Runner) NextChange(id string) (store.Record, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	rec, _ := r.store.Get(id) // one that is gone does not change
	if a := r.active[id]; a != nil {
		return rec, a.nextChange()
	}
	return rec, alreadyClosed
}
