package runner

import (
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/store"
)

// Send stores a message as a job that has already ended, owned by its recipient,
// so that it is published, kept and expired as a result is. If a message has one
// of its keys, Send returns that one.
func (r *Runner) Send(ctx context.Context, rec store.Record, text string) (store.Record, error) {
	rec.Runner = r.cfg.Name
	rec.Type = "message"
	rec.Description = "message from " + rec.Sender.From
	rec.Status = codec.Completed
	rec.Outcome = &codec.Outcome{Cause: codec.Exited, ExitCode: new(0)}
	rec, err := r.addEnded(ctx, rec, text)
	if err != nil {
		return rec, fmt.Errorf("cannot record the message: %w", err)
	}
	return rec, nil
}

// addEnded stores a record with its outcome, and has it published.
func (r *Runner) addEnded(ctx context.Context, rec store.Record, text string) (store.Record, error) {
	if err := r.checkRoom(ctx); err != nil {
		return rec, err
	}
	rec.FinishedAt = now()
	r.mu.Lock()
	known, repeat, err := r.store.ByKey(rec.Keys)
	if err == nil && !repeat {
		r.takeOverNote(&rec)
		err = r.store.Add(&rec, &store.Text{Result: text})
	}
	r.mu.Unlock()
	// Synced before it is published, or a retry after a power cut would send it twice.
	if err == nil {
		err = r.store.Sync()
	}
	if err != nil || repeat {
		return known, err
	}
	r.disk.grow(int64(2 * len(text)))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cfg.Unsent(rec, true)
	if rec.IsJob() {
		r.cfg.Changed(rec)
		r.untrack(rec.ID)
	}
	return rec, nil
}
