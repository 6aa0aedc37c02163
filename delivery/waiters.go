package delivery

import (
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// waiters tracks the calls that are blocked on the inbox, and what they have reserved.
//
// Its methods need the inbox lock.
type waiters struct {
	// changed wakes the calls that wait for a batch: Next, Select and Reply.
	changed broadcast
	jobs    map[string]*reservation // by job id
	replies map[string]int          // how many callers await replies, by message id
	groups  map[string]int          // how many callers await a group's results, by its id
	idle    []*idleCall             // oldest first
	// groupChanged is woken when any group becomes decided or done.
	groupChanged broadcast
}

// reservation keeps one job's result for the callers that wait for that job.
type reservation struct {
	callers     int
	selecting   int    // how many of them also take the job's messages
	holder, via string // of the first caller
	changed     broadcast
}

// idleCall is a Next call that has found nothing, and could take an inline offer.
type idleCall struct {
	holder    string
	following int64
	offered   bool // an inline offer has been made for it
}

func newWaiters() *waiters {
	return &waiters{jobs: map[string]*reservation{}, replies: map[string]int{}, groups: map[string]int{}}
}

func (w *waiters) reserve(jobID, holder, via string) *reservation {
	r := w.jobs[jobID]
	if r == nil {
		r = &reservation{holder: holder, via: via}
		w.jobs[jobID] = r
	}
	r.callers++
	if via == "" {
		r.selecting++
	}
	return r
}

// unreserve undoes one reserve, and reports whether it was the job's last.
func (w *waiters) unreserve(jobID, via string, r *reservation) (last bool) {
	if via == "" {
		r.selecting--
	}
	r.callers--
	if r.callers != 0 {
		return false
	}
	delete(w.jobs, jobID)
	return true
}

func (w *waiters) reserveReplies(messageID string) { w.replies[messageID]++ }

func (w *waiters) unreserveReplies(messageID string) {
	w.replies[messageID]--
	if w.replies[messageID] == 0 {
		delete(w.replies, messageID)
		w.wakeBatchCalls()
	}
}

// isAwaitedReply reports whether an item with this sender is a reserved reply.
func (w *waiters) isAwaitedReply(sender *codec.Sender) bool {
	return sender != nil && w.replies[codec.OrZero(sender.ReplyTo)] > 0
}

// isAwaitedMessage reports whether an item with this sender is a reserved reply, or is
// from a job whose messages are reserved.
func (w *waiters) isAwaitedMessage(sender *codec.Sender) bool {
	if sender == nil {
		return false
	}
	r := w.jobs[sender.From]
	return r != nil && r.selecting > 0 || w.isAwaitedReply(sender)
}

func (w *waiters) isReserved(p *pending) bool {
	return w.jobs[p.id] != nil || w.isAwaitedMessage(p.sender)
}

func (w *waiters) reserveGroup(groupID string) { w.groups[groupID]++ }

func (w *waiters) unreserveGroup(groupID string) {
	w.groups[groupID]--
	if w.groups[groupID] == 0 {
		delete(w.groups, groupID)
		w.wakeBatchCalls()
	}
}

// isGroupReserved reports whether a caller waits for g, which may be nil.
func (w *waiters) isGroupReserved(g *groupState) bool { return g != nil && w.groups[g.ID] > 0 }

func (w *waiters) addIdle(call *idleCall) { w.idle = append(w.idle, call) }

func (w *waiters) removeIdle(call *idleCall) {
	w.idle = slices.DeleteFunc(w.idle, func(other *idleCall) bool { return other == call })
}

func (w *waiters) wakeBatchCalls() { w.changed.wake() }

func (w *waiters) wakeJob(jobID string) {
	if r := w.jobs[jobID]; r != nil {
		r.changed.wake()
	}
}

func (w *waiters) wakeAll() {
	w.groupChanged.wake()
	w.wakeBatchCalls()
	for _, r := range w.jobs {
		r.changed.wake()
	}
}

// broadcast is a condition variable that can be used in a select. Its zero value is
// ready to use. Both methods need the lock that guards the condition.
type broadcast struct{ next chan struct{} }

// wait returns a channel that the next wake closes.
func (b *broadcast) wait() <-chan struct{} {
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

func (b *broadcast) wake() {
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
