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
	postponed // it is available again at the first delivery after envelope.retryAt
	done
)

// delivery is a queue's handing of a message to this runner.
type delivery struct {
	jetstream.Msg
	stream subjects.Stream
	stored *bus.Stored
	// behind is how many messages the queue has yet to deliver.
	behind      uint64
	redelivered bool
	// askedAt is when the runner made the pull request.
	askedAt time.Time
}

// othersMayWait reports whether there can be messages behind this one. They can if it was queued
// before a runner asked for it, whatever behind says: the server updates that count in the background.
func (d delivery) othersMayWait() bool {
	return d.behind > 0 || d.redelivered || d.stored.Time.Before(d.askedAt)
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
	// users counts the jobs that are handed out, and a call of Take that is choosing.
	users int
	// unanswered is nil if the queue has not delivered the message here, or has had its answer.
	unanswered jetstream.Msg
	// wasDelivered is set at the first delivery, and justDelivered at each until Take has chosen.
	wasDelivered, justDelivered bool
	retryAt                     time.Time
	overwrite                   bool // see remove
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

// beginChoice keeps the queue from being answered before endChoice. delivered is nil, or the delivery to answer.
func (e *envelope) beginChoice(delivered jetstream.Msg) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.users++
	if delivered == nil {
		return
	}
	e.unanswered = delivered
	e.wasDelivered = true
	e.justDelivered = true
	if time.Now().After(e.retryAt) {
		e.changeAll(postponed, available)
	}
}

func (e *envelope) endChoice() {
	e.mu.Lock()
	e.justDelivered = false
	e.mu.Unlock()
	// A note may be due, also when the queue has just been closed.
	ctx, cancel := context.WithTimeout(context.Background(), chooseTimeout)
	defer cancel()
	_ = e.release(ctx) // if the answer is lost, the message is only delivered again
}

// markAllDone is for a message that another runner has started early.
func (e *envelope) markAllDone() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.changeAll(available, done)
}

// refresh finds out which jobs of a shared message other runners have. If it cannot, or
// the message has expired, none is available.
func (e *envelope) refresh(ctx context.Context) {
	if !e.isShared() || time.Now().Before(e.stored.Expiry()) && e.log().refresh(ctx) == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.changeAll(available, postponed)
	e.retryAt = time.Now().Add(time.Second)
}

// changeAll needs the lock.
func (e *envelope) changeAll(from, to jobState) {
	for i, state := range e.states {
		if state == from {
			e.states[i] = to
		}
	}
}

// isUnanswered reports whether the queue is waiting for this runner's answer.
func (e *envelope) isUnanswered() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.unanswered != nil
}

func (e *envelope) countAvailable() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.available())
}

// hasMore reports whether the runner may go on with the message without a new delivery. It may
// not with one that it has only read early, or it might never turn to the queue's deliveries again.
func (e *envelope) hasMore() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.wasDelivered && len(e.available()) > 0
}

// isIdle reports whether none of its jobs is handed out or postponed.
func (e *envelope) isIdle() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.users == 0 && time.Now().After(e.retryAt)
}

// available returns the indexes of the jobs that can be handed out. It needs the lock.
//
// A job that another runner has claimed, and is not known to have started, keeps the message in
// the queue. Such jobs are handed out last, and only on a delivery, to see whether to give them up.
func (e *envelope) available() (indexes []int) {
	var elsewhere []int
	for i, state := range e.states {
		claim, isDone := e.known(i)
		switch {
		case state != available || isDone:
		case claim.By == "" || claim.By == e.queue.runner:
			indexes = append(indexes, i)
		case e.justDelivered:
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
	indexes := e.available()
	for _, i := range indexes[:min(count, len(indexes))] {
		e.states[i] = handedOut
		e.users++
		messages = append(messages, Message{
			Job: e.jobs[i], QueuedAt: e.stored.Time, Subject: e.stored.Subject, Header: e.stored.Header, Data: e.bodies[i],
			Early: e.unanswered == nil || e.isShared(), Claims: e.queue.claims, envelope: e, index: i,
		})
	}
	return messages
}

// settle takes back a job that was handed out. The delay is for one that is postponed.
func (e *envelope) settle(ctx context.Context, index int, state jobState, delay time.Duration) error {
	e.mu.Lock()
	e.states[index] = state
	if state == postponed {
		e.retryAt = time.Now().Add(delay)
	}
	e.mu.Unlock()
	return e.release(ctx)
}

// release ends one use. After the last, it tells the other runners and the queue what has become of the jobs.
func (e *envelope) release(ctx context.Context) (err error) {
	e.mu.Lock()
	if e.users--; e.users > 0 {
		e.mu.Unlock()
		return nil
	}
	delivered, overwrite := e.unanswered, e.overwrite
	e.unanswered = nil
	var delay time.Duration
	if len(e.available()) == 0 { // or else those would wait for the postponed ones
		delay = max(0, time.Until(e.retryAt))
	}
	var toNote []string
	allDone := true
	for i, state := range e.states {
		_, isNoted := e.known(i)
		allDone = allDone && (isNoted || state == done)
		if state == done && !isNoted && e.isShared() {
			toNote = append(toNote, e.jobs[i].ID)
		}
	}
	e.mu.Unlock()

	// This is needed even if the message now leaves the queue: a repeated start may have queued a second copy of a job.
	if len(toNote) > 0 {
		err = e.log().noteDone(ctx, e.queue.runner, toNote, e.keep())
	}
	switch {
	case allDone && (delivered != nil || !e.isShared()):
		return errors.Join(err, e.remove(ctx, delivered, overwrite))
	case delivered != nil && delay > 0:
		return errors.Join(err, delivered.NakWithDelay(delay))
	case delivered != nil:
		e.queue.putBack(delivered, e.stream, e.stored)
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
