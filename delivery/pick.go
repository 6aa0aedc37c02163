package delivery

import (
	"iter"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/screen"
)

const (
	// maxOffers bounds the batches that await acknowledgement, and so the size of a checkpoint.
	maxOffers = 2048
	// maxDetail bounds the text that a caller can have written to the ledger.
	maxDetail = 200
)

// request is one caller's request for results.
type request struct {
	holder   string
	via      string // the caller's command, for the history
	retry    string // why its last attempt failed, for the history
	maxChars int    // of the batch's text; 0 for no limit
	maxBytes int    // of a batch of several items; 0 for the usual limit
	maxItems int    // of a new batch; 0 for the usual limit
	single   bool   // it takes one item at most
	peek     bool   // it only looks, so no offer is recorded
	// awaitEvents holds a result back while an event of its job is in another batch.
	awaitEvents bool
	// takesHeld is for a caller that names its jobs, and so need not wait for their groups.
	takesHeld bool
	// groupsOnce leaves out the groups that have been announced.
	groupsOnce bool
	// group is the id of the one group whose results it takes, if it is set.
	group string
	// wants reports whether the caller may be given p.
	wants func(p *pending) bool

	// The dispatcher sets the rest.
	since     uint64 // the state's clock when the request came
	now       int64
	isPresent func(holder string) bool
}

// hasRoom reports whether one more result fits a batch of count results. Cost includes it.
func (r request) hasRoom(count int, cost notice.Cost) bool {
	switch {
	case count == 0: // the first is shortened to fit
		return true
	case r.single, count >= codec.MaxBatchResults, r.maxItems > 0 && count >= r.maxItems:
		return false
	}
	return cost.Fits(r.maxChars) && (r.maxBytes <= 0 || cost.Bytes <= r.maxBytes)
}

// pick is the results that a request can be given.
type pick struct {
	members  []*pending
	existing *offer // their offer, if they already have one
	more     bool   // further results are ready
}

// pickBatch picks the oldest existing offer that the caller may have. If there is
// none, it picks the oldest results that are in no offer.
func (x *index) pickBatch(req request) (picked pick) {
	heldBack := false
	for _, o := range x.Offers {
		members := x.members(o, req.now)
		isFree := func(p *pending) bool { return !x.isHeld(p, req) }
		if !slices.ContainsFunc(members, isFree) || !o.isAvailable(members, req) {
			continue
		}
		if req.awaitEvents && x.wouldOvertakeEvents(o, req.now) {
			heldBack = true
			continue
		}
		if picked.existing != nil {
			picked.more = true
			return picked
		}
		picked = pick{members: members, existing: o}
	}
	cost := notice.Envelope
	for unit := range x.offerable(req) {
		cost = cost.Plus(costOfUnit(unit)).Plus(x.costOfGroupLine(unit[0], picked.members))
		if picked.existing != nil || !req.hasRoom(len(picked.members), cost) {
			picked.more = true
			break
		}
		picked.members = append(picked.members, unit...)
	}
	picked.more = picked.more || heldBack && len(picked.members) > 0
	return picked
}

// offerable yields what can go into a new batch for req, oldest first, and a job's events
// before its result. What is yielded together must stay together.
func (x *index) offerable(req request) iter.Seq[[]*pending] {
	return func(yield func([]*pending) bool) {
		eventsDone := map[string]bool{} // by job id
		for i := 0; i < len(x.order); i++ {
			p := x.order[i]
			if x.skipsGroup(p, req) {
				i = x.positionAfterGroup(p) - 1
				continue
			}
			if !x.isOfferable(p, req) {
				continue
			}
			var units [][]*pending
			if jobID := p.jobID(); len(x.jobEvents[jobID]) > 0 && !eventsDone[jobID] {
				eventsDone[jobID] = true
				units = x.eventUnits(jobID, req)
			}
			heldBack := req.awaitEvents && x.hasOfferedEvent(p.id, req.now)
			if p.origin == nil && !heldBack {
				units = append(units, []*pending{p})
			}
			for _, unit := range units {
				if !yield(unit) {
					return
				}
			}
		}
	}
}

func (x *index) isOfferable(p *pending, req request) bool {
	return x.isDeliverable(p, req.now) && x.offerOf[p.id] == nil && req.wants(p) && !x.resultIsTaken(p, req)
}

// isAvailable reports whether the offer, which has the given members, may go to req.
func (o *offer) isAvailable(members []*pending, req request) bool {
	unwanted := func(p *pending) bool { return !req.wants(p) }
	switch {
	case req.single && len(members) > 1, slices.ContainsFunc(members, unwanted):
		return false // a batch goes out whole or not at all
	case o.unsent: // nobody has seen it, so any caller may have it
		return true
	case o.Holder == "":
		// It has no holder to protect it. Still, when several callers are waiting,
		// only the first should get it: it is for those that came after it was sent.
		return o.sentAt <= req.since
	}
	return o.Holder == req.holder || !req.isPresent(o.Holder)
}

// members returns the unexpired results of an offer, or nil if it cannot go out now.
func (x *index) members(o *offer, now int64) (members []*pending) {
	for _, id := range o.Jobs {
		p := x.pending[id]
		_, dead := x.deadLetters[id]
		switch {
		case p != nil && x.isDeliverable(p, now):
			members = append(members, p)
		case dead, p != nil && now < p.expiresAt:
			return nil // it belongs to another conversation, or has yet to be requeued
		}
	}
	return members
}

// pickJob picks the result of one job, which was tagged with the given epoch. If
// it picks nothing, coming says whether the result may still arrive.
func (x *index) pickJob(jobID string, tagged uint64, req request) (picked pick, coming bool) {
	p := x.pending[jobID]
	if p != nil {
		tagged = max(tagged, p.epoch)
	}
	o := x.offerOf[jobID]
	switch {
	case x.isConsumed(jobID) || !x.admits(jobID, tagged):
		return pick{}, false
	case o != nil && len(o.Jobs) > 1: // it can only go out with the rest of its batch
		return pick{}, false
	case o != nil && !o.unsent && (req.holder == "" || o.Holder != req.holder): // another caller has it
		return pick{}, false
	case p == nil:
		return pick{}, true
	case !x.isDeliverable(p, req.now):
		return pick{}, false
	}
	return pick{members: []*pending{p}, existing: o}, false
}

// makeOffer returns the delivery id under which picked goes to req, and the events
// that record it. There are none if an inline offer was made for this very holder.
func (x *index) makeOffer(picked pick, req request, newID func() string) (deliveryID string, events []event, err error) {
	if o := picked.existing; o != nil {
		if o.unsent && o.Holder == req.holder {
			x.clock++
			o.sentAt = x.clock
			o.unsent = false
			return o.ID, nil, nil
		}
		again := event{Kind: eventReoffered, Delivery: o.ID, Holder: req.holder, Via: req.via, Detail: screen.Head(req.retry, maxDetail)}
		return o.ID, append(x.logInlineOffer(o), again), nil
	}
	open := 0
	for _, o := range x.Offers {
		if x.Generation.Admits(o.Epoch) {
			open++
		}
	}
	if open >= maxOffers {
		return "", nil, codec.ResourceExhausted.Errorf("%d batches await acknowledgement, which is the limit; take them with `jobcar inbox`", open)
	}
	e := eventAbout(eventOffered, picked.members)
	e.Delivery = newID()
	e.Holder = req.holder
	e.MaxChars = req.maxChars
	e.Epoch = x.Generation.Number
	e.Via = req.via
	return e.Delivery, append(x.announceEvents(picked.members, req), e), nil
}

// ackEvents returns the events that consume a batch, apart from the rejected items. There
// are none if it is already consumed.
func (x *index) ackEvents(deliveryID string, rejected ...string) ([]event, error) {
	if o := x.findOffer(deliveryID); o != nil {
		return x.closeOffer(o, rejected)
	}
	// Consumed also holds the ids of jobs, which must not pass for delivery ids.
	if ids.IsItem(deliveryID) || !x.Consumed.has(deliveryID) {
		return nil, codec.NotFound.Errorf("this session has no open batch %.64q; `jobcar inbox --manual_ack` gives its delivery_id", deliveryID)
	}
	for _, id := range rejected {
		if x.Consumed.has(id) {
			return nil, codec.InvalidArgument.Errorf("reject: %.64q has been consumed; `jobcar result` still shows it", id)
		}
	}
	return nil, nil
}

func (x *index) closeOffer(o *offer, rejected []string) ([]event, error) {
	for _, id := range rejected {
		switch {
		case ids.IsEvent(id):
			return nil, codec.InvalidArgument.Errorf("reject: %s is an event, which cannot be a dead letter", id)
		case !slices.Contains(o.Jobs, id) && !x.Transfers[id].Rejected:
			return nil, codec.InvalidArgument.Errorf("reject: %.64q is not in the batch %s; nothing was consumed", id, o.ID)
		}
	}
	events := x.logInlineOffer(o)
	if len(rejected) > 0 {
		events = append(events, event{Kind: eventRejected, Jobs: slices.Compact(slices.Sorted(slices.Values(rejected)))})
	}
	consumed := slices.DeleteFunc(slices.Clone(o.Jobs), func(id string) bool { return slices.Contains(rejected, id) })
	return append(events, event{Kind: eventAcked, Delivery: o.ID, Jobs: consumed, Ends: x.endsOf(consumed)}), nil
}
