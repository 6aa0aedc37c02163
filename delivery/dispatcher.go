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

// dispatcher offers batches to callers, and records their acknowledgements.
type dispatcher struct {
	*shared
	writer      *ledgerWriter
	receiver    *receiver
	deliveryIDs *ids.Series
}

type batchLimitKey struct{}

// LimitBatches returns a context for a caller whose reply can hold only so many bytes.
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

// picker picks results for a request, under the inbox lock. If it picks none, it
// returns a channel that is closed when it is worth trying again, or nil to give up.
type picker func(request) (picked pick, retry <-chan struct{})

// batchPlan is a batch without the bodies of its results.
type batchPlan struct {
	pick
	deliveryID  string
	epoch       uint64
	maxChars    int
	redelivered bool
	groups      []codec.GroupReport
}

// offer is the only way in which results reach a caller. It tries choose until that
// picks something or gives up, or until the given time. It returns the batch, which
// may be empty, once the offer is on disk.
func (d *dispatcher) offer(ctx context.Context, req request, until time.Time, choose picker) (*codec.Batch, error) {
	ctx, cancel := context.WithDeadline(ctx, until.Add(callTimeout))
	defer cancel()
	req.isPresent = d.holders.isPresent
	req.maxBytes = batchLimit(ctx)
	for first := true; ; first = false {
		var plan batchPlan
		var retry <-chan struct{} // nil unless the caller is to go on waiting
		err := d.writer.commitScoped(ctx, func() ([]event, waitScope, error) {
			req.now = nowMS()
			if first {
				req.since = d.index.clock
			}
			d.writer.enqueue(d.index.consumeObsolete()...)
			picked, changed := choose(req)
			plan = d.planBatch(picked, req)
			retry = nil
			if len(picked.members) == 0 && changed != nil && time.Now().Before(until) {
				// The caller is told nothing yet, and a ledger conflict would wake it.
				retry = changed
				return nil, waitForNothing, ctx.Err()
			}
			if req.peek || len(picked.members) == 0 || ctx.Err() != nil {
				return nil, waitForAll, ctx.Err()
			}
			deliveryID, events, err := d.index.makeOffer(picked, req, d.deliveryIDs.Next)
			plan.deliveryID = deliveryID
			fault.At(fault.OfferDecided)
			if err == nil && len(events) == 0 { // an inline offer, which is on disk already
				return nil, waitForSessionWide, nil
			}
			return events, waitForAll, err
		})
		if err != nil {
			return nil, err
		}
		if retry == nil {
			return d.handOver(ctx, plan, req.peek)
		}
		select {
		case <-retry:
		case <-time.After(time.Until(until)):
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-d.ctx.Done():
			return nil, context.Cause(d.ctx)
		}
	}
}

// planBatch needs the inbox lock. It must be called before the offer is made.
func (d *dispatcher) planBatch(picked pick, req request) batchPlan {
	plan := batchPlan{pick: picked, epoch: d.index.Generation.Number, maxChars: req.maxChars, groups: d.index.groupReports(picked.members)}
	if o := picked.existing; o != nil {
		plan.deliveryID = o.ID
		plan.epoch = o.Epoch
		plan.maxChars = cmp.Or(req.maxChars, o.MaxChars)
		plan.redelivered = !o.unsent
	}
	if slices.ContainsFunc(picked.members, d.index.mayHaveBeenSeen) {
		plan.redelivered = true
	}
	return plan
}

// handOver builds the batch for an offer that is on disk.
func (d *dispatcher) handOver(ctx context.Context, plan batchPlan, peek bool) (*codec.Batch, error) {
	if len(plan.members) > 0 {
		fault.At(fault.OfferRecorded)
	}
	if !peek && slices.ContainsFunc(plan.members, func(p *pending) bool { return ids.IsJob(p.id) }) {
		d.cfg.Hooks.Delivering()
	}
	results, err := d.receiver.loadBodies(ctx, plan.members)
	if err != nil {
		return nil, err
	}
	results = notice.MergeEvents(results)
	for i := range results {
		results[i] = notice.InEpoch(results[i], plan.epoch).ForCaller()
	}
	batch := &codec.Batch{
		DeliveryID: plan.deliveryID, Owner: subjects.Name(d.cfg.Session), Epoch: plan.epoch,
		Redelivered: plan.redelivered, More: plan.more, Groups: plan.groups,
	}
	batch.SetItems(results)
	if !batch.Empty() {
		batch.Message = notice.Message(results, plan.maxChars, plan.groups...)
	}
	return batch, nil
}

// next implements Inbox.Next.
func (d *dispatcher) next(ctx context.Context, p codec.InboxParams) (*codec.Batch, error) {
	var idle *idleCall
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.waiters.removeIdle(idle)
	}()
	req := request{
		holder: p.Holder, via: codec.OpInbox.Name, retry: p.Retry, maxChars: p.MaxChars, maxItems: p.Limit,
		peek: p.Peek, groupsOnce: p.GroupsOnce, awaitEvents: true, wants: d.isUnreserved,
	}
	until := time.Now().Add(protocol.Millis(p.WaitMS))
	callEpoch := p.Epoch // if the caller names none, the one in which the call began
	return d.offer(ctx, req, until, func(req request) (pick, <-chan struct{}) {
		d.waiters.removeIdle(idle)
		callEpoch = cmp.Or(callEpoch, d.index.Generation.Number)
		if callEpoch != d.index.Generation.Number {
			return pick{}, nil
		}
		if !d.holders.follow(p.Holder, p.Following) {
			return pick{}, d.waiters.changed.wait()
		}
		// The caller has had this batch, and wants no other until it is acknowledged.
		if seen := d.index.findOffer(p.Seen); seen != nil && d.index.Generation.Admits(seen.Epoch) {
			return pick{}, d.waiters.changed.wait()
		}
		picked := d.index.pickBatch(req)
		// An inline offer is sized for the usual limits, so it suits no caller with its own.
		if len(picked.members) == 0 && p.WaitMS > 0 && !req.peek && req.maxChars == 0 && req.maxBytes == 0 && req.maxItems == 0 {
			idle = &idleCall{holder: p.Holder, following: p.Following}
			d.waiters.addIdle(idle)
		}
		return picked, d.waiters.changed.wait()
	})
}

// isUnreserved reports whether p may go to any caller. It needs the inbox lock.
func (d *dispatcher) isUnreserved(p *pending) bool {
	return d.isSentOrShared(p) || !d.waiters.isReserved(p) && !d.waiters.isGroupReserved(d.index.groupAbout(p))
}

// isSentOrShared reports whether p is in a batch that was sent, or that has other members.
// Only the whole batch can then go out, so a reservation has no effect.
func (d *dispatcher) isSentOrShared(p *pending) bool {
	o := d.index.offerOf[p.id]
	return o != nil && (!o.unsent || len(o.Jobs) > 1)
}

// selected implements Inbox.Select.
func (d *dispatcher) selected(ctx context.Context, s Selection) (*codec.Batch, error) {
	wants := func(p *pending) bool {
		if p.sender != nil && s.Jobs != nil {
			return s.Messages && s.Jobs[p.sender.From] && (d.isSentOrShared(p) || !d.waiters.isAwaitedReply(p.sender))
		}
		if p.sender != nil {
			return s.Messages && d.isUnreserved(p)
		}
		if p.origin != nil {
			return s.Messages && (s.Jobs == nil || s.Jobs[p.jobID()])
		}
		return (s.Jobs == nil || s.Jobs[p.id]) && (s.Reserved || d.isUnreserved(p))
	}
	worthWaiting := func() bool {
		for id := range s.Jobs {
			if !d.index.isConsumed(id) && !d.index.wasSent(id) {
				return true
			}
		}
		return s.Jobs == nil
	}
	req := request{holder: s.Holder, via: s.Via, awaitEvents: s.Messages && s.Jobs == nil, takesHeld: s.Jobs != nil, wants: wants}
	return d.offerInEpoch(ctx, req, s.Until, worthWaiting)
}

// offerInEpoch offers the next batch that req wants. It gives up when the epoch
// changes, or when worthWaiting, which runs under the inbox lock, returns false.
func (d *dispatcher) offerInEpoch(ctx context.Context, req request, until time.Time, worthWaiting func() bool) (*codec.Batch, error) {
	var callEpoch uint64
	return d.offer(ctx, req, until, func(req request) (pick, <-chan struct{}) {
		callEpoch = cmp.Or(callEpoch, d.index.Generation.Number)
		if callEpoch != d.index.Generation.Number {
			return pick{}, nil
		}
		if !worthWaiting() {
			return d.index.pickBatch(req), nil
		}
		return d.index.pickBatch(req), d.waiters.changed.wait()
	})
}

// ack consumes a batch, apart from the rejected items. First is false if it was already consumed, and late is true
// if it belongs to a conversation that has ended.
func (d *dispatcher) ack(ctx context.Context, deliveryID string, rejected ...string) (first, late bool, err error) {
	fault.At(fault.AckReceived)
	d.mu.Lock()
	hasJobResults := slices.ContainsFunc(codec.OrZero(d.index.findOffer(deliveryID)).Jobs, ids.IsJob)
	d.mu.Unlock()
	if hasJobResults {
		d.cfg.Hooks.Delivering()
	}
	err = d.writer.commit(ctx, func() ([]event, error) {
		if o := d.index.findOffer(deliveryID); o != nil {
			late = !d.index.Generation.Admits(o.Epoch)
			d.waiters.wakeBatchCalls()
		}
		events, err := d.index.ackEvents(deliveryID, rejected...)
		first = len(events) > 0
		return events, err
	})
	fault.At(fault.AckRecorded)
	return first, late, err
}
