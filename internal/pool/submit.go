package pool

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// A job's position says where it waits, so that its owner can remove it. It has one
// of two forms:
//
//	a sequence in subjects.PoolStream  the owner deletes that message
//	"key/" and a random key            on a fleet, where no session may delete: the job has
//	                                   its own subject in subjects.QueuedStream, and the
//	                                   owner overwrites it
const keyPrefix = "key/"

// eraseLimiter limits how many removed jobs this process has overwritten in the server's files,
// because the server rewrites a block of some MiB for each. Over the limit, as when a large
// group is cancelled, they are only deleted, like the jobs that runners take.
var eraseLimiter = rate.NewLimiter(rate.Every(time.Second), 64)

// ErrNotRemovable is the error of Remove for credentials that may neither delete the
// job nor overwrite it.
var ErrNotRemovable = codec.PermissionDenied.Errorf("it stays in its pool's queue until a runner drops it; " +
	"with new credentials from `jobcar fleet creds`, a stopped job is removed at once")

// NewPosition returns the position for a job that is about to be submitted, or "" if
// it will be a sequence, which only Submit can tell.
func NewPosition(b *bus.Bus) string {
	if b.Permissions.Isolated && b.HasQueued() {
		return keyPrefix + ids.RandomToken()
	}
	return ""
}

// Submit queues a job for at most keep. It takes the position from NewPosition, and
// returns the final one. The header, which must not be nil, and the body go to the
// runner that receives the job.
func Submit(ctx context.Context, b *bus.Bus, job Job, position string, header nats.Header, body []byte, keep time.Duration) (string, error) {
	if err := b.OpenPools(ctx); err != nil {
		return "", err
	}
	w := bus.Write{Subject: subjects.Pool(job.queue(), job.Caller), Header: header, Body: body, Keep: keep, FailIfFull: true}
	if key, keyed := strings.CutPrefix(position, keyPrefix); keyed {
		w.Subject = subjects.Queued(job.queue(), job.Caller, key)
		_, err := b.Store(ctx, w)
		return position, err
	}
	// A message id keeps a retry from storing a second copy. An isolated bus does without
	// it, because another session could publish that id first and suppress the job.
	if !b.Permissions.Isolated {
		header.Set(jetstream.MsgIDHeader, job.key())
	}
	seq, err := b.Store(ctx, w)
	return strconv.FormatUint(seq, 10), err
}

// Remove takes a job out of its queue, if it is there. If the position is empty, it
// searches all of the jobs that the caller has in that pool.
func Remove(ctx context.Context, b *bus.Bus, job Job, position string) error {
	if key, keyed := strings.CutPrefix(position, keyPrefix); keyed {
		return b.Erase(ctx, subjects.QueuedStream, bus.Ref{Subject: subjects.Queued(job.queue(), job.Caller, key)})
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
