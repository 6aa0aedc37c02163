package pool

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// WithdrawAll stops every job that the matching callers have waiting in any pool, and returns how
// many there were. It needs an operator's rights, and can be repeated.
//
// Each job is claimed in its caller's name, for the duration keep, before the queues are purged.
// So a runner that has just been delivered one does not start it, and the caller's sidecar, if it
// comes back, ends the job and does not queue it again.
func WithdrawAll(ctx context.Context, b *bus.Bus, matches func(caller string) bool, keep time.Duration) (int, error) {
	const maxConcurrent = 64
	everyQueue := Name{Pool: subjects.Any}
	claims := NewClaims(b)
	var withdrawn atomic.Int64
	for _, stream := range streams(b) {
		var jobs []Job
		callers := map[string]bool{}
		err := b.Peek(ctx, bus.Peek{Stream: stream, Filter: everyQueue.filter(stream, subjects.Any)}, func(m *bus.Stored) bool {
			if caller := subjects.CallerOf(m.Subject); len(m.Data) > 0 && matches(caller) {
				callers[caller] = true
				jobs = append(jobs, jobsIn(m)...)
			}
			return true
		})
		var claiming errgroup.Group
		claiming.SetLimit(maxConcurrent)
		for _, job := range jobs {
			claiming.Go(func() error {
				first, err := claims.Try(ctx, job, Claim{By: job.Caller, Withdrawn: codec.Stopped}, keep)
				if err == nil && !first.Found {
					withdrawn.Add(1)
				}
				return err
			})
		}
		if err := errors.Join(err, claiming.Wait()); err != nil {
			return 0, err
		}
		for caller := range callers {
			if err := b.Purge(ctx, stream, everyQueue.filter(stream, caller), 0); err != nil {
				return 0, err
			}
		}
	}
	return int(withdrawn.Load()), nil
}

// jobsIn returns the jobs in a queue's message.
func jobsIn(m *bus.Stored) []Job {
	if jobs := sharedJobs(m); jobs != nil {
		return jobs
	}
	job := jobOf(m)
	var queued protocol.PoolParams
	if marshal.Unpack(m.Data, &queued) == nil && ids.IsJob(queued.JobID) {
		job.ID = queued.JobID
		job.Attempt = queued.Attempt
	}
	return []Job{job}
}
