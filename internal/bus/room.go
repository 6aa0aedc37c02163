package bus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/subjects"
)

const (
	// stuckAfter is how long a stream must have been full to be reported. Until then the
	// removal of consumed results may be about to make room.
	stuckAfter = 2 * time.Second
	// refusalMemory is how long a refusal counts. A write that waits is refused again sooner.
	refusalMemory = 6 * time.Second

	// A spare message has more bytes than the write that removes a message.
	spareBytes = 1 << 10
	spareTTL   = 2 * time.Second
	// sparePause is how long a writer leaves a full stream alone, so that its spare expires.
	sparePause = 2 * spareTTL
)

// room tracks the limits of the streams, and which streams are full.
type room struct {
	mu      sync.Mutex
	streams map[subjects.Stream]streamRoom
	maxBody int // the most that the streams' limits allow in one message, or 0
}

type streamRoom struct {
	maxBytes int64 // 0 for no limit
	// refusal is the error of the latest write, if that found no room.
	refusal              error
	fullSince, refusedAt time.Time
	reported             bool // the log has the refusal
	spareStoredAt        time.Time
}

func (r *room) update(name subjects.Stream, change func(*streamRoom)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.streams[name]
	change(&s)
	r.streams[name] = s
}

func (r *room) of(name subjects.Stream) streamRoom {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.streams[name]
}

// noteLimits takes up a stream's configuration.
func (r *room) noteLimits(name subjects.Stream, config jetstream.StreamConfig) {
	r.update(name, func(s *streamRoom) {
		s.maxBytes = max(0, config.MaxBytes)
		limits := []int64{int64(config.MaxMsgSize)}
		if name == subjects.ResultStream && s.maxBytes > 0 { // or a batch of results might never fit
			limits = append(limits, max(MinPayload, s.maxBytes/4))
		}
		for _, limit := range limits {
			if limit > 0 && (r.maxBody == 0 || limit-headerRoom < int64(r.maxBody)) {
				r.maxBody = int(limit) - headerRoom
			}
		}
	})
}

// noteRefusal records that a stream had no room for a write, and returns the write's error.
func (r *room) noteRefusal(name subjects.Stream, refusal *jetstream.APIError, log *slog.Logger) error {
	var err error
	switch refusal.ErrorCode {
	case codeAccountFull:
		err = fmt.Errorf("%w: the account's storage (max_file) is used up", ErrFull)
	case codeServerFull:
		err = fmt.Errorf("%w: its storage (max_file_store) is used up", ErrFull)
	default:
		err = fmt.Errorf("%w: stream %s is at its max_bytes or max_msgs; consume results, or raise the limit with `nats stream edit %[2]s`", ErrFull, name)
	}
	report := false
	r.update(name, func(s *streamRoom) {
		if s.refusal == nil || time.Since(s.refusedAt) > refusalMemory {
			s.fullSince = time.Now()
			s.reported = false
		}
		s.refusal = err
		s.refusedAt = time.Now()
		report = !s.reported && time.Since(s.fullSince) > stuckAfter
		s.reported = s.reported || report
	})
	if report {
		log.Error("waiting for room on the NATS server", "stream", name, "error", err)
	}
	return err
}

// noteStored records that a write on subject has found room.
func (r *room) noteStored(subject string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, s := range r.streams {
		if s.refusal != nil && name == subjects.StreamOf(subject) {
			s.refusal = nil
			r.streams[name] = s
		}
	}
}

// Capacity returns a stream's max_bytes as it was when the stream was opened, or 0 if it had none.
func (b *Bus) Capacity(name subjects.Stream) int64 { return b.room.of(name).maxBytes }

// Full returns ErrFull, with the limit that is reached, if this connection has been waiting
// for some time to store a result, or to record what is done with results.
func (b *Bus) Full() error {
	for _, name := range []subjects.Stream{
		subjects.LedgerStream, subjects.CheckpointStream, subjects.SessionStream, subjects.ResultStream, subjects.DeadStream, subjects.ClaimStream,
	} {
		s := b.room.of(name)
		if s.refusal != nil && time.Since(s.fullSince) > stuckAfter && time.Since(s.refusedAt) < refusalMemory {
			return s.refusal
		}
	}
	return nil
}

// keepRoomForRemovals is called before each attempt at a write.
//
// On an isolated bus a message is removed by writing over it. A cluster refuses even that
// write to a stream that is full to the last bytes, which could then never be emptied. So
// a result is stored only beside a spare message, which soon expires and leaves room.
func (b *Bus) keepRoomForRemovals(ctx context.Context, w Write) error {
	if !b.Clustered || !b.Permissions.Isolated || len(w.Body) == 0 || b.Capacity(subjects.ResultStream) == 0 {
		return nil
	}
	name := subjects.StreamOf(w.Subject)
	if name != subjects.ResultStream && name != subjects.DeadStream {
		return nil
	}
	s := b.room.of(name)
	if s.refusal != nil && time.Since(s.refusedAt) < sparePause {
		return s.refusal
	}
	if time.Since(s.spareStoredAt) < spareTTL/2 {
		return nil
	}
	sent := time.Now()
	if _, err := b.publish(ctx, Write{Subject: subjects.Spare(w.Subject), Body: make([]byte, spareBytes), Keep: spareTTL}); err != nil {
		return err
	}
	b.room.update(name, func(s *streamRoom) { s.spareStoredAt = sent })
	return nil
}

// UntilFull runs wait, which waits for a result. If Full has an error meanwhile, it
// cancels wait and returns that error, so that a caller does not wait in silence.
func (b *Bus) UntilFull(ctx context.Context, wait func(context.Context) error) error {
	if b.Permissions.Embedded {
		return wait(ctx)
	}
	waiting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var look func()
	look = func() {
		if err := b.Full(); err != nil {
			cancel(err)
		} else if waiting.Err() == nil {
			time.AfterFunc(stuckAfter, look)
		}
	}
	first := time.AfterFunc(stuckAfter, look)
	defer first.Stop()
	err := wait(waiting)
	if cause := context.Cause(waiting); err != nil && errors.Is(cause, ErrFull) {
		return cause
	}
	return err
}
