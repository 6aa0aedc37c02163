package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// Message is a job that a runner has taken from a queue, and has yet to claim.
type Message struct {
	// Job.ID is derived from the message's sequence and time, so it is the same for
	// each redelivery. It is used only if the body has no job id.
	Job      Job
	QueuedAt time.Time
	Subject  string
	Header   nats.Header
	Data     []byte
	// Early says that the queue has not delivered the message yet. It was taken because of
	// its priority, or because it is its caller's turn.
	Early bool

	queue    *Queue
	stream   subjects.Stream
	sequence uint64
	// These are set unless it is Early.
	delivery    jetstream.Msg
	behind      uint64 // how many messages the queue has yet to deliver
	redelivered bool
	// waited says that it was queued before a runner asked for it. Others may then be
	// waiting too, whatever behind says: the server updates that count in the background.
	waited bool
}

func (q *Queue) newMessage(stream subjects.Stream, m *bus.Stored) Message {
	job := Job{Pool: q.name.Pool, ForWorkers: q.name.ForWorkers, Caller: subjects.CallerOf(m.Subject), ID: messageID(m)}
	return Message{Job: job, QueuedAt: m.Time, Subject: m.Subject, Header: m.Header, Data: m.Data, queue: q, stream: stream, sequence: m.Sequence}
}

func messageID(m *bus.Stored) string {
	return ids.JobFromKey(fmt.Sprint(m.Sequence, m.Time.UnixNano()))
}

// Done takes the job out of the queue.
//
// An acknowledgement alone leaves the job's command and environment in the server's
// files, where `jobcar forget` cannot reach them. So on a home's own broker Done also
// has them overwritten, unless a long queue would make that too slow.
func (m Message) Done(ctx context.Context) error {
	const shortQueue = 64
	b := m.queue.bus
	var err error
	overwrite := b.Permissions.Embedded && m.behind < shortQueue
	if overwrite || m.Early && b.Permissions.May(m.stream.Delete()) {
		err = b.Delete(ctx, m.stream, m.sequence, overwrite)
	}
	if m.Early {
		return errors.Join(err, m.noteStartedEarly(ctx))
	}
	return errors.Join(err, m.delivery.Ack())
}

// PutBack leaves the job in the queue, which hands it out again after the delay. If this
// answer is lost, it does so after ackWait.
func (m Message) PutBack(delay time.Duration) {
	if !m.Early {
		_ = m.delivery.NakWithDelay(delay)
	}
}

// noteStartedEarly tells the pool's runners that the message can be dropped. Only a runner
// to which the queue has delivered it can acknowledge it.
func (m Message) noteStartedEarly(ctx context.Context) error {
	const defaultKeep = 14 * 24 * time.Hour // for a message that never expires
	keep, err := time.ParseDuration(m.Header.Get(jetstream.MsgTTLHeader))
	if err != nil {
		keep = defaultKeep
	}
	subject := subjects.StartedEarly(m.Job.Pool, m.Job.Caller, m.Job.ID, m.queue.runner)
	_, err = m.queue.bus.Store(ctx, bus.Write{Subject: subject, Body: marshal.Pack(Claim{Version: claimVersion}), Keep: keep})
	return err
}

// StartedEarly reports whether some runner has already taken this message early, and is
// done with it. It waits for the server's answer, and is false if ctx ends first.
func (m Message) StartedEarly(ctx context.Context) bool {
	note, _, _ := firstGenuine(ctx, m.queue.bus, subjects.StartedEarly(m.Job.Pool, m.Job.Caller, m.Job.ID, subjects.Any))
	return note != nil
}
