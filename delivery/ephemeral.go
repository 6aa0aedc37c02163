package delivery

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// An ephemeral session (see subjects.IsEphemeral) must be able to leave nothing behind, but
// on a fleet no session can remove a ledger's records. So it writes none. In place of each
// append it replaces its checkpoint, also by compare-and-set.
//
// The checkpoint and the SessionInfo expire unless they are renewed. That happens soon only
// to a session whose state protects no result, and so could be begun again without harm.

func (c *Config) isEphemeral() bool { return subjects.IsEphemeral(c.Session) }

// protectsResults reports whether losing the state could deliver a result twice, not at all,
// or to a later conversation.
func (s *state) protectsResults() bool {
	return s.Generation.Number > epoch.First || len(s.Consumed)+len(s.Offers)+len(s.Transfers)+len(s.Assignments) > 0
}

// storeEphemeral stands for ledgerWriter.store.
func (w *ledgerWriter) storeEphemeral(ctx context.Context, events []event, snap *snapshot) error {
	withInfo := slices.ContainsFunc(events, func(e event) bool { return e.needsCheckpoint() || e.Kind == eventOpened })
	keep := w.ledger.retention
	if !snap.protectsResults && w.cfg.EphemeralKeep > 0 {
		keep = w.cfg.EphemeralKeep
	}
	if err := w.ledger.swapCheckpoint(ctx, snap.state, keep); err != nil || !withInfo {
		return err
	}
	snap.info.OnlyFrom = w.cfg.OnlyFrom
	return w.ledger.saveInfo(ctx, snap.info, keep)
}

// renew keeps an ephemeral session's state from expiring, until the inbox ends.
func (w *ledgerWriter) renew() {
	for {
		select {
		case <-w.ctx.Done():
			return
		case <-time.After(w.cfg.EphemeralKeep / 3):
			w.saveSnapshot()
		}
	}
}

// swapCheckpoint stores a state. It returns bus.ErrConflict if another has been stored since
// the last load or swap.
func (l *ledger) swapCheckpoint(ctx context.Context, state []byte, keep time.Duration) error {
	isFirst := l.checkpointSubject == ""
	if isFirst {
		l.checkpointSubject = subjects.Checkpoint(l.owner, ids.RandomToken())
	}
	old := l.checkpoint
	w := bus.Write{Subject: l.checkpointSubject, Keep: keep, After: new(old.Sequence), Body: marshal.Pack(checkpoint{Version: ledgerVersion, State: state})}
	stored, err := l.bus.Put(ctx, subjects.CheckpointStream, w)
	for errors.Is(err, bus.ErrConflict) {
		var current *bus.Stored
		current, err = l.bus.Last(ctx, subjects.CheckpointStream, w.Subject)
		switch {
		case err != nil:
		case !current.Genuine(): // it has expired during an outage, and this sidecar still has all of it
			w.After = new(codec.OrZero(current).Sequence)
			stored, err = l.bus.Put(ctx, subjects.CheckpointStream, w)
		case bytes.Equal(current.Data, w.Body): // the write was stored, and its acknowledgement lost
			stored = current.Ref
		default:
			return bus.ErrConflict
		}
	}
	if err != nil {
		return err
	}
	l.checkpoint = stored
	l.lastSeq = stored.Sequence // it orders the session's SessionInfos
	if isFirst {
		return l.yieldToEarlierCheckpoint(ctx)
	}
	return l.bus.ErasePieces(ctx, subjects.CheckpointStream, old)
}

// yieldToEarlierCheckpoint handles two sidecars, as in copies of one home, that have each
// written a first checkpoint on a subject of its own. The later one withdraws.
func (l *ledger) yieldToEarlierCheckpoint(ctx context.Context) error {
	contested := false
	err := l.bus.Scan(ctx, subjects.CheckpointStream, subjects.Checkpoint(l.owner, subjects.Any), 0, func(m *bus.Stored) error {
		contested = contested || m.Subject != l.checkpointSubject
		return nil
	})
	if err != nil || !contested {
		return err
	}
	own := l.checkpoint
	l.checkpoint = bus.Ref{}
	l.checkpointSubject = ""
	if err := l.bus.Erase(ctx, subjects.CheckpointStream, own); err != nil {
		return err
	}
	return bus.ErrConflict
}

// EraseEphemeral removes what the servers store of an ephemeral session, and of its jobs'
// sessions, once no inbox serves them. It spares any that has an unconsumed result or a dead letter.
func EraseEphemeral(ctx context.Context, b *bus.Bus, host string) error {
	const maxConcurrent = 16
	var infos []bus.Ref
	err := b.Scan(ctx, subjects.SessionStream, subjects.SessionInfo(subjects.Address(subjects.Any, host)), 0, func(m *bus.Stored) error {
		if isValidAddress(subjects.SessionOf(m.Subject)) {
			infos = append(infos, m.Ref)
		}
		return nil
	})
	var erasures errgroup.Group
	erasures.SetLimit(maxConcurrent)
	for _, info := range infos {
		erasures.Go(func() error { return eraseIfSettled(ctx, b, info) })
	}
	return errors.Join(err, erasures.Wait())
}

func eraseIfSettled(ctx context.Context, b *bus.Bus, info bus.Ref) error {
	address := subjects.SessionOf(info.Subject)
	l := &ledger{bus: b, owner: address}
	s, err := l.load(ctx)
	if err != nil {
		return err
	}
	settled := s.Running == 0
	var consumed []bus.Ref
	resultsErr := b.Scan(ctx, subjects.ResultStream, subjects.Results(address), 0, func(stored *bus.Stored) error {
		consumed = append(consumed, stored.Ref)
		m, err := decodeResultMessage(stored)
		for _, r := range codec.OrZero(m).Results {
			settled = settled && s.isConsumed(r.JobID)
		}
		return err
	})
	deadErr := b.Scan(ctx, subjects.DeadStream, subjects.DeadLetters(address), 0, func(*bus.Stored) error {
		settled = false
		return nil
	})
	if err := errors.Join(resultsErr, deadErr); err != nil || !settled {
		return err
	}
	// The results go first. Without the checkpoint, they would look pending.
	if err := b.Discard(ctx, subjects.ResultStream, subjects.Results(address), 0, consumed); err != nil {
		return err
	}
	if l.checkpointSubject != "" {
		err = b.Erase(ctx, subjects.CheckpointStream, l.checkpoint)
	}
	return errors.Join(err, b.Erase(ctx, subjects.SessionStream, info))
}
