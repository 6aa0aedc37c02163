package delivery

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// overwrites limits how many consumed results this process erases from the
// server's files, since the server rewrites a block of up to 4 MiB for each. The
// rest are only removed: at such a pace whole blocks soon go.
var overwrites = rate.NewLimiter(rate.Every(2*time.Second), 64)

// Compact asks for consumed results to be removed from the stream.
func (in *Inbox) Compact() { in.toCompact.Notify() }

// lighten spares the next sidecar the reading of many consumed results. A job's
// session that has closed has no next sidecar, so it removes however few it has.
func (in *Inbox) lighten(ctx context.Context) {
	const many, longest = 64, time.Second
	in.mu.Lock()
	spent := len(in.book.parcels) - len(in.book.pending) // at least
	in.mu.Unlock()
	if spent >= many || spent > 0 && in.Closed() {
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
		spent = append(spent, more...)
		floor = from
		return append(in.book.logAll(), event{Kind: expired, Before: now() - in.ledger.keep.Milliseconds()}), nil
	})
	if err != nil {
		return err
	}
	if overwrites.AllowN(time.Now(), len(spent)) {
		for _, m := range spent {
			if err := in.cfg.Bus.Erase(ctx, subjects.ResultStream, m); err != nil {
				return err
			}
		}
		spent = nil
	}
	return in.cfg.Bus.Discard(ctx, subjects.ResultStream, subjects.Results(in.cfg.Session), floor, spent)
}
