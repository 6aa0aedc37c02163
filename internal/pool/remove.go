package pool

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// eraseLimiter limits how many removed jobs this process has overwritten in the server's files,
// because the server rewrites a block of some MiB for each. Over the limit, as when a large
// group is cancelled, they are only deleted, like the jobs that runners take.
var eraseLimiter = rate.NewLimiter(rate.Every(time.Second), 64)

// ErrNotRemovable is the error of Remove for credentials that may neither delete the
// job nor overwrite it.
var ErrNotRemovable = codec.PermissionDenied.Errorf("it stays in its pool's queue until a runner drops it; " +
	"with new credentials from `jobcar fleet creds`, a stopped job is removed at once")

// Remove takes a job that will never run out of its queue, if it is there. If the position is
// empty, it searches all of the jobs that the caller has in that pool. keep is as for a claim.
func Remove(ctx context.Context, claims *Claims, job Job, position string, keep time.Duration) error {
	b := claims.bus
	if SharingAt(b, position) == Shared {
		return removeShared(ctx, claims, job, position, keep)
	}
	if key, keyed := strings.CutPrefix(position, keyPrefix); keyed {
		return erase(ctx, b, job, key)
	}
	if !b.Permissions.May(subjects.PoolStream.Delete()) {
		return ErrNotRemovable
	}
	var after uint64
	if seq, err := strconv.ParseUint(position, 10, 64); err == nil {
		after = seq - 1
	}
	for {
		m, err := b.Next(ctx, subjects.PoolStream, subjects.Pool(job.queue(), job.Caller), after)
		if m == nil {
			return err
		}
		// If the job has already left the queue, this is another one.
		var queued protocol.PoolParams
		if marshal.Unpack(m.Data, &queued) == nil && queued.JobID == job.ID {
			err = b.Delete(ctx, subjects.PoolStream, m.Sequence, eraseLimiter.Allow())
		}
		if err != nil || position != "" {
			return err
		}
		after = m.Sequence
	}
}

// removeShared notes that a job needs its message no longer, and removes the message if no
// other job does. Otherwise the runner that takes the last of them removes it.
func removeShared(ctx context.Context, claims *Claims, job Job, position string, keep time.Duration) error {
	job.Sharing = Shared
	log := claims.logOf(job)
	isNeeded := func(id string) bool { return !log.isDone(id) }
	key, jobIDs := parseShared(position, job.ID)
	if isNeeded(job.ID) { // its runner has claimed it, and has been given up
		if err := log.noteDone(ctx, job.Caller, []string{job.ID}, keep); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(jobIDs, isNeeded) {
		if err := log.refresh(ctx); err != nil {
			return err
		}
	}
	if len(jobIDs) == 0 || slices.ContainsFunc(jobIDs, isNeeded) {
		return nil
	}
	return erase(ctx, claims.bus, job, key)
}

func erase(ctx context.Context, b *bus.Bus, job Job, key string) error {
	return b.Erase(ctx, subjects.QueuedStream, bus.Ref{Subject: subjects.Queued(job.queue(), job.Caller, key)})
}
