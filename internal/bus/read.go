package bus

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// ErrGone is the error of a read from a stream that existed when the bus was opened,
// and no longer does.
var ErrGone = codec.Unavailable.Errorf("the NATS server has come back without jobcar's streams")

// Ref locates a stored message.
type Ref struct {
	Subject  string `json:"subject"`
	Sequence uint64 `json:"seq"`

	pieces pieceSet
}

// Stored is a message in a stream.
type Stored struct {
	Ref
	Header nats.Header
	Data   []byte
	Time   time.Time
}

// Genuine reports whether m is not nil, and was published by a client with
// permission for its subject.
//
// NATS does not check permissions on a reply subject. So any client can have one of
// the server's own replies stored on any subject, by naming that in a request. But
// those replies are all JSON or empty, and what jobcar stores is MessagePack.
func (m *Stored) Genuine() bool { return m != nil && marshal.Detect(m.Data) == marshal.MessagePack }

// Expiry returns when the server will drop m.
func (m *Stored) Expiry() time.Time {
	const forever = time.Duration(1 << 62)
	ttl, err := time.ParseDuration(m.Header.Get(jetstream.MsgTTLHeader))
	if err != nil {
		ttl = forever
	}
	return m.Time.Add(ttl)
}

// Scan visits, in order, each genuine message that matches filter and has a
// sequence above seq. It stops at the first error from visit, and returns it.
func (b *Bus) Scan(ctx context.Context, stream subjects.Stream, filter string, seq uint64, visit func(*Stored) error) error {
	var visitErr error // kept apart, so that it is not retried
	take := func(m *Stored) bool {
		seq = m.Sequence // an interrupted read resumes from here
		if subjects.IsPiece(m.Subject) {
			b.sawPieces.Store(true)
			return true
		}
		m, visitErr = b.join(ctx, stream, m)
		if m.Genuine() {
			visitErr = visit(m)
		}
		return visitErr == nil
	}
	err := b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		return b.consume(ctx, stream, consumerConfig{Filter: filter, Policy: jetstream.DeliverByStartSequencePolicy, Start: seq + 1}, take)
	})
	return errors.Join(err, visitErr)
}

// Last returns the latest message on subject, genuine or not, or nil if there is none.
func (b *Bus) Last(ctx context.Context, stream subjects.Stream, subject string) (*Stored, error) {
	m, err := b.lastRaw(ctx, stream, subject)
	if err != nil {
		return nil, err
	}
	return b.join(ctx, stream, m)
}

// lastRaw is like Last, but does not join the pieces of a large message.
func (b *Bus) lastRaw(ctx context.Context, stream subjects.Stream, subject string) (last *Stored, err error) {
	if stream == subjects.SessionStream { // every session may use the cheaper get there
		return b.get(ctx, stream, map[string]any{"last_by_subj": subject})
	}
	err = b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		return b.consume(ctx, stream, consumerConfig{Filter: subject, Policy: jetstream.DeliverLastPolicy}, func(m *Stored) bool {
			last = m
			return false
		})
	})
	return last, err
}

// Next returns the first message after seq that matches filter, genuine or not, or
// nil. It leaves out the header, and needs permission to read the whole stream.
func (b *Bus) Next(ctx context.Context, stream subjects.Stream, filter string, seq uint64) (*Stored, error) {
	return b.get(ctx, stream, map[string]any{"next_by_subj": filter, "seq": seq + 1})
}

// get uses JetStream's STREAM.MSG.GET. It returns the message without its header, or nil.
func (b *Bus) get(ctx context.Context, stream subjects.Stream, query map[string]any) (*Stored, error) {
	var found *Stored
	err := b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		var reply struct{ Message *Stored }
		err := b.callAPI(ctx, stream.Get(), query, &reply)
		found = reply.Message
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	return found, err
}

// callAPI makes one request to JetStream's API, and decodes the answer into reply.
func (b *Bus) callAPI(ctx context.Context, subject string, request, reply any) error {
	if err := b.Permissions.Check(subject); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	var body []byte
	if request != nil {
		body = marshal.JSON.Encode(request)
	}
	m, err := b.Conn.RequestWithContext(ctx, subjects.WithAPIPrefix(b.apiPrefix, subject), body)
	if err != nil {
		return err
	}
	var failure struct{ Error *jetstream.APIError }
	if json.Unmarshal(m.Data, &failure) == nil && failure.Error != nil {
		if errors.Is(failure.Error, jetstream.ErrStreamNotFound) {
			return ErrGone
		}
		return failure.Error
	}
	return json.Unmarshal(m.Data, reply)
}
