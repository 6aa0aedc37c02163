package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// ErrConflict means that a compare-and-set failed: another client wrote first.
var ErrConflict = errors.New("another writer came first")

// ErrFull is the error of a Write with FailIfFull, for which the server has no room.
// It is wrapped in one that names the limit.
var ErrFull = codec.ResourceExhausted.Errorf("the NATS server has no room")

// JetStream's error codes, for which the client library has no names.
const (
	codeAccountFull = 10002
	codeServerFull  = 10023
	codeTooLarge    = 10054 // the message is over the stream's max_msg_size
	codeStoreFailed = 10077 // among other causes, a stream's limits refuse the write
)

// Write is a message to store.
type Write struct {
	Subject string
	Header  nats.Header
	Body    []byte
	// Keep is the message's TTL. With 0 it never expires.
	Keep time.Duration
	// After makes the write a compare-and-set. It is stored only if this is the
	// sequence of the subject's last message, where 0 means that there is none.
	After *uint64
	// Among is a subject filter that After applies to, in place of Subject.
	Among string
	// FailIfFull gives ErrFull when the server has no room. Otherwise the write waits for some.
	FailIfFull bool
}

func (w Write) options() []jetstream.PublishOpt {
	options := []jetstream.PublishOpt{jetstream.WithRetryAttempts(0)} // Bus.Retry does that
	if w.Keep != 0 {
		options = append(options, jetstream.WithMsgTTL(max(time.Second, w.Keep.Round(time.Second))))
	}
	if w.After != nil && w.Among != "" {
		options = append(options, jetstream.WithExpectLastSequenceForSubject(*w.After, w.Among))
	} else if w.After != nil {
		options = append(options, jetstream.WithExpectLastSequencePerSubject(*w.After))
	}
	return options
}

// Store publishes w until JetStream acknowledges it, and returns its sequence. If an
// acknowledgement is lost, the retry stores w again or, with After, conflicts with it.
func (b *Bus) Store(ctx context.Context, w Write) (seq uint64, err error) {
	if err := b.Permissions.Check(w.Subject); err != nil {
		return 0, err
	}
	err = b.Retry(ctx, "write to "+w.Subject, func(ctx context.Context) (err error) {
		if err = b.keepRoomForRemovals(ctx, w); err == nil {
			seq, err = b.publish(ctx, w)
		}
		if errors.Is(err, ErrFull) && !w.FailIfFull {
			return errors.New(err.Error()) // without its code, so that it is retried
		}
		return err
	})
	if err == nil && len(w.Body) > 0 && !subjects.IsPiece(w.Subject) { // a removal or a piece may fit where the whole does not
		b.room.noteStored(w.Subject)
	}
	return seq, err
}

// publish is one attempt at a write.
func (b *Bus) publish(ctx context.Context, w Write) (seq uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	ack, err := b.js.PublishMsg(ctx, &nats.Msg{Subject: w.Subject, Header: w.Header, Data: w.Body}, w.options()...)
	if refusal, refused := errors.AsType[*jetstream.APIError](err); refused && isFull(refusal) {
		return 0, b.room.noteRefusal(subjects.StreamOf(w.Subject), refusal, b.log)
	}
	if err != nil {
		return 0, classifyWriteError(err, w)
	}
	return ack.Sequence, nil
}

func isFull(refusal *jetstream.APIError) bool {
	streamFull := refusal.ErrorCode == codeStoreFailed && (refusal.Description == "maximum bytes exceeded" || refusal.Description == "maximum messages exceeded")
	return streamFull || refusal.ErrorCode == codeAccountFull || refusal.ErrorCode == codeServerFull
}

// classifyWriteError turns the errors that a retry cannot cure into ones that stop Retry.
func classifyWriteError(err error, w Write) error {
	if errors.Is(err, nats.ErrMaxPayload) {
		return codec.ResourceExhausted.Errorf("a message of %d bytes is over the server's max_payload", len(w.Body))
	}
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case !refused:
	case refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence:
		return ErrConflict
	case refusal.ErrorCode == codeTooLarge:
		return codec.ResourceExhausted.Errorf("a message of %d bytes is over the max_msg_size of its stream", len(w.Body))
	case refusal.ErrorCode == codeStoreFailed && refusal.Description == "maximum messages per subject exceeded":
		return codec.ResourceExhausted.Errorf("%s holds %d messages, which is the limit", w.Subject, MaxPooled)
	}
	return err
}
