package delivery

import "slices"

// strandedOffers looks for unacknowledged batches of a group that went to other callers, which
// may have died. NATS does not tell of that, so a hub that is started again can ask before
// its predecessor's last batch is free. It must not conclude that it has had every result.
//
// leased says that one is kept for a holder on the bus, until that acknowledges it or its lease
// runs out. unheld says that one without a holder has gone out since the given time on the
// state's clock, and so is free for the caller's next request. It needs the inbox lock.
func (d *dispatcher) strandedOffers(req request, since uint64) (leased, unheld bool) {
	unwanted := func(p *pending) bool { return !req.wants(p) }
	now := nowMS()
	for _, o := range d.index.Offers {
		members := d.index.members(o, now)
		if o.unsent || len(members) == 0 || slices.ContainsFunc(members, unwanted) {
			continue
		}
		leased = leased || o.Holder != req.holder && d.holders.isLeased(o.Holder)
		unheld = unheld || o.Holder == "" && o.sentAt > since
	}
	return leased, unheld
}
