package bus

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/subjects"
)

// PingTimeout bounds the wait for a sidecar that may not be there.
const PingTimeout = time.Second

// NewInbox returns a reply subject that reveals no other. The client library's reply
// subjects share a prefix, so a session that had seen one could guess the rest, and
// forge JetStream's answers.
func NewInbox(conn *nats.Conn) string {
	inbox := conn.NewInbox()
	return inbox[:strings.LastIndexByte(inbox, '.')+1] + rand.Text()
}

// Request sends m to another session, and waits for the answer on m.Reply.
func Request(ctx context.Context, conn *nats.Conn, m *nats.Msg) (*nats.Msg, error) {
	sub, err := conn.SubscribeSync(m.Reply)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := conn.PublishMsg(m); err != nil {
		return nil, err
	}
	return sub.NextMsgWithContext(ctx)
}

// Ping returns the answer on subject, or nil if nobody answers within PingTimeout. An
// error is about the caller's own connection, and says nothing of the other side.
func Ping(ctx context.Context, conn *nats.Conn, subject string, body []byte) (*nats.Msg, error) {
	answer, err := Probe(ctx, conn, subject, body)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, nil
	}
	return answer, err
}

// Probe is like Ping, but returns nats.ErrNoResponders if nobody is even subscribed.
func Probe(ctx context.Context, conn *nats.Conn, subject string, body []byte) (*nats.Msg, error) {
	ping, cancel := context.WithTimeout(ctx, PingTimeout)
	defer cancel()
	answer, err := Request(ping, conn, &nats.Msg{Subject: subject, Reply: NewInbox(conn), Data: body})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		// Silence means absence only if our own connection works.
		return nil, conn.FlushTimeout(PingTimeout)
	}
	return answer, err
}

// Answers reports whether somebody answers a Ping.
func Answers(ctx context.Context, conn *nats.Conn, subject string) (bool, error) {
	answer, err := Ping(ctx, conn, subject, nil)
	return answer != nil, err
}

// Answer answers every ping on subject.
func Answer(conn *nats.Conn, subject string, answer func(ping []byte) []byte) (*nats.Subscription, error) {
	return conn.Subscribe(subject, func(m *nats.Msg) {
		if subjects.IsReply(m.Reply) {
			_ = m.Respond(answer(m.Data)) // if this fails, the caller concludes that nobody is here
		}
	})
}
