package delivery

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// Next offers the results that are ready as one batch, which may be empty. A call
// that is waiting when the conversation changes returns an empty batch, because
// it was made for the old conversation.
func (in *Inbox) Next(ctx context.Context, p codec.InboxParams) (*codec.Batch, error) {
	return in.dispatcher.next(ctx, p)
}

// Ack consumes a batch. It reports false if an earlier call already had. The rejected
// items of the batch are not consumed, and become dead letters.
func (in *Inbox) Ack(ctx context.Context, deliveryID string, rejected ...string) (first bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	first, late, err := in.dispatcher.ack(ctx, deliveryID, rejected...)
	if len(rejected) > 0 {
		defer in.due.reconcile.Notify() // in case this caller gives up half way
	}
	// The results of a late batch have become dead letters, which must now go.
	if err == nil && (late || len(rejected) > 0) {
		err = in.Reconcile(ctx)
	}
	return first, err
}

// Selection says which part of the inbox Select takes.
type Selection struct {
	Holder string
	// Via is the caller's command, for the history.
	Via string
	// Until is when to stop waiting.
	Until time.Time
	// Jobs are the jobs whose results it takes. Nil means any.
	Jobs map[string]bool
	// Reserved says that the caller itself has reserved those jobs.
	Reserved bool
	// Messages says whether it also takes the messages and events of those jobs. If Jobs is
	// nil, it takes messages from anyone.
	Messages bool
}

// Select offers the selected items as one batch, which may be empty. It does not
// wait if all of s.Jobs have already been consumed or handed to other callers.
func (in *Inbox) Select(ctx context.Context, s Selection) (*codec.Batch, error) {
	return in.dispatcher.selected(ctx, s)
}

// Wait is one caller's reservation of a job's result. Until it is closed, Next
// leaves that result alone.
type Wait struct {
	dispatcher  *dispatcher
	jobID       string
	holder, via string
	reservation *reservation
}

// Reserve begins a Wait, which must be closed. Via names the command that will
// call Take. It is empty if the result is to be taken with Select, and the job's messages
// are then reserved too.
func (in *Inbox) Reserve(jobID, holder, via string) *Wait {
	in.mu.Lock()
	defer in.mu.Unlock()
	return &Wait{dispatcher: in.dispatcher, jobID: jobID, holder: holder, via: via, reservation: in.waiters.reserve(jobID, holder, via)}
}

// Take offers the result of the job, which has ended, as soon as it arrives. Epoch
// is the one that the job was started in. The batch is empty if the result is not
// this caller's to take, or has not arrived by the given time.
func (w *Wait) Take(ctx context.Context, epoch uint64, until time.Time) (*codec.Batch, error) {
	d := w.dispatcher
	return d.offer(ctx, request{holder: w.holder, via: w.via}, until, func(req request) (pick, <-chan struct{}) {
		picked, coming := d.index.pickJob(w.jobID, epoch, req)
		if !coming {
			return picked, nil
		}
		return picked, w.reservation.changed.wait()
	})
}

// Close ends the reservation.
func (w *Wait) Close() {
	d := w.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	last := d.waiters.unreserve(w.jobID, w.via, w.reservation)
	if w.via == "" || last && d.index.pending[w.jobID] != nil && !d.index.wasSent(w.jobID) {
		d.waiters.wakeBatchCalls() // one of them can have it now
	}
}

// ReserveReplies keeps the replies to a message for Reply, until release is called.
func (in *Inbox) ReserveReplies(messageID string) (release func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.waiters.reserveReplies(messageID)
	return func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.waiters.unreserveReplies(messageID)
	}
}

// Reply offers the first reply to any of the messages, in a batch of its own.
func (in *Inbox) Reply(ctx context.Context, holder string, messageIDs map[string]bool, until time.Time) (*codec.Batch, error) {
	isReply := func(p *pending) bool { return p.sender != nil && messageIDs[codec.OrZero(p.sender.ReplyTo)] }
	req := request{holder: holder, via: codec.OpHubSend.Name, wants: isReply, single: true}
	return in.dispatcher.offerInEpoch(ctx, req, until, func() bool { return true })
}

// Hold makes a holder present until Lease or Release is called. A batch that was
// offered to a present holder goes to no other caller.
func (in *Inbox) Hold(holder string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.holders.hold(holder)
}

// Lease makes a holder present for d from now.
func (in *Inbox) Lease(holder string, d time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.holders.lease(holder, d)
}

// Release ends a holder's presence, so that its batches can go to other callers.
func (in *Inbox) Release(holder string) { in.Lease(holder, 0) }
