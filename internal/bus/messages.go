package bus

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// ErrConflict means that somebody else wrote to a subject first.
var ErrConflict = errors.New("another writer came first")

// Stored is a message in a stream.
type Stored = jetstream.RawStreamMsg

// Write is a message to store.
type Write struct {
	Subject string
	Header  nats.Header
	Body    []byte
	ID      string        // lets the server drop a retry that it already has
	Keep    time.Duration // 0 is for good
	After   *uint64       // store only if this is the subject's last sequence; 0 for none
}

// Store publishes w until JetStream has it on disk, and returns its sequence.
func (b *Bus) Store(ctx context.Context, w Write) (seq uint64, err error) {
	options := []jetstream.PublishOpt{jetstream.WithRetryAttempts(0)}
	if w.ID != "" {
		options = append(options, jetstream.WithMsgID(w.ID))
	}
	if w.Keep != 0 {
		options = append(options, jetstream.WithMsgTTL(ttl(w.Keep)))
	}
	if w.After != nil {
		options = append(options, jetstream.WithExpectLastSequencePerSubject(*w.After))
	}
	err = b.Retry(ctx, "write to "+w.Subject, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		ack, err := b.js.PublishMsg(ctx, &nats.Msg{Subject: w.Subject, Header: w.Header, Data: w.Body}, options...)
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
			return ErrConflict
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			return codec.ResourceExhausted.Errorf("a message of %d bytes is over the server's max_payload", len(w.Body))
		}
		if err == nil {
			seq = ack.Sequence
		}
		return err
	})
	return seq, err
}

// Last returns the latest message on subject, or nil.
func (b *Bus) Last(ctx context.Context, stream subjects.Stream, subject string) (*Stored, error) {
	return b.get(ctx, stream, func(ctx context.Context) (*Stored, error) {
		return b.streams[stream].GetLastMsgForSubject(ctx, subject)
	})
}

// Get returns the message at seq, or nil.
func (b *Bus) Get(ctx context.Context, stream subjects.Stream, seq uint64) (*Stored, error) {
	return b.get(ctx, stream, func(ctx context.Context) (*Stored, error) { return b.streams[stream].GetMsg(ctx, seq) })
}

func (b *Bus) get(ctx context.Context, stream subjects.Stream, get func(context.Context) (*Stored, error)) (m *Stored, err error) {
	err = b.Retry(ctx, "read "+string(stream), func(ctx context.Context) (err error) {
		if m, err = get(ctx); errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	return m, err
}

// Scan visits, in order, each message that matches filter and comes after seq.
func (b *Bus) Scan(ctx context.Context, stream subjects.Stream, filter string, seq uint64, visit func(*Stored) error) error {
	// Only "no messages" ends a scan: a page that times out looks like a short one.
	for more := true; more; {
		var page []*Stored
		err := b.Retry(ctx, "read "+string(stream), func(ctx context.Context) (err error) {
			page, err = b.page(ctx, stream, filter, seq+1)
			return err
		})
		if err != nil {
			return err
		}
		for _, m := range page {
			if err := visit(m); err != nil {
				return err
			}
			seq = m.Sequence
		}
		more = len(page) > 0
	}
	return nil
}

func (b *Bus) page(ctx context.Context, stream subjects.Stream, filter string, from uint64) (page []*Stored, err error) {
	const pageMessages, pageBytes = 512, 4 << 20
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	messages, err := jetstreamext.GetBatch(ctx, b.js, string(stream), pageMessages,
		jetstreamext.GetBatchSeq(from), jetstreamext.GetBatchSubject(filter), jetstreamext.GetBatchMaxBytes(pageBytes))
	if err != nil {
		return nil, err
	}
	for m, err := range messages {
		if errors.Is(err, jetstreamext.ErrNoMessages) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		page = append(page, m)
	}
	if len(page) == 0 {
		return nil, nats.ErrTimeout
	}
	return page, nil
}

// Follow hands over each message on filter as it is stored. Some are missed
// whenever the connection drops, so Scan after every change of Link.
func (b *Bus) Follow(filter string, visit func(*Stored)) (*nats.Subscription, error) {
	sub, err := b.Conn.Subscribe(subjects.Feed(filter), func(m *nats.Msg) {
		if seq, err := strconv.ParseUint(m.Header.Get(jetstream.SequenceHeader), 10, 64); err == nil {
			visit(&Stored{Subject: m.Header.Get(jetstream.SubjectHeader), Sequence: seq, Header: m.Header, Data: m.Data, Time: time.Now()})
		}
	})
	if err != nil {
		return nil, err
	}
	// Over a limit the library would drop messages without a change of Link.
	return sub, sub.SetPendingLimits(-1, -1)
}

// Erase removes the message at seq, if it is there, and overwrites its bytes.
func (b *Bus) Erase(ctx context.Context, stream subjects.Stream, seq uint64) error {
	return b.Retry(ctx, "delete from "+string(stream), func(ctx context.Context) error {
		err := b.streams[stream].SecureDeleteMsg(ctx, seq)
		if err != nil {
			if _, gone := b.streams[stream].GetMsg(ctx, seq); errors.Is(gone, jetstream.ErrMsgNotFound) {
				return nil
			}
		}
		return err
	})
}

// Purge removes the messages that match filter and come before seq.
func (b *Bus) Purge(ctx context.Context, stream subjects.Stream, filter string, seq uint64) error {
	if seq <= 1 { // the server would take these to mean everything
		return nil
	}
	return b.Retry(ctx, "purge "+string(stream), func(ctx context.Context) error {
		return b.streams[stream].Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(seq))
	})
}

// Expiry returns when the server will drop m.
func Expiry(m *Stored) time.Time {
	keep, err := time.ParseDuration(m.Header.Get(jetstream.MsgTTLHeader))
	if err != nil {
		keep = 1 << 62
	}
	return m.Time.Add(keep)
}
