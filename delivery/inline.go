package delivery

import (
	"cmp"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
)

// Inline offers
//
// A caller is usually waiting before its job ends. If the job's runner is also its
// owner's sidecar, the offer to that caller is stored inside the result's own
// message, and not in the ledger. That saves one synced write between the end of
// the job and the reply. Whoever reads the message, now or after a crash, installs
// the same offer, so it is as durable as one in the ledger.
//
// It needs no compare-and-set, because it is done only the first time that a result
// is published, when no other sidecar can have offered it. The acknowledgement
// still goes through the ledger.

// inlineOffers returns offers of m's results to the callers that are waiting for
// them. The outbox stores them in m.
func (d *dispatcher) inlineOffers(m *resultMessage) (offers []event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.index.Generation.Closed || m.Epoch != d.index.Generation.Number || len(d.index.Offers) >= maxOffers/2 {
		return nil
	}
	add := func(holder, via string, jobs ...string) {
		offers = append(offers, event{Kind: eventOffered, At: nowMS(), Delivery: d.deliveryIDs.Next(), Epoch: m.Epoch, Holder: holder, Via: via, Jobs: jobs})
	}
	var unreserved []string
	for _, r := range m.Results {
		reserved := d.waiters.jobs[r.JobID]
		switch {
		case r.Event != nil: // it may have to be merged or dropped first
		case reserved != nil && reserved.via != "":
			add(reserved.holder, reserved.via, r.JobID)
		case d.index.groupOf(r.JobID) != nil: // it is held
		case r.Sender != nil && d.waiters.isGroupReserved(d.index.groupOf(r.Sender.From)):
		case reserved == nil && !d.waiters.isAwaitedMessage(r.Sender) && len(d.index.jobEvents[r.JobID]) == 0:
			unreserved = append(unreserved, r.JobID)
		}
	}
	i := slices.IndexFunc(d.waiters.idle, func(call *idleCall) bool {
		return !call.offered && d.holders.follow(call.holder, call.following)
	})
	if i >= 0 && len(unreserved) > 0 && fitsOneBatch(m.Results) {
		call := d.waiters.idle[i]
		call.offered = true
		add(call.holder, codec.OpInbox.Name, unreserved...)
	}
	return offers
}

func fitsOneBatch(results []codec.Result) bool {
	cost := notice.Envelope
	for _, r := range results {
		cost = cost.Plus(notice.CostOf(r))
	}
	return cost.Fits(0)
}

// installInlineOffer adds an offer from a result message. The ledger takes
// precedence, so jobs that it mentions are left out. Unsent says that no caller can
// have been handed the offer yet.
func (x *index) installInlineOffer(e event, unsent bool) {
	e.Kind = eventOffered
	e.Jobs = slices.DeleteFunc(slices.Clone(e.Jobs), func(id string) bool {
		_, transferred := x.Transfers[id]
		return x.pending[id] == nil || x.isConsumed(id) || x.offerOf[id] != nil || transferred
	})
	if len(e.Jobs) == 0 || x.findOffer(e.Delivery) != nil || x.Consumed.has(e.Delivery) {
		return
	}
	x.apply(e)
	o := x.findOffer(e.Delivery)
	o.UnloggedVia = e.Via
	o.unsent = unsent
}

// logInlineOffer returns the event that copies an inline offer into the ledger, or
// none if the ledger has it. That event must precede any other about the offer, so
// that the ledger and `jobcar why` are complete after the message is removed.
func (x *index) logInlineOffer(o *offer) []event {
	if o.UnloggedVia == "" {
		return nil
	}
	e := event{Kind: eventOffered, At: o.At, Delivery: o.ID, Epoch: o.Epoch, Holder: o.Holder, Via: o.UnloggedVia, Jobs: slices.Clone(o.Jobs)}
	for _, id := range o.Jobs {
		// The offer was made just before the result was published, but the history
		// should show them in the usual order.
		published := cmp.Or(codec.OrZero(x.pending[id]).publishedAt, o.At)
		e.Published = append(e.Published, min(o.At, published))
	}
	return []event{e}
}

// logInlineOffers is logInlineOffer for every offer.
func (x *index) logInlineOffers() (events []event) {
	for _, o := range x.Offers {
		events = append(events, x.logInlineOffer(o)...)
	}
	return events
}
