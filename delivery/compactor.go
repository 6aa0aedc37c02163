package delivery

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// eraseLimiter limits how many consumed results this process has overwritten in the
// server's files, because the server rewrites a block of up to 4 MiB for each. Over
// the limit they are only deleted: at such a rate, whole blocks are soon freed.
var eraseLimiter = rate.NewLimiter(rate.Every(2*time.Second), 64)

// compactor removes the result messages that hold nothing pending, and expires old
// ledger state.
type compactor struct {
	*shared
	writer   *ledgerWriter
	receiver *receiver
}

func (c *compactor) compact(ctx context.Context) error {
	if err := c.receiver.catchUp(ctx); err != nil {
		return err
	}
	// The append also proves that this sidecar still held the session when it chose
	// the floor. One that had been replaced could purge what its successor needs.
	var obsolete []bus.Ref
	var floor uint64
	err := c.writer.commit(ctx, func() ([]event, error) {
		var taken []bus.Ref
		taken, floor = c.index.takeObsolete(c.receiver.scannedResults, nowMS())
		obsolete = append(obsolete, taken...) // after a conflict, the first round's are not returned again
		expire := event{Kind: eventExpired, Before: nowMS() - LedgerRetention(c.cfg.DeadRetention).Milliseconds()}
		return append(c.index.logInlineOffers(), expire), nil
	})
	if err != nil {
		return err
	}
	if eraseLimiter.AllowN(time.Now(), len(obsolete)) {
		for _, ref := range obsolete {
			if err := c.cfg.Bus.Erase(ctx, subjects.ResultStream, ref); err != nil {
				return err
			}
		}
		obsolete = nil
	}
	return c.cfg.Bus.Discard(ctx, subjects.ResultStream, subjects.Results(c.cfg.Session), floor, obsolete)
}

// isRoomScarce reports whether the result stream has a limit.
func (c *compactor) isRoomScarce() bool { return c.cfg.Bus.Capacity(subjects.ResultStream) > 0 }

// timer fires when the results that are consumed from now on are to be removed. It never
// does on a home's own broker, where the home's limit decides that.
func (c *compactor) timer() <-chan time.Time {
	switch {
	case c.isRoomScarce():
		return time.After(250 * time.Millisecond)
	case c.cfg.Bus.Permissions.Embedded:
		return nil
	}
	return time.After(time.Minute)
}

// beforeLeaving compacts if the next sidecar would otherwise have many consumed
// results to read. A closed session may have no next sidecar, so it compacts if it
// has any, as does one whose stream has a limit.
func (c *compactor) beforeLeaving(ctx context.Context) {
	const many = 64
	obsolete := c.countObsolete()
	c.mu.Lock()
	closed := c.index.Generation.Closed
	c.mu.Unlock()
	if obsolete >= many || ((closed || c.isRoomScarce()) && obsolete > 0) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = c.compact(ctx) // what is left is compacted later, or expires
	}
}

// countObsolete estimates how many result messages hold nothing pending.
func (c *compactor) countObsolete() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.index.messages) - len(c.index.pending)
}
