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
	if err := r.checkRoom(ctx); err != nil {
		return rec, err
	}
	rec.Runner, rec.Type, rec.Description = r.cfg.Name, "message", "message from "+rec.Sender.From
	rec.Status, rec.Outcome, rec.FinishedAt = codec.Completed, &codec.Outcome{Cause: codec.Exited, ExitCode: new(0)}, now()
	r.mu.Lock()
	known, repeat, err := r.store.ByKey(rec.Keys)
	if err == nil && !repeat {
		err = r.store.Add(&rec, &store.Text{Result: text})
	}
	r.mu.Unlock()
	// Synced before it is published, or a retry after a power cut would send it twice.
	if err == nil {
		err = r.store.Sync()
	}
	if err != nil {
		return rec, fmt.Errorf("cannot record the message: %w", err)
	} else if repeat {
		return known, nil
	}
	r.disk.grow(int64(2 * len(text)))
	r.cfg.Unsent(rec, true)
	return rec, nil
}
