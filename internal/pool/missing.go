package pool

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// A work queue removes a message when any of the stream's consumers acknowledges it, unless
// another consumer still waits for it. A queue has a consumer only once it has had a runner.
// Until then a runner of any other pool can remove its jobs. A submitter cannot make that
// consumer, since the permission to do so would let it read and take the others' jobs.

// CanCheck reports whether IsMissing works for a job at that position.
func CanCheck(position string) bool { return strings.HasPrefix(position, keyPrefix) }

// IsMissing reports whether a job has left its queue although nobody has claimed it. SubmitAt can
// then queue it again, at the same position.
//
// A submitter may not read the queue. So this stores an empty message, on the condition that the
// job's subject has none. Runners take that for a job that was stopped.
func IsMissing(ctx context.Context, claims *Claims, job Job, position string) (bool, error) {
	subject := subjects.Queued(job.queue(), job.Caller, strings.TrimPrefix(position, keyPrefix))
	_, err := claims.bus.Store(ctx, bus.Write{Subject: subject, Keep: time.Second, After: new(uint64(0))})
	if errors.Is(err, bus.ErrConflict) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	claim, err := claims.On(ctx, job) // a job is claimed before it leaves the queue
	return err == nil && claim.By == "", err
}
