package delivery

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// choice is a decision that has been recorded, and only needs its bodies.
type choice struct {
	pick
	deliveryID string
	epoch      uint64
	maxChars   int
	repeat     bool
}

type batchLimitKey struct{}

// LimitBatches returns a context for a caller whose reply can take only so many bytes.
func LimitBatches(ctx context.Context, bytes int) context.Context {
	if bytes >= codec.MaxBatchBytes {
		return ctx
	}
	return context.WithValue(ctx, batchLimitKey{}, bytes)
}

func batchLimit(ctx context.Context) int {
	bytes, _ := ctx.Value(batchLimitKey{}).(int)
	return bytes
}

// claimBy is the one way in which results are offered. It waits for choose to
// pick something or to give up, which it does by returning no channel.
func (in *Inbox) claimBy(ctx context.Context, c claim, until time.Time, peek bool, choose func(claim) (pick, <-chan struct{})) (*codec.Batch, error) {
	ctx, cancel := context.WithDeadline(ctx, until.Add(patience))
	defer cancel()
	c.present = in.present
	c.maxBytes = batchLimit(ctx)
	for first := true; ; first = false {
		var made choice
		var wake <-chan struct{}
		var waiting, promised bool
		decide := func() (events []event, err error) {
			c.now = now()
			if first {
				c.since = in.book.turn
			}
			made = choice{epoch: in.book.Generation.Number, maxChars: c.maxChars}
			made.pick, wake = choose(c)
			if made.again != nil {
				made.deliveryID, made.epoch, made.maxChars = made.again.ID, made.again.Epoch, cmp.Or(c.maxChars, made.again.MaxChars)
				made.repeat = !made.again.fresh
			}
			made.repeat = made.repeat || slices.ContainsFunc(made.members, in.book.mayHaveBeenSeen)
			waiting = len(made.members) == 0 && wake != nil && time.Now().Before(until)
			promised = false
			if peek || len(made.members) == 0 || ctx.Err() != nil {
				return nil, ctx.Err()
			}
			made.deliveryID, events, err = in.book.offering(made.pick, c, in.deliveries.Next)
			promised = err == nil && len(events) == 0
			fault.At(fault.OfferDecided)
			return events, err
		}
		// Under load some other batch is always on its way to the disk.
		basis := func() *commit {
			switch {
			case waiting: // nobody is told anything, and a conflict wakes it
				return nil
			case promised: // its parcel has it
				return in.latestBroad
			}
			return in.latest
		}
		if err := in.changeOn(ctx, decide, basis); err != nil {
			return nil, err
		}
		if len(made.members) > 0 {
			fault.At(fault.OfferRecorded)
		}
		if !peek && slices.ContainsFunc(about(offered, made.members).Jobs, ids.IsJob) {
			in.cfg.Hooks.Delivering()
		}
		if !waiting {
			return in.batch(ctx, made)
		}
		select {
		case <-wake:
		case <-time.After(time.Until(until)):
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-in.life.Done():
			return nil, context.Cause(in.life)
		}
	}
}

func (in *Inbox) batch(ctx context.Context, made choice) (*codec.Batch, error) {
	results, err := in.bodies(ctx, made.members)
	if err != nil {
		return nil, err
	}
	for i := range results {
		results[i] = notice.InEpoch(results[i], made.epoch)
	}
	batch := &codec.Batch{
		DeliveryID: made.deliveryID, Owner: subjects.Name(in.cfg.Session), Epoch: made.epoch,
		Redelivered: made.repeat, More: made.more,
	}
	batch.SetItems(results)
	if !batch.Empty() {
		batch.Message = notice.Message(results, made.maxChars)
	}
	return batch, nil
}

// Next offers what is ready as one batch, which may be empty. A call that is
// waiting when the conversation changes returns empty: it was the old one's.
func (in *Inbox) Next(ctx context.Context, p codec.InboxParams) (*codec.Batch, error) {
	c := claim{holder: p.Holder, via: "inbox", retry: p.Retry, maxChars: p.MaxChars, wants: in.unreserved}
	var asking *asker
	stopAsking := func() { in.askers = slices.DeleteFunc(in.askers, func(a *asker) bool { return a == asking }) }
	defer func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		stopAsking()
	}()
	return in.claimBy(ctx, c, time.Now().Add(protocol.Millis(p.WaitMS)), p.Peek, func(c claim) (pick, <-chan struct{}) {
		stopAsking()
		p.Epoch = cmp.Or(p.Epoch, in.book.Generation.Number)
		if p.Epoch != in.book.Generation.Number {
			return pick{}, nil
		}
		seen := in.book.offer(p.Seen)
		if !in.leads(p.Holder, p.Following) || seen != nil && in.book.Generation.Admits(seen.Epoch) {
			return pick{}, in.changed
		}
		chosen := in.book.next(c)
		if len(chosen.members) == 0 && p.WaitMS > 0 && !p.Peek && p.MaxChars == 0 && c.maxBytes == 0 {
			asking = &asker{holder: p.Holder, following: p.Following}
			in.askers = append(in.askers, asking)
			in.asked.Notify()
		}
		return chosen, in.changed
	})
}

// Ack consumes a batch, and reports whether this call was the one that did.
func (in *Inbox) Ack(ctx context.Context, deliveryID string) (first bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fault.At(fault.AckReceived)
	in.mu.Lock()
	hasResults := slices.ContainsFunc(codec.OrZero(in.book.offer(deliveryID)).Jobs, ids.IsJob)
	in.mu.Unlock()
	if hasResults {
		in.cfg.Hooks.Delivering()
	}
	late := false
	err = in.change(ctx, func() ([]event, error) {
		if o := in.book.offer(deliveryID); o != nil {
			late = !in.book.Generation.Admits(o.Epoch)
			in.wakeInboxes()
		}
		events, err := in.book.acking(deliveryID)
		first = len(events) > 0
		return events, err
	})
	fault.At(fault.AckRecorded)
	if err == nil && late { // its results have become dead letters meanwhile
		err = in.Reconcile(ctx)
	}
	return first, err
}

// Consumed reports whether the job's result has been taken for good.
func (in *Inbox) Consumed(jobID string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.book.consumed(jobID)
}

// Pending returns how many items the current conversation has not consumed, and
// how many of them are messages.
func (in *Inbox) Pending() (all, messages int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.book.countOwed(now())
}

// Backlog returns the size of what the session has not consumed, dead letters included.
func (in *Inbox) Backlog() (bytes, letters int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.book.held, len(in.book.letters)
}

func (in *Inbox) wakeInboxes() {
	close(in.changed)
	in.changed = make(chan struct{})
}

func (in *Inbox) wakeAll() {
	in.wakeInboxes()
	for _, w := range in.waits {
		w.wake()
	}
}
