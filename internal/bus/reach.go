package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// JetStream's API and a stream's subjects take separate ways to a server. A domain or a
// prefix chooses only that of the API, so these checks make sure that the two agree.

// probeTimeout bounds the wait for a stream that may not be there. Mostly the server
// says at once that nobody listens, but not while somebody watches the subject.
const probeTimeout = 500 * time.Millisecond

// probe returns nil if some stream receives what is published on subject. It stores
// nothing, because it expects a stream that does not exist.
func (b *Bus) probe(ctx context.Context, subject string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	header := nats.Header{jetstream.ExpectedStreamHeader: {ids.RandomToken()}}
	_, err := b.Conn.RequestMsgWithContext(ctx, &nats.Msg{Subject: subject, Header: header})
	return err
}

// checkNoOtherStreams is for a JetStream that has none of jobcar's streams. It refuses to
// go on if another has them, as a leaf's hub may. Both would store and answer each write.
func (b *Bus) checkNoOtherStreams(ctx context.Context) error {
	subject := subjects.Ledger(b.session)
	isStored := b.Permissions.May(subject) && b.probe(ctx, subject, probeTimeout) == nil
	if !isStored {
		return nil
	}
	if found, err := b.Streams(ctx); err != nil || len(found) > 0 { // another session has just made them
		return err
	}
	return codec.Unavailable.Errorf("jobcar's streams are in another JetStream than the one that this connection reaches, such as a leaf node's hub; " +
		"name that one with --js_domain or --js_api_prefix")
}

// checkReadsArrive refuses an import through which consumers cannot deliver.
func (b *Bus) checkReadsArrive(ctx context.Context) error {
	config := consumerConfig{
		Filter: subjects.SessionInfo(subjects.Any), Policy: jetstream.DeliverNewPolicy, Ack: jetstream.AckNonePolicy,
		DeliverSubject: NewInbox(b.Conn), Direct: true, InactiveThreshold: setupGrace,
	}
	if !b.Permissions.May(subjects.SessionStream.Reader(ids.RandomToken(), config.Filter)) {
		return nil
	}
	sub, err := b.Conn.SubscribeSync(config.DeliverSubject)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()
	began := time.Now()
	return b.Retry(ctx, "read the streams", func(ctx context.Context) error {
		info, err := b.startConsumer(ctx, subjects.SessionStream, config)
		switch {
		case err != nil || info.PushBound:
			return err
		case time.Since(began) < setupGrace/2:
			return errors.New("JetStream does not see this connection's subscription yet")
		}
		return codec.Unavailable.Errorf("JetStream's API answers, but its consumers cannot deliver to %s.>; "+
			"the account must import that as a stream, and a leaf node must not deny it", subjects.ReplyPrefix(b.session))
	})
}

// checkWritesArrive refuses a connection that reaches JetStream's API, but not the streams.
func (b *Bus) checkWritesArrive(ctx context.Context) error {
	subject := subjects.Ledger(b.session)
	if !b.Permissions.May(subject) {
		return nil
	}
	began := time.Now()
	return b.Retry(ctx, "reach the streams", func(ctx context.Context) error {
		err := b.probe(ctx, subject, attemptTimeout)
		if errors.Is(err, nats.ErrNoResponders) && time.Since(began) > setupGrace*2/3 {
			return codec.Unavailable.Errorf("JetStream's API answers, but what is published on %s does not reach its stream; "+
				"the account must import each stream's subjects as a service, and a leaf node must not deny them", subject)
		}
		return err
	})
}
