package bus

import (
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/subjects"
)

// A feed buffers this much for a follower that is behind, and drops the rest.
const (
	feedMessages = 16 << 10
	feedBytes    = 16 << 20
)

// Follow calls visit with each message that is stored on filter from now on, genuine
// or not. It uses the stream's republish subject, which is at most once.
//
// It calls missed when it knows that a message was left for a Scan: one that is in
// pieces, or one that found the buffer full. When the connection drops or the
// stream's leader changes, messages can be lost without any call.
func (b *Bus) Follow(filter string, visit func(*Stored), missed func()) (*nats.Subscription, error) {
	dropped := 0
	sub, err := b.Conn.Subscribe(subjects.Feed(filter), func(m *nats.Msg) {
		subject, fromFeed := subjects.FromFeed(m.Subject)
		seqs := m.Header.Values(jetstream.SequenceHeader)
		switch {
		case !fromFeed || len(seqs) == 0 || subjects.IsPiece(subject):
		case m.Header.Get(subjects.PiecesHeader) != "":
			missed()
		default:
			// The publisher can set this header too. The server's comes last.
			seq, _ := strconv.ParseUint(seqs[len(seqs)-1], 10, 64)
			visit(&Stored{Ref: Ref{Subject: subject, Sequence: seq}, Header: m.Header, Data: m.Data, Time: time.Now()})
		}
		// A message is dropped only when the buffer is full, so this runs after every drop.
		if count, err := m.Sub.Dropped(); err == nil && count != dropped {
			dropped = count
			missed()
		}
	})
	if err != nil {
		return nil, err
	}
	return sub, sub.SetPendingLimits(feedMessages, max(feedBytes, 4*int(b.Conn.MaxPayload())))
}
