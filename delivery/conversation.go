package delivery

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// Epoch returns the session's epoch as it is on disk. New jobs are tagged with it.
func (in *Inbox) Epoch() uint64 { return in.writer.epoch.Load() }

// Epochs returns the epochs of the current conversation, the latest first.
func (in *Inbox) Epochs() []uint64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.index.Generation.Admitted()
}

// ResolveEpoch returns the epoch that a job belongs to now, given the one that it
// was tagged with, and whether that is the current conversation.
func (in *Inbox) ResolveEpoch(jobID string, tagged uint64) (epoch uint64, current bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.index.admits(jobID, tagged) {
		return in.index.Generation.Number, true
	}
	return in.index.epochOf(jobID, tagged), false
}

// Advance begins the next epoch and returns its number. It changes nothing if the
// session is already in the named conversation, or if the request is a repeat.
// When it returns, the old conversation's results are dead letters.
func (in *Inbox) Advance(ctx context.Context, p codec.SessionNewParams) (number uint64, err error) {
	requestID := cmp.Or(p.RequestID, ids.RandomToken())
	key := epoch.KeyOf(p.Conversation)
	err = in.changeAdmission(ctx, func() ([]event, error) {
		number = in.index.Generation.Number
		if in.index.Generation.In(key) {
			return nil, nil
		}
		if i := slices.Index(in.index.Advances, requestID); i >= 0 {
			// Answer a repeat with the epoch that it began the first time.
			number -= uint64(len(in.index.Advances) - 1 - i)
			return nil, nil
		}
		number++
		return []event{{Kind: eventAdvanced, Key: key, Request: requestID, Detail: p.Reason}}, nil
	})
	return number, err
}

// Close closes the session: from now on its results become dead letters.
func (in *Inbox) Close(ctx context.Context) error {
	return in.changeAdmission(ctx, always(event{Kind: eventClosed}))
}

// Closed reports whether the session has been closed.
func (in *Inbox) Closed() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.index.Generation.Closed
}

// Adopt brings a job that was tagged with the given epoch into the current one.
func (in *Inbox) Adopt(ctx context.Context, jobID string, tagged uint64) error {
	return in.changeAdmission(ctx, func() ([]event, error) {
		switch {
		case in.index.Consumed.has(jobID):
			return nil, codec.InvalidArgument.Errorf("the result of %s has been consumed; `jobcar result %s` shows it", jobID, jobID)
		case in.index.admits(jobID, tagged):
			return nil, nil
		}
		return []event{{Kind: eventAdopted, Jobs: []string{jobID}, Epoch: in.index.Generation.Number}}, nil
	})
}

// Forget marks a job's result as consumed, and erases every copy of it from the streams.
func (in *Inbox) Forget(ctx context.Context, jobID string) error {
	if err := in.changeAdmission(ctx, always(event{Kind: eventForgotten, Jobs: []string{jobID}})); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	if err := in.Reconcile(ctx); err != nil {
		return err
	}
	return in.reconciler.eraseResult(ctx, jobID)
}

// changeAdmission records a change in which results may be delivered, and then
// moves results to or from the dead letters to match.
func (in *Inbox) changeAdmission(ctx context.Context, decide decision) error {
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	commitCtx, cancelCommit := context.WithTimeout(ctx, callTimeout)
	defer cancelCommit()
	// If this caller gives up half way, the background finishes the moves.
	defer in.due.reconcile.Notify()

	adopting := false
	err := in.writer.commit(commitCtx, func() ([]event, error) {
		events, err := decide()
		adopting = len(events) > 0 && events[0].Kind == eventAdopted
		in.waiters.wakeAll()
		// The moves may remove messages that hold inline offers, so log those first.
		return append(in.index.logInlineOffers(), events...), err
	})
	if err != nil {
		return err
	}
	if adopting {
		fault.At(fault.AdoptRecorded)
	}
	return in.Sync(ctx)
}

// TakeOver moves a dead letter from the session at the address from into this
// session's current epoch. The dead letter is erased last, so the call can be
// repeated after a crash.
func (in *Inbox) TakeOver(ctx context.Context, from string, dead codec.DeadLetter) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := in.recordMove(ctx, from, dead.JobID)
	for errors.Is(err, bus.ErrConflict) {
		err = in.recordMove(ctx, from, dead.JobID)
	}
	if err != nil {
		return err
	}
	if err := in.reconciler.republish(ctx, in.Epoch(), []codec.Result{dead.Result}); err != nil {
		return err
	}
	return scanDeadLetters(ctx, in.cfg.Bus, from, dead.JobID, func(ref bus.Ref, _ codec.DeadLetter) error {
		return in.cfg.Bus.Erase(ctx, subjects.DeadStream, ref)
	})
}

// recordMove writes in the old owner's ledger that the job has moved here, so that
// neither that owner nor a second operator can take it too.
func (in *Inbox) recordMove(ctx context.Context, from, jobID string) error {
	theirs := &ledger{bus: in.cfg.Bus, owner: from, retention: LedgerRetention(in.cfg.DeadRetention)}
	s, err := theirs.load(ctx)
	if err != nil {
		return err
	}
	switch to := s.Transfers[jobID].To; {
	case to == in.cfg.Session: // an earlier attempt got this far
		return nil
	case to != "":
		return codec.InvalidArgument.Errorf("session %s has already adopted %s", to, jobID)
	case s.Consumed.has(jobID) || in.Consumed(jobID):
		return codec.InvalidArgument.Errorf("the result of %s has been consumed, or was given away by this session", jobID)
	}
	moved := event{Kind: eventMoved, At: nowMS(), Jobs: []string{jobID}, To: in.cfg.Session}
	if subjects.IsEphemeral(from) {
		s.apply(moved)
		return theirs.swapCheckpoint(ctx, takeSnapshot(s).state, theirs.retention)
	}
	return theirs.append(ctx, []event{moved})
}
