package pool

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// Entry is a job that is to be queued.
type Entry struct {
	Job Job
	// Header, which must not be nil, and Body go to the runner that receives the job.
	Header nats.Header
	Body   []byte
	// Priority is the one in Body.
	Priority string
	// Keep is how long it may wait.
	Keep time.Duration
	// MayShare says that Body may stay in the queue after the job, until the jobs that share its message have left.
	MayShare bool
}

// SubmitAt queues a job that has a position already, and returns the final one. If that leaves
// two copies in the queue, only one of them can be claimed.
func SubmitAt(ctx context.Context, b *bus.Bus, e Entry, position string) (string, error) {
	if SharingAt(b, position) == Shared { // its first message, if there is one, holds other jobs too
		return submitShared(ctx, b, ids.RandomToken(), []Entry{e})
	}
	if key, keyed := strings.CutPrefix(position, keyPrefix); keyed {
		_, err := store(ctx, b, subjects.Queued(e.Job.queue(), e.Job.Caller, key), e)
		return position, err
	}
	// A message id keeps a retry from storing a second copy. An isolated bus does without
	// it, because another session could publish that id first and suppress the job.
	if !b.Permissions.Isolated {
		e.Header.Set(jetstream.MsgIDHeader, e.Job.key())
	}
	seq, err := store(ctx, b, subjects.Pool(e.Job.queue(), e.Job.Caller), e)
	return strconv.FormatUint(seq, 10), err
}

// submitShared queues entries in one message, and returns their position.
func submitShared(ctx context.Context, b *bus.Bus, key string, entries []Entry) (string, error) {
	all := entries[0]
	all.Header, all.Body = packShared(entries)
	_, err := store(ctx, b, subjects.Queued(all.Job.queue(), all.Job.Caller, key), all)
	return sharedPosition(key, entries), err
}

func store(ctx context.Context, b *bus.Bus, subject string, e Entry) (seq uint64, err error) {
	if err := b.OpenPools(ctx); err != nil {
		return 0, err
	}
	return b.Store(ctx, bus.Write{Subject: subject, Header: e.Header, Body: e.Body, Keep: e.Keep, FailIfFull: true})
}
