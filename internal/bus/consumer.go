package bus

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// consumerConfig describes a push consumer that lasts for one read.
//
// A consumer is the only way of reading that a permission can limit to some
// subjects, because its filter is part of the subject that creates it. It is marked
// direct, as the consumers behind mirrors are. The stream's leader then creates it
// alone, so it is up to date, and needs no Raft group and no vote in the cluster.
// The client library's ConsumerConfig has no such field.
type consumerConfig struct {
	Filter            string                  `json:"filter_subject"`
	Policy            jetstream.DeliverPolicy `json:"deliver_policy"`
	Start             uint64                  `json:"opt_start_seq,omitempty"`
	StartTime         time.Time               `json:"opt_start_time,omitzero"`
	DeliverSubject    string                  `json:"deliver_subject"`
	Ack               jetstream.AckPolicy     `json:"ack_policy"`
	HeadersOnly       bool                    `json:"headers_only,omitempty"`
	Direct            bool                    `json:"direct"`
	FlowControl       bool                    `json:"flow_control"`
	Heartbeat         time.Duration           `json:"idle_heartbeat"`
	InactiveThreshold time.Duration           `json:"inactive_threshold"`
	MaxAckPending     int                     `json:"max_ack_pending,omitempty"`

	// name is random unless it is given.
	name string
	// unacknowledged makes the consumer wait for acknowledgements, which never come.
	unacknowledged bool
	// peek says that this is the consumer of a Peek.
	peek bool
}

// errInterrupted makes Retry start another consumer.
var errInterrupted = errors.New("the read was interrupted")

// consume passes messages to take, until there are no more or take returns false.
// The caller sets the Filter, Policy and Start of config.
func (b *Bus) consume(ctx context.Context, stream subjects.Stream, config consumerConfig, take func(*Stored) bool) error {
	config.Ack = jetstream.AckNonePolicy
	if config.unacknowledged {
		config.Ack = jetstream.AckExplicitPolicy
		config.MaxAckPending = -1
	}
	config.Direct = true
	config.FlowControl = true
	config.Heartbeat = time.Second
	config.InactiveThreshold = cmp.Or(config.InactiveThreshold, 100*time.Millisecond)
	if b.Distant && b.Clustered && !config.peek {
		// The request can overtake the subscription, and a server looks for
		// subscribers beyond a gateway only once a second.
		config.InactiveThreshold = max(config.InactiveThreshold, 1500*time.Millisecond)
	}
	subscribe, timeout := b.subscribeToInbox, attemptTimeout
	if config.peek {
		subscribe, timeout = b.takeSpareInbox, peekTimeout
	}
	sub, err := subscribe()
	if err != nil {
		return err
	}
	config.DeliverSubject = sub.Subject
	defer func() { _ = sub.Unsubscribe() }() // the server then removes the consumer

	info, err := b.startConsumer(ctx, stream, config)
	if err != nil {
		return err
	}
	// Read only as many as there were at the start, or a busy stream would never end.
	remaining := info.NumPending + info.Delivered.Consumer
	var received uint64
	for remaining > 0 {
		m, err := b.nextDelivery(ctx, sub, received, timeout)
		if err != nil {
			return err
		}
		if m == nil {
			if config.Policy == jetstream.DeliverLastPolicy {
				// The last message cannot be read, but a compare-and-set still needs its sequence.
				take(&Stored{Ref: Ref{Subject: config.Filter, Sequence: info.Delivered.Stream + 1}})
			}
			return nil
		}
		received++
		meta, err := m.Metadata()
		if err != nil || meta.Sequence.Consumer != received { // a message was lost on the way
			return errInterrupted
		}
		remaining = min(remaining-1, meta.NumPending)
		if !take(&Stored{Ref: Ref{Subject: m.Subject, Sequence: meta.Sequence.Stream}, Header: m.Header, Data: m.Data, Time: meta.Timestamp}) {
			return nil
		}
	}
	return nil
}

func (b *Bus) subscribeToInbox() (*nats.Subscription, error) {
	return b.Conn.SubscribeSync(NewInbox(b.Conn))
}

// startConsumer creates a consumer, and explains a refusal that a retry would not cure.
func (b *Bus) startConsumer(ctx context.Context, stream subjects.Stream, config consumerConfig) (info jetstream.ConsumerInfo, err error) {
	request := map[string]any{"stream_name": stream, "config": config, "action": "create"}
	err = b.callAPI(ctx, stream.Reader(cmp.Or(config.name, ids.RandomToken()), config.Filter), request, &info)
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	if refused && refusal.Code == http.StatusBadRequest && !errors.Is(err, jetstream.ErrConsumerExists) && !errors.Is(err, jetstream.ErrConsumerNameAlreadyInUse) {
		return info, codec.Unavailable.Errorf("the NATS server refuses the direct consumer with which jobcar reads %s: %s; "+
			"jobcar is tested with nats-server 2.14 and 2.15, and this is %s", stream, refusal.Description, b.Conn.ConnectedServerVersion())
	}
	return info, err
}

// nextDelivery returns the consumer's next message, or nil if no more will follow
// those received so far. It answers flow control meanwhile.
//
// A heartbeat in place of an expected message means that the message has since been
// removed, was lost on the way, or is damaged. Starting again would never get past a
// damaged one, which each new consumer counts. So heartbeats are taken as the end,
// unless they show a loss, or come from a cluster's leader, which may be stale.
func (b *Bus) nextDelivery(ctx context.Context, sub *nats.Subscription, received uint64, timeout time.Duration) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	const endAfterHeartbeats = 2 // the first may have crossed our answer to flow control
	for heartbeats := 0; heartbeats < endAfterHeartbeats; {
		m, err := sub.NextMsgWithContext(ctx)
		switch {
		case err != nil:
			return nil, err
		case m.Subject != sub.Subject: // a stored message keeps its own subject
			return m, nil
		case m.Reply != "": // flow control
			if err := m.Respond(nil); err != nil {
				return nil, err
			}
		case b.Clustered, m.Header.Get("Nats-Consumer-Stalled") != "", m.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(received, 10):
			return nil, errInterrupted
		default:
			heartbeats++
		}
	}
	return nil, nil
}
