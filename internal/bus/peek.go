package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// peekLinger is how long the consumer of a Peek outlives it. That is short, because the
// server does not remove an acknowledged job that some consumer has yet to read.
const peekLinger = 2 * time.Millisecond

// peekTimeout is how long a Peek waits for a message before it reads on with a new consumer.
// In a busy queue, the message that it expects may well have been removed.
const peekTimeout = 500 * time.Millisecond

// Peek describes a read of a work queue that takes nothing from it.
type Peek struct {
	Stream subjects.Stream
	Filter string
	// After is the sequence after which the read begins.
	After uint64
	// Session is the reader. Its credentials may allow only one such read at a time.
	Session string
	// Served says that a durable consumer is known to cover Filter.
	Served bool
	// HeadersOnly leaves out the bodies.
	HeadersOnly bool
}

// Peek visits, in order, each message of a work queue, genuine or not, until visit returns false.
//
// A work queue removes a message once it is read without acknowledgements, unless another
// consumer still waits for it. A cluster's stream leader may not yet know of a new
// consumer. So that way of reading is used only for a queue that is served, on one server.
// The other way can leave jobs behind that were acknowledged meanwhile, which a cluster
// removes every few minutes, and one server when they expire.
func (b *Bus) Peek(ctx context.Context, peek Peek, visit func(*Stored) bool) error {
	config := consumerConfig{
		Filter: peek.Filter, Policy: jetstream.DeliverByStartSequencePolicy, InactiveThreshold: peekLinger,
		unacknowledged: b.Clustered || !peek.Served, HeadersOnly: peek.HeadersOnly, peek: true,
	}
	if !b.Permissions.May(peek.Stream.Reader(ids.RandomToken(), peek.Filter)) {
		config.name = subjects.Peeker(peek.Session)
	}
	return b.Retry(ctx, "read "+string(peek.Stream), func(ctx context.Context) error {
		for {
			config.Start = peek.After + 1
			err := b.consume(ctx, peek.Stream, config, func(m *Stored) bool {
				peek.After = m.Sequence // an interrupted read resumes from here
				return visit(m)
			})
			if !errors.Is(err, jetstream.ErrConsumerExists) {
				return err
			}
			time.Sleep(peekLinger) // the session's last read still has the name
		}
	})
}

// takeSpareInbox returns a subscription that was made ahead, if there is one, and makes the next.
// In a cluster, the request for a consumer can overtake a new subscription by more than
// peekLinger, and the server would then remove the consumer unread.
func (b *Bus) takeSpareInbox() (*nats.Subscription, error) {
	next, err := b.subscribeToInbox()
	if err != nil {
		return nil, err
	}
	if spare := b.spareInbox.Swap(next); spare != nil {
		return spare, nil
	}
	return b.subscribeToInbox()
}

// ScanSince visits, in order, each genuine message that matches filter and was stored at or after since.
func (b *Bus) ScanSince(ctx context.Context, stream subjects.Stream, filter string, since time.Time, visit func(*Stored)) error {
	return b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		return b.consume(ctx, stream, consumerConfig{Filter: filter, Policy: jetstream.DeliverByStartTimePolicy, StartTime: since}, func(m *Stored) bool {
			if m.Genuine() {
				visit(m)
			}
			return true
		})
	})
}
