package delivery

import (
	"cmp"
	"context"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/fault"
)

// Epoch returns the epoch with which a new job is tagged.
func (in *Inbox) Epoch() uint64 { return in.epoch.Load() }

// Epochs returns those of the current conversation, the latest first.
func (in *Inbox) Epochs() []uint64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.book.Generation.Admitted()
}

// ResolveEpoch returns the epoch that a job tagged with the given one now counts as,
// and whether that is the current conversation.
func (in *Inbox) ResolveEpoch(jobID string, tagged uint64) (epoch uint64, current bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.book.admits(jobID, tagged) {
		return in.book.Generation.Number, true
	}
	return in.book.epochOf(jobID, tagged), false
}

// Advance begins the next epoch, unless the session is already in the named
// conversation, and returns it. By then the dead letters are in line.
func (in *Inbox) Advance(ctx context.Context, p codec.SessionNewParams) (number uint64, err error) {
	request := cmp.Or(p.RequestID, codec.RandomToken())
	key := epoch.KeyOf(p.Conversation)
	err = in.turn(ctx, func() ([]event, error) {
		number = in.book.Generation.Number
		if in.book.Generation.In(key) {
			return nil, nil
		}
		if at := slices.Index(in.book.Advances, request); at >= 0 {
			number -= uint64(len(in.book.Advances) - 1 - at)
			return nil, nil
		}
		number++
		return []event{{Kind: advanced, Key: key, Request: request, Detail: p.Reason}}, nil
	})
	return number, err
}

// Close closes the session: from now on its results become dead letters.
func (in *Inbox) Close(ctx context.Context) error {
	return in.turn(ctx, func() ([]event, error) { return []event{{Kind: closed}}, nil })
}

// Closed reports whether the session has been closed.
func (in *Inbox) Closed() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.book.Generation.Closed
}

// Adopt brings a job that was tagged with the given epoch into the current one.
func (in *Inbox) Adopt(ctx context.Context, jobID string, tagged uint64) error {
	return in.turn(ctx, func() ([]event, error) {
		switch {
		case in.book.Consumed.has(jobID):
			return nil, codec.InvalidArgument.Errorf("the result of %s has been consumed; `jobcar result %s` shows it", jobID, jobID)
		case in.book.admits(jobID, tagged):
			return nil, nil
		}
		return []event{{Kind: adopted, Jobs: []string{jobID}, Epoch: in.book.Generation.Number}}, nil
	})
}

// turn records a change to what the fence admits, and acts on it.
func (in *Inbox) turn(ctx context.Context, decide func() ([]event, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 6*patience) // there may be many results to move
	defer cancel()
	recording, recorded := context.WithTimeout(ctx, patience)
	defer recorded()
	// The chores follow from the state, so they get done even if this caller leaves.
	defer in.toTidy.Notify()
	adopting := false
	err := in.change(recording, func() ([]event, error) {
		events, err := decide()
		adopting = len(events) > 0 && events[0].Kind == adopted
		in.wakeAll()
		// What follows may remove the parcels that offers were promised in.
		return append(in.book.logAll(), events...), err
	})
	if err != nil {
		return err
	}
	if adopting {
		fault.At(fault.AdoptRecorded)
	}
	return in.Sync(ctx)
}
