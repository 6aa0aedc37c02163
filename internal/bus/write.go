package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// ErrConflict means that somebody else wrote to a subject first.
var ErrConflict = errors.New("another writer came first")

// errStoreFailed is JetStream's code for a write that a stream's limits refuse, among others.
const errStoreFailed = 10077

// errTooLarge is its code for a message over a stream's max_msg_size.
const errTooLarge = 10054

// Write is a message to store.
type Write struct {
	Subject string
	Header  nats.Header
	Body    []byte
	Keep    time.Duration // 0 is for good
	After   *uint64       // store only if this is the subject's last sequence; 0 for none
	Among   string        // a filter that After is about, in place of the subject
}

// Store publishes w until JetStream has it on disk, and returns its sequence.
func (b *Bus) Store(ctx context.Context, w Write) (seq uint64, err error) {
	if err := b.Permissions.Check(w.Subject); err != nil {
		return 0, err
	}
	options := []jetstream.PublishOpt{jetstream.WithRetryAttempts(0)}
	if w.Keep != 0 {
		options = append(options, jetstream.WithMsgTTL(max(time.Second, w.Keep.Round(time.Second))))
	}
	if w.After != nil && w.Among != "" {
		options = append(options, jetstream.WithExpectLastSequenceForSubject(*w.After, w.Among))
	} else if w.After != nil {
		options = append(options, jetstream.WithExpectLastSequencePerSubject(*w.After))
	}
	err = b.Retry(ctx, "write to "+w.Subject, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		ack, err := b.js.PublishMsg(ctx, &nats.Msg{Subject: w.Subject, Header: w.Header, Data: w.Body}, options...)
		refusal, _ := errors.AsType[*jetstream.APIError](err)
		switch {
		case err == nil:
			seq = ack.Sequence
		case errors.Is(err, nats.ErrMaxPayload):
			return codec.ResourceExhausted.Errorf("a message of %d bytes is over the server's max_payload", len(w.Body))
		case refusal == nil:
		case refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence:
			return ErrConflict
		case refusal.ErrorCode == errTooLarge:
			return codec.ResourceExhausted.Errorf("a message of %d bytes is over the max_msg_size of its stream", len(w.Body))
		case refusal.ErrorCode == errStoreFailed && refusal.Description == "maximum messages per subject exceeded":
			return codec.ResourceExhausted.Errorf("%s holds %d messages, which is the limit", w.Subject, MaxPooled)
		}
		return err
	})
	return seq, err
}

// Ref locates a stored message that is alone on its subject.
type Ref struct {
	Subject  string `json:"subject"`
	Sequence uint64 `json:"seq"`

	pieces pieceSet
}

// Erase removes a message, if it is there, and has its bytes overwritten.
//
// Deleting cannot be limited to a session's own messages. So a guarded bus
// replaces the message with an empty one, which expires at once.
func (b *Bus) Erase(ctx context.Context, stream subjects.Stream, m Ref) error {
	if b.Permissions.Guarded {
		return b.replaceWithEmpty(ctx, stream, m)
	}
	err := b.manage(ctx, "delete from", stream, func(ctx context.Context, s jetstream.Stream) error {
		stored, err := s.GetLastMsgForSubject(ctx, m.Subject) // a retried write has moved it
		if err == nil {
			err = s.SecureDeleteMsg(ctx, stored.Sequence)
		}
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return b.ErasePieces(ctx, stream, m)
}

func (b *Bus) replaceWithEmpty(ctx context.Context, stream subjects.Stream, m Ref) error {
	if _, err := b.Store(ctx, Write{Subject: m.Subject, Keep: time.Second}); err != nil {
		return err
	}
	return b.ErasePieces(ctx, stream, m)
}

// Discard removes many messages that are of no more use. It is quicker than Erase,
// and may leave their bytes in the server's files for a while. Those that match
// filter and come before floor are all among them, which saves naming each where it may.
func (b *Bus) Discard(ctx context.Context, stream subjects.Stream, filter string, floor uint64, spent []Ref) error {
	if !b.CanPurge() || floor <= 1 { // the server would take those to mean everything
		floor = 0
	}
	if floor > 0 {
		if err := b.Purge(ctx, stream, filter, floor); err != nil {
			return err
		}
	}
	var removing errgroup.Group
	removing.SetLimit(64)
	for _, m := range spent {
		switch {
		case m.Sequence < floor:
		case b.Permissions.Guarded:
			removing.Go(func() error { return b.replaceWithEmpty(ctx, stream, m) })
		default:
			removing.Go(func() error { return b.delete(ctx, stream, m) })
		}
	}
	return removing.Wait()
}

// Purge removes the messages that match filter and come before floor, or all of them if that is 0.
func (b *Bus) Purge(ctx context.Context, stream subjects.Stream, filter string, floor uint64) error {
	return b.manage(ctx, "purge", stream, func(ctx context.Context, s jetstream.Stream) error {
		return s.Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(floor))
	})
}

// CanPurge reports whether Purge is allowed and safe. Where there are pieces, it
// could part them from their head.
func (b *Bus) CanPurge() bool { return !b.Permissions.Guarded && !b.sawPieces.Load() }

func (b *Bus) delete(ctx context.Context, stream subjects.Stream, m Ref) error {
	stored, err := b.get(ctx, stream, map[string]any{"last_by_subj": m.Subject}) // a retried write has moved it
	if stored != nil {
		err = b.Delete(ctx, stream, stored.Sequence, false)
	}
	if err != nil {
		return err
	}
	return b.ErasePieces(ctx, stream, m)
}

// Delete removes the message with a sequence, if it is there. It needs an operator's rights.
func (b *Bus) Delete(ctx context.Context, stream subjects.Stream, seq uint64, overwrite bool) error {
	return b.Retry(ctx, "delete from "+string(stream), func(ctx context.Context) error {
		err := b.ask(ctx, stream.Delete(), map[string]any{"seq": seq, "no_erase": !overwrite}, &struct{}{})
		if _, refused := errors.AsType[*jetstream.APIError](err); !refused {
			return err
		}
		// The server has several errors for a message that has already gone.
		if errors.Is(b.ask(ctx, stream.Get(), map[string]any{"seq": seq}, &struct{}{}), jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
}

func (b *Bus) manage(ctx context.Context, what string, stream subjects.Stream, act func(context.Context, jetstream.Stream) error) error {
	return b.Retry(ctx, what+" "+string(stream), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		s, err := b.js.Stream(ctx, string(stream))
		if err != nil {
			return err
		}
		return act(ctx, s)
	})
}
