package pool

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// Message is a job that a runner has taken from a queue, and has yet to claim. The runner
// must call Done or PutBack, once.
type Message struct {
	// Unless the job is shared, Job.ID is derived from the message's sequence and time, so it
	// is the same for each redelivery. It is used only if the body has no job id.
	Job      Job
	QueuedAt time.Time
	Subject  string
	Header   nats.Header
	Data     []byte
	// Early says that Done may not take it out of the queue at once: other jobs share its
	// message, or the queue has not delivered that yet.
	Early bool
	// Claims is where to claim it.
	Claims *Claims

	envelope *envelope
	index    int // among the envelope's jobs
}

// jobOf returns the job of a queue's message, as far as its subject tells.
func jobOf(m *bus.Stored) Job {
	queue := subjects.QueueOf(m.Subject)
	pool := subjects.PoolOfQueue(queue)
	return Job{Pool: pool, ForWorkers: queue != pool, Caller: subjects.CallerOf(m.Subject), ID: messageID(m)}
}

func messageID(m *bus.Stored) string {
	return ids.JobFromKey(fmt.Sprint(m.Sequence, m.Time.UnixNano()))
}

// Done says that the job needs the queue no longer.
func (m Message) Done(ctx context.Context) error { return m.envelope.settle(ctx, m.index, done, 0) }

// PutBack leaves the job in the queue, which hands it out again after the delay. If this
// answer is lost, it does so after ackWait.
func (m Message) PutBack(ctx context.Context, delay time.Duration) {
	state := available
	if delay > 0 {
		state = postponed
	}
	_ = m.envelope.settle(ctx, m.index, state, delay)
}

// IsDone reports whether a note says that the job needs the queue no longer, as when another
// runner has started it early. It waits for the server's answer, and is false if ctx ends first.
func (m Message) IsDone(ctx context.Context) bool {
	if m.Job.Sharing == Shared {
		log := m.Claims.logOf(m.Job)
		_ = log.refresh(ctx)
		return log.isDone(m.Job.ID)
	}
	notes := subjects.StartedEarly(m.Job.Pool, m.Job.Caller, m.envelope.id, subjects.Any)
	for after := uint64(0); ; {
		note, _ := m.envelope.queue.bus.Next(ctx, subjects.ClaimStream, notes, after)
		if note == nil || note.Genuine() {
			return note != nil
		}
		after = note.Sequence
	}
}
