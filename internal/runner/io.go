package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/ring"
)

// Input passes input to the keeper, and returns the size of the job's output before it.
// It does so even for a job that has ended, since only the keeper can tell a repeat.
func (r *Runner) Input(ctx context.Context, in keeper.Input) (offset int64, err error) {
	if _, err := r.awaitStarted(ctx, in.ID); err != nil {
		return 0, err
	}
	link, err := r.awaitKeeper(ctx)
	if err != nil {
		return 0, err
	}
	offset, err = link.Input(ctx, in)
	if err != nil && !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%s: %w", in.ID, err)
	}
	return offset, err
}

// AwaitOutput returns when a job may have written more than past bytes, when it has
// changed since the caller read seen, or when ctx ends.
func (r *Runner) AwaitOutput(ctx context.Context, seen job.Record, past int64) {
	r.mu.Lock()
	current, changed := r.table.Watch(seen.ID)
	a := r.runs[seen.ID]
	spawned := a != nil && a.phase == running
	link := r.cfg.Keeper.current()
	r.mu.Unlock()
	if seen.Remote && current.Status != seen.Status { // it has left its pool meanwhile
		return
	}
	if current.Waiting != seen.Waiting || current.Attempt != seen.Attempt {
		return
	}
	if spawned && link != nil {
		link.Watch(seen.ID, past)
	} else if chunk, _ := ring.Read(r.dir.Job(seen.ID).Ring(), 0, 0); chunk.Size > past {
		return // a function wrote just before the watch began
	}
	select {
	case <-changed:
	case <-ctx.Done():
	}
}
