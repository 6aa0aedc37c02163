package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/subjects"
)

// Erase removes the message on a subject that holds at most one, with its pieces.
// It is no error if there is none. Unless the bus is isolated, the server also
// overwrites the message's bytes on disk.
func (b *Bus) Erase(ctx context.Context, stream subjects.Stream, ref Ref) error {
	if b.Permissions.Isolated {
		return b.replaceWithEmpty(ctx, stream, ref)
	}
	err := b.withStream(ctx, "delete from", stream, func(ctx context.Context, s jetstream.Stream) error {
		// Look it up by subject, because a retried write may have given it a new sequence.
		stored, err := s.GetLastMsgForSubject(ctx, ref.Subject)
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
	return b.ErasePieces(ctx, stream, ref)
}

// replaceWithEmpty is how a message is removed on an isolated bus. Permission to
// delete cannot be limited to a session's own messages, so no session has it. But
// the stream keeps one message for each subject, and the empty one soon expires.
func (b *Bus) replaceWithEmpty(ctx context.Context, stream subjects.Stream, ref Ref) error {
	if _, err := b.Store(ctx, Write{Subject: ref.Subject, Keep: time.Second}); err != nil {
		return err
	}
	return b.ErasePieces(ctx, stream, ref)
}

// Discard removes many messages, each alone on its subject. It is faster than Erase,
// but may leave their bytes in the server's files for a while.
//
// A floor above 0 tells it that every message which matches filter and has a lower
// sequence may go. Where purging is possible, one purge then removes all of those.
func (b *Bus) Discard(ctx context.Context, stream subjects.Stream, filter string, floor uint64, refs []Ref) error {
	// The server takes a floor of 1, like 0, to mean that everything is purged.
	purge := floor > 1 && b.CanPurge()
	if purge {
		if err := b.Purge(ctx, stream, filter, floor); err != nil {
			return err
		}
	}
	var removals errgroup.Group
	removals.SetLimit(64)
	for _, ref := range refs {
		switch {
		case purge && ref.Sequence < floor:
		case b.Permissions.Isolated:
			removals.Go(func() error { return b.replaceWithEmpty(ctx, stream, ref) })
		default:
			removals.Go(func() error { return b.deleteBySubject(ctx, stream, ref) })
		}
	}
	return removals.Wait()
}

// Purge removes the messages that match filter and have a sequence below floor, or
// all that match if floor is 0. See CanPurge.
func (b *Bus) Purge(ctx context.Context, stream subjects.Stream, filter string, floor uint64) error {
	return b.withStream(ctx, "purge", stream, func(ctx context.Context, s jetstream.Stream) error {
		return s.Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(floor))
	})
}

// CanPurge reports whether Purge is allowed and safe. Once a large message has been
// seen it is not: it could remove that message's pieces and leave its head.
func (b *Bus) CanPurge() bool { return !b.Permissions.Isolated && !b.sawPieces.Load() }

func (b *Bus) deleteBySubject(ctx context.Context, stream subjects.Stream, ref Ref) error {
	// A retried write may have given it a new sequence.
	stored, err := b.get(ctx, stream, map[string]any{"last_by_subj": ref.Subject})
	if stored != nil {
		err = b.Delete(ctx, stream, stored.Sequence, false)
	}
	if err != nil {
		return err
	}
	return b.ErasePieces(ctx, stream, ref)
}

// Delete removes the message with the given sequence, if it is there, and can have
// its bytes overwritten. On an isolated bus only an operator may call it.
func (b *Bus) Delete(ctx context.Context, stream subjects.Stream, seq uint64, overwrite bool) error {
	return b.Retry(ctx, "delete from "+string(stream), func(ctx context.Context) error {
		err := b.callAPI(ctx, stream.Delete(), map[string]any{"seq": seq, "no_erase": !overwrite}, &struct{}{})
		if _, refused := errors.AsType[*jetstream.APIError](err); !refused {
			return err
		}
		// The server has several errors for a message that is already gone, so check.
		if errors.Is(b.callAPI(ctx, stream.Get(), map[string]any{"seq": seq}, &struct{}{}), jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
}

// withStream retries an operation on the client library's handle for a stream.
func (b *Bus) withStream(ctx context.Context, verb string, stream subjects.Stream, operate func(context.Context, jetstream.Stream) error) error {
	return b.Retry(ctx, verb+" "+string(stream), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		s, err := b.js.Stream(ctx, string(stream))
		if err != nil {
			return err
		}
		return operate(ctx, s)
	})
}
