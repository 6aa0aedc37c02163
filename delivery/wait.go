package delivery

import (
	"cmp"
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// unreserved reports whether p is for whoever asks. A reservation is of no use
// once its result is in a batch that has gone out: only the batch can go again.
func (in *Inbox) unreserved(p *pending) bool {
	if o := in.book.offerOf[p.id]; o != nil && (!o.fresh || len(o.Jobs) > 1) {
		return true
	}
	return in.waits[p.id] == nil && !in.isAwaited(p.sender)
}

// Wait is one caller's wait for a job's result. While it lasts, Next leaves that
// result alone.
type Wait struct {
	in    *Inbox
	jobID string
	claim claim
	wait  *wait
}

type wait struct {
	callers     int
	holder, via string // of the first
	changed     chan struct{}
}

func (w *wait) wake() {
	close(w.changed)
	w.changed = make(chan struct{})
}

// Reserve begins a wait, which must be closed. Via names the command that will
// Take the result; it is empty if that is left to Select.
func (in *Inbox) Reserve(jobID, holder, via string) *Wait {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.waits[jobID] == nil {
		in.waits[jobID] = &wait{holder: holder, via: via, changed: make(chan struct{})}
	}
	in.waits[jobID].callers++
	in.asked.Notify()
	return &Wait{in, jobID, claim{holder: holder, via: via}, in.waits[jobID]}
}

// Take offers the result of the ended job, which was tagged with epoch, as soon
// as it has arrived. The batch is empty if it is not this caller's to take, or
// has not come by the given time.
func (w *Wait) Take(ctx context.Context, epoch uint64, until time.Time) (*codec.Batch, error) {
	return w.in.claimBy(ctx, w.claim, until, false, func(c claim) (pick, <-chan struct{}) {
		chosen, coming := w.in.book.one(w.jobID, epoch, c)
		if !coming {
			return chosen, nil
		}
		return chosen, w.wait.changed
	})
}

// Close ends the wait.
func (w *Wait) Close() {
	w.in.mu.Lock()
	defer w.in.mu.Unlock()
	w.wait.callers--
	if w.wait.callers == 0 {
		delete(w.in.waits, w.jobID)
		if o := w.in.book.offerOf[w.jobID]; w.in.book.pending[w.jobID] != nil && (o == nil || o.fresh) {
			w.in.wakeInboxes()
		}
	}
}

// Selection says which part of the inbox a hub's call takes.
type Selection struct {
	Holder, Via string
	Until       time.Time
	// Jobs are those whose results it takes; nil means any.
	Jobs map[string]bool
	// Reserved says that the caller itself has reserved those jobs.
	Reserved bool
	Messages bool
}

// Select offers what is selected as one batch, which may be empty. It does not
// wait for jobs that nothing more can come of.
func (in *Inbox) Select(ctx context.Context, s Selection) (*codec.Batch, error) {
	wants := func(p *pending) bool {
		if p.sender != nil {
			return s.Messages && in.unreserved(p)
		}
		return (s.Jobs == nil || s.Jobs[p.id]) && (s.Reserved || in.unreserved(p))
	}
	return in.selectBy(ctx, claim{holder: s.Holder, via: s.Via, wants: wants}, s.Until, func() bool {
		for id := range s.Jobs {
			if o := in.book.offerOf[id]; !in.book.consumed(id) && (o == nil || o.fresh) {
				return true
			}
		}
		return s.Jobs == nil
	})
}

func (in *Inbox) selectBy(ctx context.Context, c claim, until time.Time, worthWaiting func() bool) (*codec.Batch, error) {
	var epoch uint64
	return in.claimBy(ctx, c, until, false, func(c claim) (pick, <-chan struct{}) {
		if epoch = cmp.Or(epoch, in.book.Generation.Number); epoch != in.book.Generation.Number {
			return pick{}, nil
		}
		if !worthWaiting() {
			return in.book.next(c), nil
		}
		return in.book.next(c), in.changed
	})
}

// ReserveReplies keeps replies to a message for Reply, until release is called.
func (in *Inbox) ReserveReplies(messageID string) (release func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.awaited[messageID]++
	return func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.awaited[messageID]--
		if in.awaited[messageID] == 0 {
			delete(in.awaited, messageID)
			in.wakeInboxes()
		}
	}
}

func (in *Inbox) isAwaited(s *codec.Sender) bool {
	return s != nil && in.awaited[codec.OrZero(s.ReplyTo)] > 0
}

// Reply offers the first reply to any of the messages, alone.
func (in *Inbox) Reply(ctx context.Context, holder string, messageIDs map[string]bool, until time.Time) (*codec.Batch, error) {
	wants := func(p *pending) bool { return p.sender != nil && messageIDs[codec.OrZero(p.sender.ReplyTo)] }
	return in.selectBy(ctx, claim{holder: holder, via: codec.OpHubSend.Name, wants: wants, alone: true}, until, func() bool { return true })
}
