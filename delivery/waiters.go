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
	idle    []*idleCall             // oldest first
}

// reservation keeps one job's result for the callers that wait for that job.
type reservation struct {
	callers     int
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
	return &waiters{jobs: map[string]*reservation{}, replies: map[string]int{}}
}

func (w *waiters) reserve(jobID, holder, via string) *reservation {
	r := w.jobs[jobID]
	if r == nil {
		r = &reservation{holder: holder, via: via}
		w.jobs[jobID] = r
	}
	r.callers++
	return r
}

// unreserve undoes one reserve, and reports whether it was the job's last.
func (w *waiters) unreserve(jobID string, r *reservation) (last bool) {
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

func (w *waiters) isReserved(p *pending) bool {
	return w.jobs[p.id] != nil || w.isAwaitedReply(p.sender)
}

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
