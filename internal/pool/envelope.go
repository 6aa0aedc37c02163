package pool

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// jobState is how far one runner has got with a job of an envelope.
type jobState int

const (
	available jobState = iota
	handedOut
	putBack // it is available again when the queue next delivers the message
	done
	noted // done, and the other runners can know that
)

// delivery is a queue's handing of a message to this runner.
type delivery struct {
	jetstream.Msg
	stream subjects.Stream
	stored *bus.Stored
	// behind is how many messages the queue has yet to deliver.
	behind      uint64
	redelivered bool
	// waited says that it was queued before a runner asked for it. Others may then be
	// waiting too, whatever behind says: the server updates that count in the background.
	waited bool
}

// envelope is one message of a queue, as a runner has it: one job, or several that share it.
// It hands them out, and answers the queue once all that it has handed out are settled.
type envelope struct {
	queue  *Queue
	id     string
	stream subjects.Stream
	stored *bus.Stored
	jobs   []Job
	bodies [][]byte

	mu     sync.Mutex // it is taken before the locks of Claims and its logs
	states []jobState
	// holds counts the jobs that are handed out, and a call of Take that is choosing.
	holds int
	// unanswered is nil if the queue has not delivered the message here, or has had its answer.
	unanswered jetstream.Msg
	// choosing is set from a delivery until the call of Take that received it has chosen.
	choosing  bool
	delay     time.Duration // the longest that a PutBack has asked for
	overwrite bool          // see remove
}

func (q *Queue) newEnvelope(stream subjects.Stream, m *bus.Stored) (e *envelope, err error) {
	e = &envelope{queue: q, id: messageID(m), stream: stream, stored: m, jobs: []Job{jobOf(m)}, bodies: [][]byte{m.Data}}
	if jobs := sharedJobs(m); jobs != nil {
		e.jobs = jobs
		e.bodies, err = unpackShared(m, len(jobs))
	}
	e.states = make([]jobState, len(e.jobs))
	return e, err
}

func (e *envelope) isShared() bool { return e.jobs[0].Sharing == Shared }

func (e *envelope) log() *claimLog { return e.queue.claims.logOf(e.jobs[0]) }

// hold keeps the queue from being answered before letGo. delivered is nil, or the delivery to answer.
func (e *envelope) hold(delivered jetstream.Msg) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.holds++
	if delivered != nil {
		e.unanswered = delivered
		e.choosing = true
		e.changeAll(putBack, available)
	}
}

// letGo ends a hold.
func (e *envelope) letGo(ctx context.Context) {
	e.mu.Lock()
	e.choosing = false
	e.mu.Unlock()
	_ = e.release(ctx) // if the answer is lost, the message is only delivered again
}

// markAllDone is for a message that another runner has started early.
func (e *envelope) markAllDone() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.changeAll(available, noted)
}

// refresh finds out which jobs of a shared message other runners have. If it cannot, or
// the message has expired, none is available.
func (e *envelope) refresh(ctx context.Context) {
	if !e.isShared() || time.Now().Before(e.stored.Expiry()) && e.log().refresh(ctx) == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.changeAll(available, putBack)
	e.delay = time.Second
}

// changeAll needs the lock.
func (e *envelope) changeAll(from, to jobState) {
	for i, state := range e.states {
		if state == from {
			e.states[i] = to
		}
	}
}

// isDelivered reports whether the queue is waiting for this runner's answer.
func (e *envelope) isDelivered() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.unanswered != nil
}

// status returns how many jobs can be handed out, and whether some are not settled yet.
func (e *envelope) status() (left int, held bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.left()), e.holds > 0
}

// left returns the indexes of the jobs that can be handed out. It needs the lock.
//
// A job that another runner has claimed, and is not known to have started, keeps the message in
// the queue. Such jobs are handed out last, and only on a delivery, to see whether to give them up.
func (e *envelope) left() (indexes []int) {
	var elsewhere []int
	for i, state := range e.states {
		claim, isDone := e.known(i)
		switch {
		case state != available || isDone:
		case claim.By == "" || claim.By == e.queue.runner:
			indexes = append(indexes, i)
		case e.choosing:
			elsewhere = append(elsewhere, i)
		}
	}
	if len(indexes) > 0 {
		return indexes
	}
	return elsewhere
}

// known is claimLog.known for a job of a shared message. For any other, nothing is known.
func (e *envelope) known(index int) (first Claim, isDone bool) {
	if !e.isShared() {
		return Claim{}, false
	}
	return e.log().known(e.jobs[index].ID)
}

// handOut returns up to count of the jobs.
func (e *envelope) handOut(count int, overwrite bool) (messages []Message) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.overwrite = overwrite
	left := e.left()
	for _, i := range left[:min(count, len(left))] {
		e.states[i] = handedOut
		e.holds++
		messages = append(messages, Message{
			Job: e.jobs[i], QueuedAt: e.stored.Time, Subject: e.stored.Subject, Header: e.stored.Header, Data: e.bodies[i],
			Early: e.unanswered == nil || e.isShared(), Claims: e.queue.claims, envelope: e, index: i,
		})
	}
	return messages
}

// settle takes back a job that was handed out.
func (e *envelope) settle(ctx context.Context, index int, state jobState, delay time.Duration) error {
	e.mu.Lock()
	e.states[index] = state
	e.delay = max(e.delay, delay)
	e.mu.Unlock()
	return e.release(ctx)
}

// release ends one hold. After the last, it tells the queue and the other runners what has become of the jobs.
func (e *envelope) release(ctx context.Context) error {
	e.mu.Lock()
	if e.holds--; e.holds > 0 {
		e.mu.Unlock()
		return nil
	}
	delivered, delay, overwrite := e.unanswered, e.delay, e.overwrite
	e.unanswered = nil
	e.delay = 0
	if len(e.left()) > 0 { // those must not wait for the ones that were put back
		delay = 0
	}
	var newlyDone []string
	allDone := true
	for i, state := range e.states {
		_, isDone := e.known(i)
		allDone = allDone && (isDone || state == done || state == noted)
		if state == done {
			newlyDone = append(newlyDone, e.jobs[i].ID)
		}
	}
	e.changeAll(done, noted)
	e.mu.Unlock()

	if allDone && (delivered != nil || !e.isShared()) {
		return e.remove(ctx, delivered, overwrite)
	}
	var err error
	if len(newlyDone) > 0 {
		err = e.log().noteDone(ctx, e.queue.runner, newlyDone, e.keep())
	}
	if delivered != nil {
		err = errors.Join(err, delivered.NakWithDelay(delay))
	}
	return err
}

// remove takes the message out of the queue. Only a runner to which the queue has delivered
// it can acknowledge it, so any other leaves a note for that one.
//
// An acknowledgement alone leaves the job's command and environment in the server's
// files, where `jobcar forget` cannot reach them. With overwrite, they are erased there.
func (e *envelope) remove(ctx context.Context, delivered jetstream.Msg, overwrite bool) (err error) {
	b := e.queue.bus
	if overwrite || delivered == nil && b.Permissions.May(e.stream.Delete()) {
		err = b.Delete(ctx, e.stream, e.stored.Sequence, overwrite)
	}
	if delivered != nil {
		return errors.Join(err, delivered.Ack())
	}
	subject := subjects.StartedEarly(e.jobs[0].Pool, e.jobs[0].Caller, e.id, e.queue.runner)
	_, noteErr := b.Store(ctx, bus.Write{Subject: subject, Body: marshal.Pack(logEntry{Version: claimVersion}), Keep: e.keep()})
	return errors.Join(err, noteErr)
}

// keep returns how long a note about the message is needed.
func (e *envelope) keep() time.Duration {
	const longest = 365 * 24 * time.Hour // for a message that never expires
	return min(e.stored.Expiry().Sub(e.stored.Time), longest)
}
