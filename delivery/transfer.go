package delivery

import (
	"context"
	"errors"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// Letter returns the dead letter that owner has for a job, or nil.
func Letter(ctx context.Context, b *bus.Bus, owner, jobID string) (*codec.DeadLetter, error) {
	dead, seq, err := readLetter(ctx, b, owner, jobID)
	if seq == 0 || err != nil {
		return nil, err
	}
	return &dead, nil
}

// TakeOver moves another session's dead letter into the current epoch. It can
// be repeated after a crash: the letter goes last.
func (in *Inbox) TakeOver(ctx context.Context, dead codec.DeadLetter) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := bus.ErrConflict
	for errors.Is(err, bus.ErrConflict) {
		err = in.surrender(ctx, dead)
	}
	if err == nil {
		err = in.republish(ctx, in.Epoch(), []codec.Result{dead.Result})
	}
	if err != nil {
		return err
	}
	_, seq, err := readLetter(ctx, in.cfg.Bus, dead.Owner, dead.JobID)
	if seq == 0 {
		return err
	}
	return in.cfg.Bus.Erase(ctx, subjects.DeadStream, seq)
}

// surrender marks the job in its old owner's ledger, so that neither that owner
// nor a second operator can have it too.
func (in *Inbox) surrender(ctx context.Context, dead codec.DeadLetter) error {
	theirs := &ledger{bus: in.cfg.Bus, owner: dead.Owner, keep: in.ledger.keep}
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
	in.tidying.Lock()
	defer in.tidying.Unlock()
	return scanCopies(ctx, in.cfg.Bus, in.cfg.Session, jobID, func(m *bus.Stored, p *parcel) error {
		others := slices.DeleteFunc(p.Results, func(r codec.Result) bool { return r.JobID == jobID || in.taken(r.JobID) })
		if err := in.republish(ctx, p.Epoch, others); err != nil {
			return err
		}
		return in.cfg.Bus.Erase(ctx, subjects.ResultStream, m.Sequence)
	})
}
