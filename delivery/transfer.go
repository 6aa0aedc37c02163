package delivery

import (
	"context"
	"errors"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// TakeOver moves a dead letter of the session at from into the current epoch. It
// can be repeated after a crash: the letter goes last.
func (in *Inbox) TakeOver(ctx context.Context, from string, dead codec.DeadLetter) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := bus.ErrConflict
	for errors.Is(err, bus.ErrConflict) {
		err = in.surrender(ctx, from, dead)
	}
	if err == nil {
		err = in.republish(ctx, in.Epoch(), []codec.Result{dead.Result})
	}
	if err != nil {
		return err
	}
	return scanLetters(ctx, in.cfg.Bus, from, dead.JobID, func(at bus.Ref, _ codec.DeadLetter) error {
		return in.cfg.Bus.Erase(ctx, subjects.DeadStream, at)
	})
}

// surrender marks the job in its old owner's ledger, so that neither that owner
// nor a second operator can have it too.
func (in *Inbox) surrender(ctx context.Context, from string, dead codec.DeadLetter) error {
	theirs := &ledger{bus: in.cfg.Bus, owner: from, keep: in.ledger.keep}
	s, err := theirs.load(ctx)
	switch to := codec.OrZero(s).Transfers[dead.JobID].To; {
	case err != nil || to == in.cfg.Session:
		return err
	case to != "":
		return codec.InvalidArgument.Errorf("session %s has already adopted %s", to, dead.JobID)
	case s.Consumed.has(dead.JobID) || in.Consumed(dead.JobID):
		return codec.InvalidArgument.Errorf("the result of %s has been consumed, or was given away by this session", dead.JobID)
	}
	return theirs.append(ctx, []event{{Kind: moved, At: now(), Jobs: []string{dead.JobID}, To: in.cfg.Session}})
}

// Forget marks a job's result as consumed, and erases every copy of it in the
// streams. Results that shared a message with it are stored again first.
func (in *Inbox) Forget(ctx context.Context, jobID string) error {
	if err := in.turn(ctx, func() ([]event, error) { return []event{{Kind: forgotten, Jobs: []string{jobID}}}, nil }); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 6*patience)
	defer cancel()
	if err := in.Reconcile(ctx); err != nil {
		return err
	}
	in.tidying.Lock()
	defer in.tidying.Unlock()
	return scanCopies(ctx, in.cfg.Bus, in.cfg.Session, jobID, func(m *bus.Stored, p *parcel) error {
		var others []*pending
		in.mu.Lock()
		for _, r := range p.Results {
			// Only what was accepted from this copy: the new one is in the session's own name.
			if other := in.book.pending[r.JobID]; other != nil && other.subject == m.Subject && !other.stray {
				others = append(others, other)
			}
		}
		in.mu.Unlock()
		results, err := in.bodies(ctx, others)
		if err == nil {
			err = in.republish(ctx, p.Epoch, results)
		}
		if err != nil {
			return err
		}
		return in.cfg.Bus.Erase(ctx, subjects.ResultStream, m.Ref)
	})
}
