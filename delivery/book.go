package delivery

import (
	"cmp"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/screen"
)

const (
	// maxOffers bounds the batches awaiting acknowledgement, and so the checkpoint.
	maxOffers = 2048
	// maxCached bounds the results held in memory. The rest are read back when offered.
	maxCached = 8 << 20
	maxDetail = 200
)

// pending is a result in the stream that is neither consumed nor a dead letter.
// It does not change once made.
type pending struct {
	id, runner, subject                string
	epoch, seq                         uint64
	finishedAt, publishedAt, expiresAt int64
	lost, stray                        bool
	sender                             *codec.Sender // of a message
	cost                               notice.Cost
	body                               *codec.Result // nil if not cached
}

// book is a session's state together with what it knows of the streams. It
// decides what to offer, and does no I/O.
type book struct {
	*state
	pending map[string]*pending
	// order is by time of ending. It may hold entries that have left pending.
	order   []*pending
	cached  int
	held    int // bytes of what is pending, and of letters
	letters map[string]letter
	// parcels holds every message that was received and has not been discarded, by subject.
	parcels map[string]received
	// rejected are dead letters that their writer had no right to.
	rejected []bus.Ref
}

type received struct {
	at bus.Ref
	// keepUntil is set for one that is not delivered now, and may be later.
	keepUntil int64
	doubted   bool // it has yet to be judged; see doubt.go
}

// letter is a dead letter in the stream.
type letter struct {
	id        string
	epoch     uint64
	bytes     int
	expiresAt int64
	copies    []bus.Ref // the first is the one that counts
	revived   bool      // its result has been published again
}

func newBook(s *state) *book {
	return &book{state: s, pending: map[string]*pending{}, letters: map[string]letter{}, parcels: map[string]received{}}
}

// receive notes a copy of a result, unless its job is consumed.
func (b *book) receive(p pending) {
	if b.consumed(p.id) {
		return
	}
	// The latest copy is the one that the stream keeps longest.
	if known := b.pending[p.id]; known != nil {
		// After a power cut a runner may call a job lost whose result it had published.
		if !known.stray && (p.stray || known.seq >= p.seq || p.lost && !known.lost) {
			return
		}
		p.epoch = max(p.epoch, known.epoch)
		b.drop(known)
	}
	if b.cached+p.cost.Bytes > maxCached {
		p.body = nil
	} else if p.body != nil {
		b.cached += p.cost.Bytes
	}
	b.pending[p.id] = &p
	b.held += p.cost.Bytes
	at, _ := slices.BinarySearchFunc(b.order, p.finishedAt, func(other *pending, finishedAt int64) int {
		return cmp.Or(cmp.Compare(other.finishedAt, finishedAt), -1)
	})
	b.order = slices.Insert(b.order, at, &p)
}

// drop forgets p, unless a later copy has replaced it.
func (b *book) drop(p *pending) {
	if p == nil || b.pending[p.id] != p {
		return
	}
	b.held -= p.cost.Bytes
	delete(b.pending, p.id)
	if p.body != nil {
		b.cached -= p.cost.Bytes
	}
	for len(b.order) > 0 && b.gone(b.order[0]) {
		b.order[0] = nil
		b.order = b.order[1:]
	}
	if len(b.order) > 2*len(b.pending)+codec.MaxBatchResults {
		b.order = slices.DeleteFunc(b.order, b.gone)
	}
}

func (b *book) gone(p *pending) bool { return b.pending[p.id] != p }

// owed reports whether p is still to be delivered to the current conversation.
func (b *book) owed(p *pending, now int64) bool {
	return !b.gone(p) && now < p.expiresAt && !b.consumed(p.id) && b.admits(p.id, p.epoch)
}

func (b *book) countOwed(now int64) (all, messages int) {
	for _, p := range b.pending {
		if !b.owed(p, now) {
			continue
		}
		all++
		if p.sender != nil {
			messages++
		}
	}
	return all, messages
}

// claim is one caller's request for results.
type claim struct {
	holder   string
	via      string // the command, for the history
	retry    string
	maxChars int
	maxBytes int    // of a batch of several; 0 for the usual limit
	since    uint64 // the state's turn when the caller came
	now      int64
	present  func(holder string) bool
	// wants says what the caller may be given. What another waits for is not.
	wants func(*pending) bool
	alone bool // one item at most
}

// pick is what a claim can be given.
type pick struct {
	members []*pending
	again   *offer // set if they have been offered before
	more    bool
}

// next picks the oldest batch that nobody holds, or else the oldest results
// that are in none.
func (b *book) next(c claim) (chosen pick) {
	for _, o := range b.Offers {
		if members := b.members(o, c.now); len(members) > 0 && b.free(o, members, c) {
			if chosen.again != nil {
				chosen.more = true
				return chosen
			}
			chosen = pick{members: members, again: o}
		}
	}
	cost := notice.Envelope
	for _, p := range b.order {
		if !b.owed(p, c.now) || b.offerOf[p.id] != nil || !c.wants(p) {
			continue
		}
		cost = cost.Plus(p.cost)
		full := c.alone || len(chosen.members) == codec.MaxBatchResults || !cost.Fits(c.maxChars) || c.maxBytes > 0 && cost.Bytes > c.maxBytes
		chosen.more = chosen.again != nil || full && len(chosen.members) > 0
		if chosen.more {
			break
		}
		chosen.members = append(chosen.members, p)
	}
	return chosen
}

func (b *book) free(o *offer, members []*pending, c claim) bool {
	switch {
	case c.alone && len(members) > 1, slices.ContainsFunc(members, func(p *pending) bool { return !c.wants(p) }):
		return false // a batch goes out whole or not at all
	case o.fresh: // nobody has seen it, so any caller will do
		return true
	case o.Holder == "":
		// Callers that were waiting side by side must not all be given it.
		return o.turn <= c.since
	}
	return o.Holder == c.holder || !c.present(o.Holder)
}

// members returns the results of o, or nothing if it cannot go out now.
func (b *book) members(o *offer, now int64) (members []*pending) {
	for _, id := range o.Jobs {
		p := b.pending[id]
		_, buried := b.letters[id]
		switch {
		case p != nil && b.owed(p, now):
			members = append(members, p)
		case buried, p != nil && now < p.expiresAt:
			return nil // fenced out, or on its way back
		}
	}
	return members
}

// one picks a single job's result. With nothing to pick, it reports whether
// the result is still to come.
func (b *book) one(jobID string, tagged uint64, c claim) (chosen pick, coming bool) {
	p := b.pending[jobID]
	o := b.offerOf[jobID]
	if p != nil {
		tagged = max(tagged, p.epoch)
	}
	switch {
	case b.consumed(jobID) || !b.admits(jobID, tagged):
		return pick{}, false
	case o != nil && (len(o.Jobs) > 1 || !o.fresh && (c.holder == "" || o.Holder != c.holder)):
		return pick{}, false
	case p == nil:
		return pick{}, true
	case !b.owed(p, c.now):
		return pick{}, false
	}
	return pick{members: []*pending{p}, again: o}, false
}

// offering returns the id under which chosen goes to c, and the events for that.
func (b *book) offering(chosen pick, c claim, newID func() string) (string, []event, error) {
	if o := chosen.again; o != nil && o.fresh && o.Holder == c.holder {
		o.fresh = false
		o.turn = b.tick()
		return o.ID, nil, nil
	} else if o != nil {
		return o.ID, append(b.logging(o), event{Kind: reoffered, Delivery: o.ID, Holder: c.holder, Via: c.via, Detail: screen.Head(c.retry, maxDetail)}), nil
	}
	open := 0
	for _, o := range b.Offers {
		if b.Generation.Admits(o.Epoch) {
			open++
		}
	}
	if open >= maxOffers {
		return "", nil, codec.ResourceExhausted.Errorf("%d batches await acknowledgement, which is the limit; take them with `jobcar inbox`", open)
	}
	e := about(offered, chosen.members)
	e.Delivery = newID()
	e.Holder = c.holder
	e.MaxChars = c.maxChars
	e.Epoch = b.Generation.Number
	e.Via = c.via
	return e.Delivery, []event{e}, nil
}

func about(kind eventKind, results []*pending) event {
	e := event{Kind: kind}
	for _, p := range results {
		e.Jobs, e.Published = append(e.Jobs, p.id), append(e.Published, p.publishedAt)
	}
	return e
}

// acking returns the event that consumes a batch, or none if it already is.
func (b *book) acking(deliveryID string) ([]event, error) {
	if o := b.offer(deliveryID); o != nil {
		return append(b.logging(o), event{Kind: acked, Delivery: o.ID, Jobs: slices.Clone(o.Jobs)}), nil
	}
	if ids.IsItem(deliveryID) || !b.Consumed.has(deliveryID) {
		return nil, codec.NotFound.Errorf("this session has no open batch %.64q; `jobcar inbox --manual_ack` gives its delivery_id", deliveryID)
	}
	return nil, nil
}
