package delivery

import (
	"maps"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
)

// maxCachedBytes bounds the results kept in memory. The rest are read back from
// the stream when they are offered.
const maxCachedBytes = 8 << 20

// index is a session's ledger state, together with what is known to be in its
// result and dead letter streams. It decides what to offer (pick.go, inline.go)
// and what to move or remove (plan.go). It does no I/O and no locking.
type index struct {
	*state
	pending map[string]*pending // by job id
	// order has the pending results by their sortKey. Removal from it
	// is lazy, so readers must skip the entries for which isDropped is true.
	order       []*pending
	deadLetters map[string]deadLetter // by job id
	// jobEvents has the pending results that are events, by their job, oldest first.
	jobEvents map[string][]*pending
	// pendingByGroup counts the pending results by their key's group, if they have one.
	pendingByGroup map[string]int
	// promptsSeen is how far each job's output has been answered or shown. See WithdrawPrompts.
	promptsSeen map[string]int64
	// latestAttempt is the attempt whose output that is, for the jobs that have been run again.
	latestAttempt map[string]int
	// messages has every result message that was received and not yet removed, by subject.
	messages map[string]messageEntry
	// forged are dead letters whose writer did not have the job. They are to be erased.
	forged []bus.Ref
	// keepsBody is Config.KeepsBody.
	keepsBody func(jobID string) bool

	cachedBytes  int // of the pending results whose body is in memory
	backlogBytes int // of all pending results and dead letters
}

// pending is a result in the stream that is neither consumed nor a dead letter.
// It is immutable, so it can be read without the inbox lock.
type pending struct {
	id     string
	runner string
	epoch  uint64
	// subject and seq locate the message that holds it.
	subject string
	seq     uint64

	finishedAt, publishedAt, expiresAt int64

	key         sortKey // set by index.add
	status      codec.Status
	attempt     int // of its job, if that has max_attempts
	end         jobEnd
	label       string             // see labelOf
	lost        bool               // its cause is codec.Lost
	unsolicited bool               // see the verdict of that name
	sender      *codec.Sender      // set for a message from another session
	origin      *codec.EventOrigin // set for a job's event
	textChars   int                // the length of an event's text
	cost        notice.Cost
	body        *codec.Result // nil if it is not cached
}

// messageEntry is a message of the result stream that the inbox has seen.
type messageEntry struct {
	ref bus.Ref
	// keepUntil keeps it from being removed, although nothing in it is pending. It
	// is set for a message that is unreadable or undecided.
	keepUntil int64
	// undecided has the ids of its results, if they could not be checked yet. See missTracker and Config.Superseded.
	undecided []string
	// withBodies are its jobs that have left more than their results' text. The message holds those
	// parts or lists them, so it stays for as long as the job does: a new home could not read them otherwise.
	withBodies []string
}

// deadLetter is a job that has at least one message in the dead letter stream.
type deadLetter struct {
	id        string
	epoch     uint64
	bytes     int
	expiresAt int64
	copies    []bus.Ref // the first is the one that is read
	requeued  bool      // its result has been published again
}

func newIndex(s *state) *index {
	return &index{
		state: s, pending: map[string]*pending{}, deadLetters: map[string]deadLetter{}, messages: map[string]messageEntry{},
		jobEvents: map[string][]*pending{}, promptsSeen: map[string]int64{}, latestAttempt: map[string]int{}, pendingByGroup: map[string]int{},
	}
}

// add makes a copy of a result pending, unless it is consumed or a better copy is known.
func (x *index) add(p pending) {
	if x.isConsumed(p.id) {
		return
	}
	if known := x.pending[p.id]; known != nil {
		if !p.replaces(known) {
			return
		}
		p.epoch = max(p.epoch, known.epoch)
		x.drop(known)
	}
	if x.cachedBytes+p.bodyBytes() > maxCachedBytes {
		p.body = nil
	} else if p.body != nil {
		x.cachedBytes += p.bodyBytes()
	}
	p.key = x.sortKeyOf(&p)
	x.pending[p.id] = &p
	if p.key.group != "" {
		x.pendingByGroup[p.key.group]++
	}
	if p.origin != nil {
		x.addJobEvent(&p)
	}
	x.backlogBytes += p.cost.Bytes
	// Results that ended at the same time stay in the order of their arrival.
	x.order = slices.Insert(x.order, x.positionAfter(p.key), &p)
}

// replaces reports whether p is a better copy of a result than known.
func (p *pending) replaces(known *pending) bool {
	switch {
	case known.unsolicited:
		return true
	case p.unsolicited:
		return false
	case p.lost && !known.lost:
		// After a power cut, a runner may report a job as lost although it had
		// published the real result.
		return false
	}
	return p.seq > known.seq // the later copy stays in the stream longer
}

// drop removes p, unless it is nil or another copy has replaced it.
func (x *index) drop(p *pending) {
	if p == nil || x.isDropped(p) {
		return
	}
	delete(x.pending, p.id)
	delete(x.promptsSeen, p.id)
	delete(x.latestAttempt, p.id)
	if x.pendingByGroup[p.key.group] > 1 {
		x.pendingByGroup[p.key.group]--
	} else {
		delete(x.pendingByGroup, p.key.group)
	}
	if p.origin != nil {
		x.dropJobEvent(p)
	}
	x.backlogBytes -= p.cost.Bytes
	if p.body != nil {
		x.cachedBytes -= p.bodyBytes()
	}
	for len(x.order) > 0 && x.isDropped(x.order[0]) {
		x.order[0] = nil // so that its body can be collected
		x.order = x.order[1:]
	}
	if len(x.order) > 2*len(x.pending)+codec.MaxBatchResults {
		x.order = slices.DeleteFunc(x.order, x.isDropped)
	}
}

func (x *index) isDropped(p *pending) bool { return x.pending[p.id] != p }

// isDeliverable reports whether p is still to be delivered to the current conversation.
func (x *index) isDeliverable(p *pending, now int64) bool {
	return !x.isDropped(p) && now < p.expiresAt && !x.isConsumed(p.id) && !x.isConsumed(p.jobID()) && x.admits(p.jobID(), p.epoch)
}

func (x *index) countDeliverable(now int64) (all, messages int) {
	for _, p := range x.pending {
		if !x.isDeliverable(p, now) {
			continue
		}
		all++
		if p.sender != nil {
			messages++
		}
	}
	return all, messages
}

// addDeadLetter adds one copy of a dead letter. The copy with the latest epoch goes first.
func (x *index) addDeadLetter(l deadLetter) {
	known, found := x.deadLetters[l.id]
	switch {
	case slices.ContainsFunc(known.copies, func(ref bus.Ref) bool { return ref.Subject == l.copies[0].Subject }):
		return
	case found && l.epoch < known.epoch:
		known.copies = slices.Concat(known.copies, l.copies)
		l = known
	default:
		l.copies = slices.Concat(l.copies, known.copies)
	}
	x.deadLetters[l.id] = l
	x.backlogBytes += l.bytes - known.bytes
}

// dropDeadLetter removes the copies that l lists. Any that arrived since l was read
// stay, for the reconciler's next pass.
func (x *index) dropDeadLetter(l deadLetter) {
	known := x.deadLetters[l.id]
	known.copies = slices.DeleteFunc(slices.Clone(known.copies), func(ref bus.Ref) bool { return slices.Contains(l.copies, ref) })
	if len(known.copies) > 0 {
		x.deadLetters[l.id] = known
		return
	}
	delete(x.deadLetters, l.id)
	x.backlogBytes -= known.bytes
}

func (x *index) markRequeued(jobID string) {
	if l, found := x.deadLetters[jobID]; found {
		l.requeued = true
		x.deadLetters[jobID] = l
	}
}

// markLost handles messages that a damaged stream has lost, given their subjects.
// It drops dead letters. A result stays pending, so that its batch stays whole, but
// any other copy will now replace it.
func (x *index) markLost(lost map[string]bool) {
	for _, l := range x.deadLetters {
		if lost[l.copies[0].Subject] {
			x.dropDeadLetter(deadLetter{id: l.id, copies: l.copies[:1]})
		}
	}
	for _, p := range slices.Collect(maps.Values(x.pending)) {
		if lost[p.subject] {
			replaceable := *p
			replaceable.seq = 0
			x.drop(p)
			x.add(replaceable)
		}
	}
}

// accountsFor reports whether a result is consumed, or has a copy in the streams
// on a subject that is not lost.
func (x *index) accountsFor(jobID string, lost map[string]bool) bool {
	_, dead := x.deadLetters[jobID]
	p := x.pending[jobID]
	return dead || (p != nil && !lost[p.subject]) || x.Consumed.has(jobID)
}

// bodyBytes returns about how much memory the result takes while it is cached.
func (p *pending) bodyBytes() int {
	if p.body == nil || p.body.Stored == nil {
		return p.cost.Bytes
	}
	return p.cost.Bytes + len(p.body.Stored.Inline)
}
