package bus

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// Stored is a message in a stream.
type Stored struct {
	Ref
	Header nats.Header
	Data   []byte
	Time   time.Time
}

// Genuine reports whether m was published by somebody with the right to. Anyone
// can aim one of the server's replies at any subject, but those are all JSON or
// empty, and what jobcar stores is MessagePack.
func (m *Stored) Genuine() bool { return m != nil && marshal.Detect(m.Data) == marshal.MessagePack }

// Expiry returns when the server will drop m.
func (m *Stored) Expiry() time.Time {
	keep, err := time.ParseDuration(m.Header.Get(jetstream.MsgTTLHeader))
	if err != nil {
		keep = 1 << 62
	}
	return m.Time.Add(keep)
}

// Scan visits, in order, each genuine message that matches filter and comes after seq.
func (b *Bus) Scan(ctx context.Context, stream subjects.Stream, filter string, seq uint64, visit func(*Stored) error) error {
	var refusal error
	take := func(m *Stored) bool {
		seq = m.Sequence
		if subjects.IsPiece(m.Subject) {
			b.sawPieces.Store(true)
			return true
		}
		m, refusal = b.join(ctx, stream, m)
		if m.Genuine() {
			refusal = visit(m)
		}
		return refusal == nil
	}
	err := b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		return b.read(ctx, stream, reader{Filter: filter, Policy: jetstream.DeliverByStartSequencePolicy, Start: seq + 1}, take)
	})
	return errors.Join(err, refusal)
}

// Last returns the latest message on subject, genuine or not, or nil.
func (b *Bus) Last(ctx context.Context, stream subjects.Stream, subject string) (*Stored, error) {
	m, err := b.last(ctx, stream, subject)
	if err != nil {
		return nil, err
	}
	return b.join(ctx, stream, m)
}

// last is Last, but leaves a head without its pieces.
func (b *Bus) last(ctx context.Context, stream subjects.Stream, subject string) (last *Stored, err error) {
	if stream == subjects.SessionStream {
		return b.get(ctx, stream, map[string]any{"last_by_subj": subject})
	}
	err = b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		return b.read(ctx, stream, reader{Filter: subject, Policy: jetstream.DeliverLastPolicy}, func(m *Stored) bool {
			last = m
			return false
		})
	})
	return last, err
}

// Next returns the first message after seq that matches filter, genuine or not,
// or nil. It is for the streams that every session may read.
func (b *Bus) Next(ctx context.Context, stream subjects.Stream, filter string, seq uint64) (*Stored, error) {
	return b.get(ctx, stream, map[string]any{"next_by_subj": filter, "seq": seq + 1})
}

// get returns a message without its header.
func (b *Bus) get(ctx context.Context, stream subjects.Stream, query map[string]any) (m *Stored, err error) {
	err = b.Retry(ctx, "read "+string(stream), func(ctx context.Context) error {
		var answer struct{ Message *Stored }
		err := b.ask(ctx, stream.Get(), query, &answer)
		m = answer.Message
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	return m, err
}

// reader is the configuration of a consumer that lasts for one read.
//
// It is the one way of reading that a permission can limit to some subjects. And
// it is direct, as a mirror's is: the stream's leader makes it by itself, so it
// is not behind, is no Raft group, and costs the cluster no agreement.
type reader struct {
	Filter      string                  `json:"filter_subject"`
	Policy      jetstream.DeliverPolicy `json:"deliver_policy"`
	Start       uint64                  `json:"opt_start_seq,omitempty"`
	Inbox       string                  `json:"deliver_subject"`
	Ack         jetstream.AckPolicy     `json:"ack_policy"`
	Direct      bool                    `json:"direct"`
	FlowControl bool                    `json:"flow_control"`
	Heartbeat   time.Duration           `json:"idle_heartbeat"`
	Linger      time.Duration           `json:"inactive_threshold"`
}

var errInterrupted = errors.New("the read was interrupted")

// read hands over messages until there are no more, or take returns false.
func (b *Bus) read(ctx context.Context, stream subjects.Stream, r reader, take func(*Stored) bool) error {
	r.Inbox = NewInbox(b.Conn)
	r.Ack = jetstream.AckNonePolicy
	r.Direct = true
	r.FlowControl = true
	r.Heartbeat = time.Second
	r.Linger = time.Second / 10
	sub, err := b.Conn.SubscribeSync(r.Inbox)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }() // which also ends the consumer
	var info jetstream.ConsumerInfo
	if err := b.ask(ctx, stream.Reader(codec.RandomToken(), r.Filter), map[string]any{"stream_name": stream, "config": r}, &info); err != nil {
		return err
	}
	for count, left := uint64(0), info.NumPending+info.Delivered.Consumer; left > 0; {
		m, err := b.nextData(ctx, sub, count)
		if m == nil {
			if err == nil && r.Policy == jetstream.DeliverLastPolicy { // whoever writes after it still needs its sequence
				take(&Stored{Ref: Ref{Subject: r.Filter, Sequence: info.Delivered.Stream + 1}})
			}
			return err
		}
		meta, err := m.Metadata()
		count++
		if err != nil || meta.Sequence.Consumer != count {
			return errInterrupted
		}
		left = min(left-1, meta.NumPending)
		if !take(&Stored{Ref{Subject: m.Subject, Sequence: meta.Sequence.Stream}, m.Header, m.Data, meta.Timestamp}) {
			break
		}
	}
	return nil
}

// nextData answers flow control, and returns nil if nothing will follow the count
// messages so far.
//
// A heartbeat means that what was counted has since gone, was lost on the way, or is
// damaged. A new reader would count a damaged one again, for ever. So heartbeats that
// show nothing lost are taken as the end, except from a leader that may be deposed.
func (b *Bus) nextData(ctx context.Context, sub *nats.Subscription, count uint64) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	const enough = 2 // one can cross the answer to flow control
	for idle := 0; idle < enough; {
		m, err := sub.NextMsgWithContext(ctx)
		switch {
		case err != nil || m.Subject != sub.Subject:
			return m, err
		case m.Reply != "":
			if err := m.Respond(nil); err != nil {
				return nil, err
			}
		case b.Clustered, m.Header.Get("Nats-Consumer-Stalled") != "", m.Header.Get("Nats-Last-Consumer") != strconv.FormatUint(count, 10):
			return nil, errInterrupted
		default:
			idle++
		}
	}
	return nil, nil
}

// ErrGone is the error of a read from streams that Open had found.
var ErrGone = codec.Unavailable.Errorf("the NATS server has come back without jobcar's streams")

// ask calls JetStream's API.
func (b *Bus) ask(ctx context.Context, subject string, request, answer any) error {
	if err := b.Permissions.Check(subject); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	m, err := b.Conn.RequestWithContext(ctx, subject, marshal.JSON.Encode(request))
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
	return json.Unmarshal(m.Data, answer)
}

// A feed holds this much for a follower that is behind, and drops the rest.
const (
	feedMessages = 16 << 10
	feedBytes    = 16 << 20
)

// Follow hands over each message on filter as it is stored, genuine or not. It calls
// missed when it has left one for a Scan: one in pieces, or one that found the
// buffer full. Others are missed without a word, whenever the connection drops or
// a stream's leader changes.
func (b *Bus) Follow(filter string, visit func(*Stored), missed func()) (*nats.Subscription, error) {
	dropped := 0
	sub, err := b.Conn.Subscribe(subjects.Feed(filter), func(m *nats.Msg) {
		// The server's header comes after any of the same name that the writer set.
		subject, fed := subjects.FromFeed(m.Subject)
		seqs := m.Header.Values(jetstream.SequenceHeader)
		switch {
		case !fed || len(seqs) == 0 || subjects.IsPiece(subject):
		case m.Header.Get(subjects.PiecesHeader) != "":
			missed()
		default:
			seq, _ := strconv.ParseUint(seqs[len(seqs)-1], 10, 64)
			visit(&Stored{Ref{Subject: subject, Sequence: seq}, m.Header, m.Data, time.Now()})
		}
		// A message is dropped only while others wait, so one of those gets here after it.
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
