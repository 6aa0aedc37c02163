package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
)

const (
	// patience is how long a call waits for a bus that is not answering.
	patience = 10 * time.Second
	// compactEvery is the number of ledger records between checkpoints.
	compactEvery = 1024
)

// commit is the events that will share one write to the ledger.
type commit struct {
	events []event
	done   chan struct{}
	err    error
}

// change runs decide under the lock, applies its events at once so that the next
// decision sees them, and returns when they and all before them are on disk.
// If the ledger turns out to have changed, decide runs again on the new state.
func (in *Inbox) change(ctx context.Context, decide func() ([]event, error)) error {
	return in.changeOn(ctx, decide, func() *commit { return in.latest })
}

// changeOn is change for a decision that may rest on less. Basis is called after
// it, and returns the last commit to wait for, if any.
func (in *Inbox) changeOn(ctx context.Context, decide func() ([]event, error), basis func() *commit) error {
	for {
		in.mu.Lock()
		events, refusal := decide()
		for _, e := range events {
			in.enqueue(e)
		}
		last := basis()
		in.mu.Unlock()
		if last == nil {
			return refusal
		}
		if err := in.await(ctx, last); err == nil {
			return refusal
		} else if !errors.Is(err, bus.ErrConflict) {
			return err
		}
	}
}

func (in *Inbox) enqueue(e event) {
	e.At = cmp.Or(e.At, now())
	in.book.apply(e)
	if in.filling == nil {
		in.filling = &commit{done: make(chan struct{})}
		in.latest = in.filling
	}
	if e.Kind != offered && e.Kind != reoffered && e.Kind != acked {
		in.latestBroad = in.filling
	}
	in.filling.events = append(in.filling.events, e)
	in.toWrite.Notify()
}

func (in *Inbox) await(ctx context.Context, c *commit) error {
	select {
	case <-c.done:
		return c.err
	case <-in.life.Done():
		return context.Cause(in.life)
	case <-ctx.Done():
		return in.cfg.Bus.Unavailable("write to the session's ledger")
	}
}

// write appends commits in order, for the life of the inbox.
func (in *Inbox) write() {
	for records := 0; ; {
		c, sum := in.nextCommit()
		if c == nil {
			select {
			case <-in.toWrite:
				runtime.Gosched() // whoever is about to decide can share the write
				continue
			case <-in.life.Done():
				return
			}
		}
		err := in.append(in.life, c.events, sum)
		if errors.Is(err, bus.ErrConflict) {
			err = in.reload(c)
		} else if err == nil {
			in.committed(c, sum)
		}
		if err != nil {
			in.end(err)
			return
		}
		records++
		if records%compactEvery == 0 {
			in.toCompact.Notify()
		}
	}
}

// nextCommit takes what has piled up. It also returns the state to save after
// it, where that must not depend on ledger records, which expire.
func (in *Inbox) nextCommit() (*commit, *summary) {
	in.mu.Lock()
	defer in.mu.Unlock()
	c := in.filling
	in.filling = nil
	if c != nil && slices.ContainsFunc(c.events, func(e event) bool {
		return e.Kind == advanced || e.Kind == closed || e.Kind == left || e.Kind == expired
	}) {
		return c, summarize(in.book.state)
	}
	return c, nil
}

func (in *Inbox) append(ctx context.Context, events []event, sum *summary) error {
	if err := in.ledger.append(ctx, events); err != nil {
		return err
	}
	in.cfg.HomeState.NoteRecords(in.origin, in.ledger.records)
	if sum == nil {
		return nil
	}
	if slices.ContainsFunc(events, func(e event) bool { return e.Kind == advanced && e.Request != "" }) {
		fault.At(fault.EpochRecorded)
	}
	var keep time.Duration
	if in.cfg.Session != in.host() { // a job's session, whose name is never used again
		keep = in.ledger.keep
	}
	// The ledger's records expire, so a session must not go on without checkpoints.
	if err := in.ledger.save(ctx, sum, keep); err != nil {
		return fmt.Errorf("cannot save the session's checkpoint: %w", err)
	}
	return nil
}

// committed lets go of consumed results. Until now a conflict could have
// brought them back.
func (in *Inbox) committed(c *commit, sum *summary) {
	consumed := map[string][]string{}
	in.mu.Lock()
	for _, e := range c.events {
		for _, id := range e.Jobs {
			if p := in.book.pending[id]; p != nil && (e.Kind == acked || e.Kind == forgotten) {
				consumed[p.runner] = append(consumed[p.runner], id)
				in.book.drop(p)
			}
		}
	}
	if sum != nil {
		in.epoch.Store(sum.card.Epoch)
	}
	if in.latest == c {
		in.latest = nil
	}
	if in.latestBroad == c {
		in.latestBroad = nil
	}
	in.mu.Unlock()
	for runner, jobIDs := range consumed {
		in.cfg.Hooks.Consumed(runner, jobIDs)
	}
	close(c.done)
}

// reload starts again from the ledger, and has every waiting change decide anew.
func (in *Inbox) reload(failed *commit) error {
	had := in.ledger.records
	s, err := in.ledger.load(in.life)
	if err != nil {
		return err
	}
	if s.Origin != in.origin {
		return bus.ErrGone
	} else if in.ledger.gap || in.ledger.records < had && !in.cfg.Bus.Clustered {
		return errLedgerDamaged // the next sidecar makes up for it
	} else if t := codec.OrZero(s.Tenant); t != in.tenant {
		return fmt.Errorf("%w: %w", ErrFenced, heldBy(in.cfg.Session, t))
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	installed := in.book.logAll()
	for _, c := range []*commit{failed, in.filling} {
		installed = append(installed, slices.DeleteFunc(codec.OrZero(c).events, func(e event) bool { return e.Kind != offered })...)
	}
	in.book.state = s
	for _, e := range installed { // some may have gone out, and only their parcels know
		in.book.install(e, false)
	}
	for _, p := range in.book.pending {
		if s.consumed(p.id) {
			in.book.drop(p)
		}
	}
	for _, c := range []*commit{failed, in.filling} {
		if c != nil {
			c.err = bus.ErrConflict
			close(c.done)
		}
	}
	in.filling, in.latest, in.latestBroad = nil, nil, nil
	// The state may hold a change of epoch whose card was never written.
	in.enqueue(event{Kind: expired})
	in.wakeAll()
	return nil
}

func now() int64 { return time.Now().UnixMilli() }
