package delivery

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
)

// A caller is usually waiting before its job ends. Its offer can then be stored
// inside the result's own parcel, which saves a synced write between the job's
// end and the caller. Whoever reads that parcel, now or after a crash, installs
// the same offer, so it is as durable and as frozen as one in the ledger.
//
// This is safe without compare-and-set because it is done only the first time
// that a result is published: no other sidecar can have offered it. Consuming
// it still goes through the ledger.

// asker is an inbox call that is waiting with nothing to take.
type asker struct {
	holder    string
	following int64
	promised  bool
}

const (
	// quickJob may have ended before the caller that started it could ask for it.
	quickJob = 10 * time.Millisecond
	// askingTime is how long that caller is given. An offer of its own would cost
	// it another sync.
	askingTime = time.Millisecond
)

// awaitCallers holds p back for a moment, while it has a quick job's result that
// nobody has asked for.
func (in *Inbox) awaitCallers(p *parcel) {
	unasked := func() bool {
		in.mu.Lock()
		defer in.mu.Unlock()
		return len(in.askers) == 0 && slices.ContainsFunc(p.Results, func(r codec.Result) bool {
			return in.waits[r.JobID] == nil && protocol.Millis(r.DurationMS) < quickJob && ids.IsJob(r.JobID)
		})
	}
	if !unasked() {
		return
	}
	for late := time.After(askingTime); unasked(); {
		select {
		case <-in.asked:
		case <-late:
			return
		}
	}
}

// promise returns offers of p's results to the callers that are waiting for them.
func (in *Inbox) promise(p *parcel) (offers []event) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.book.Generation.Closed || p.Epoch != in.book.Generation.Number || len(in.book.Offers) >= maxOffers/2 {
		return nil
	}
	offer := func(holder, via string, jobs ...string) {
		offers = append(offers, event{Kind: offered, At: now(), Delivery: in.deliveries.Next(), Epoch: p.Epoch, Holder: holder, Via: via, Jobs: jobs})
	}
	var rest []string
	for _, r := range p.Results {
		if w := in.waits[r.JobID]; w != nil && w.via != "" {
			offer(w.holder, w.via, r.JobID)
		} else if w == nil && !in.isAwaited(r.Sender) {
			rest = append(rest, r.JobID)
		}
	}
	at := slices.IndexFunc(in.askers, func(a *asker) bool { return !a.promised && in.leads(a.holder, a.following) })
	if at >= 0 && len(rest) > 0 && fitsOneBatch(p.Results) {
		in.askers[at].promised = true
		offer(in.askers[at].holder, "inbox", rest...)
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

// install adds an offer from a parcel, for those of its jobs about which the
// ledger has nothing to say. A fresh one has not yet reached any caller.
func (b *book) install(e event, fresh bool) {
	e.Kind, e.Jobs = offered, slices.DeleteFunc(slices.Clone(e.Jobs), func(id string) bool {
		_, transferred := b.Transfers[id]
		return b.pending[id] == nil || b.consumed(id) || b.offerOf[id] != nil || transferred
	})
	if len(e.Jobs) > 0 && b.offer(e.Delivery) == nil && !b.Consumed.has(e.Delivery) {
		b.apply(e)
		o := b.offer(e.Delivery)
		o.Unlogged = e.Via
		o.fresh = fresh
	}
}

// logging returns the event that puts an installed offer into the ledger. It
// goes before any other event about that offer, so that the ledger makes sense
// by itself, and `why` outlives the parcel.
func (b *book) logging(o *offer) []event {
	if o.Unlogged == "" {
		return nil
	}
	e := event{Kind: offered, At: o.At, Delivery: o.ID, Epoch: o.Epoch, Holder: o.Holder, Via: o.Unlogged, Jobs: slices.Clone(o.Jobs)}
	for _, id := range o.Jobs {
		e.Published = append(e.Published, min(o.At, cmp.Or(codec.OrZero(b.pending[id]).publishedAt, o.At)))
	}
	return []event{e}
}

// logAll returns the events that put every installed offer into the ledger.
func (b *book) logAll() (events []event) {
	for _, o := range b.Offers {
		events = append(events, b.logging(o)...)
	}
	return events
}
