package jobtable

import (
	"context"

	"github.com/jobcar/jobcar/internal/job"
)

// AwaitAttemptEnd returns when the attempt that seen shows is over, whether or not that
// has ended its job, or when ctx ends.
func (t *Table) AwaitAttemptEnd(ctx context.Context, seen job.Record) {
	if !seen.Deferred {
		t.AwaitEnd(ctx, seen.ID, job.Forever)
		return
	}
	for {
		rec, changed := t.Watch(seen.ID)
		if rec.ID == "" || rec.Ended() || rec.Waiting || rec.Attempt != seen.Attempt {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
