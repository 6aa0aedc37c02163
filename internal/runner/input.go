package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobcar/jobcar/internal/keeper"
)

// Input passes input to the keeper, and returns the size of the output before it.
// It does so even for a job that has ended: only the keeper knows a repeat.
func (r *Runner) Input(ctx context.Context, in keeper.Input) (offset int64, err error) {
	if _, err := r.started(ctx, in.ID); err != nil {
		return 0, err
	}
	link, err := r.lockLinked(ctx)
	if err != nil {
		return 0, err
	}
	r.mu.Unlock()
	if offset, err = link.Input(ctx, in); err != nil && !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%s: %w", in.ID, err)
	}
	return offset, err
}
