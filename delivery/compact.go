package delivery

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// Compact asks for consumed results to be removed from the stream.
func (in *Inbox) Compact() { in.toCompact.Ring() }

// lighten spares the next sidecar the reading of many consumed results.
func (in *Inbox) lighten(ctx context.Context) {
	const many, longest = 64, time.Second
	in.mu.Lock()
	spent := len(in.book.parcels) - len(in.book.pending) // at least
	in.mu.Unlock()
	if spent >= many {
		ctx, cancel := context.WithTimeout(ctx, longest)
		defer cancel()
		_ = in.compact(ctx) // or else that one does it
	}
}

func (in *Inbox) compact(ctx context.Context) error {
	if err := in.catchUp(ctx); err != nil {
		return err
	}
	// The event also proves that this sidecar still held the session when it
	// found the floor. A fenced one could purge what its successor needs.
	var spent []bus.Ref
	var floor uint64
	err := in.change(ctx, func() ([]event, error) {
		more, from := in.book.spent(in.scanned, now())
		spent, floor = append(spent, more...), from
		return append(in.book.logAll(), event{Kind: expired, Before: now() - in.ledger.keep.Milliseconds()}), nil
	})
	if err != nil {
		return err
	}
	return in.cfg.Bus.Discard(ctx, subjects.ResultStream, subjects.Results(in.cfg.Session), floor, spent)
}
