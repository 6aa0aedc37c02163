package pool

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// A job's place says where it waits, so that its owner can remove it. On a fleet
// that is the key of a subject of its own, which the owner writes over. Elsewhere
// it is a sequence in the stream of pools, which the owner deletes.

const keyPrefix = "key/"

// ErrNotRemovable is the error for a job that was queued with credentials which
// can neither delete it nor write over it.
var ErrNotRemovable = codec.PermissionDenied.Errorf("it stays in its pool's queue until a runner drops it; " +
	"with new credentials from `jobcar fleet creds`, a stopped job is removed at once")

// NewPosition returns the place for a job that is about to be queued, or "" if only
// Submit can tell.
func NewPosition(b *bus.Bus) string {
	if b.Permissions.Guarded && b.HasQueued() {
		return keyPrefix + codec.RandomToken()
	}
	return ""
}

// Submit queues a job for at most keep, and returns its place. Header is for whoever takes it.
func Submit(ctx context.Context, b *bus.Bus, job Job, place string, header nats.Header, body []byte, keep time.Duration) (string, error) {
	if err := b.OpenPools(ctx); err != nil {
		return "", err
	}
	w := bus.Write{Subject: subjects.Pool(job.Pool, job.Caller), Header: header, Body: body, Keep: keep}
	if key, keyed := strings.CutPrefix(place, keyPrefix); keyed {
		w.Subject = subjects.Queued(job.Pool, job.Caller, key)
		_, err := b.Store(ctx, w)
		return place, err
	}
	// A retry must not leave a second copy. Among strangers, one could use up the id first.
	if !b.Permissions.Guarded {
		header.Set(jetstream.MsgIDHeader, job.ID)
	}
	seq, err := b.Store(ctx, w)
	return strconv.FormatUint(seq, 10), err
}

// Remove takes a job out of its queue, if it is there. Without a place it has to search.
func Remove(ctx context.Context, b *bus.Bus, job Job, place string) error {
	if key, keyed := strings.CutPrefix(place, keyPrefix); keyed {
		return b.Erase(ctx, subjects.QueuedStream, bus.Ref{Subject: subjects.Queued(job.Pool, job.Caller, key)})
	}
	if !b.Permissions.May(subjects.PoolStream.Delete()) {
		return ErrNotRemovable
	}
	var passed uint64
	if seq, err := strconv.ParseUint(place, 10, 64); err == nil {
		passed = seq - 1
	}
	for {
		m, err := b.Next(ctx, subjects.PoolStream, subjects.Pool(job.Pool, job.Caller), passed)
		if m == nil {
			return err
		}
		var queued protocol.PoolParams
		if marshal.Unpack(m.Data, &queued) == nil && queued.JobID == job.ID {
			err = b.Delete(ctx, subjects.PoolStream, m.Sequence, true)
		}
		if err != nil || place != "" {
			return err
		}
		passed = m.Sequence
	}
}
