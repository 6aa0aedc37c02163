package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// ackWait is how long a runner has to claim and record a job, before the queue
// delivers it to another.
const ackWait = 10 * time.Second

// Permitted returns an error if the connection may not publish on subject. Right
// names the flag of `jobcar fleet creds` that would allow it: "submit" or "serve".
func Permitted(b *bus.Bus, pool, right, subject string) error {
	if b.Permissions.May(subject) {
		return nil
	}
	action := "queue jobs for"
	if right == "serve" {
		action = "run the jobs of"
	}
	return codec.PermissionDenied.Errorf("these credentials may not %s pool %s; `jobcar fleet creds` grants that with --%s %[2]s, and `jobcar up` then takes them up",
		action, pool, right)
}

// Message is a job that the queue has delivered to a runner.
type Message struct {
	jetstream.Msg
	// Job.ID is derived from the message's sequence and time, so it is the same for
	// each redelivery. It is used only if the body has no job id.
	Job      Job
	QueuedAt time.Time

	bus *bus.Bus
}

// Done takes the job out of the queue.
//
// An acknowledgement alone leaves the job's command and environment in the server's
// files, where `jobcar forget` cannot reach them. So on a home's own broker Done also
// has them overwritten, unless a long queue would make that too slow.
func (m Message) Done(ctx context.Context) error {
	const shortQueue = 64
	meta, err := m.Metadata()
	if err == nil && m.bus.Permissions.Embedded && meta.NumPending < shortQueue {
		err = m.bus.Delete(ctx, subjects.PoolStream, meta.Sequence.Stream, true)
	}
	return errors.Join(err, m.Ack())
}

// Queue is a runner's handle on one of a pool's work queues.
type Queue struct {
	bus      *bus.Bus
	name     string
	consumer jetstream.Consumer
}

// Join opens the named pool's queues: one for each stream that can hold its jobs.
// All of the pool's runners share one durable consumer of each.
func Join(ctx context.Context, b *bus.Bus, name string) (queues []*Queue, err error) {
	if err := Permitted(b, name, "serve", subjects.PoolStream.Reader(name, subjects.Pool(name, subjects.Any))); err != nil {
		return nil, err
	}
	if err := b.OpenPools(ctx); err != nil {
		return nil, err
	}
	filters := map[subjects.Stream]string{subjects.PoolStream: subjects.Pool(name, subjects.Any)}
	if b.HasQueued() {
		filters[subjects.QueuedStream] = subjects.Queued(name, subjects.Any, subjects.Any)
	}
	for stream, filter := range filters {
		q := &Queue{bus: b, name: name}
		config := jetstream.ConsumerConfig{Durable: name, FilterSubject: filter, AckWait: ackWait, MaxAckPending: -1, MaxWaiting: 1 << 16}
		err := b.Retry(ctx, "join pool "+name, func(ctx context.Context) (err error) {
			q.consumer, err = b.JetStream().CreateOrUpdateConsumer(ctx, string(stream), config)
			return err
		})
		if err != nil {
			return nil, err
		}
		queues = append(queues, q)
	}
	return queues, nil
}

// Next waits for one job. It fetches none ahead, so the rest stay for other runners.
func (q *Queue) Next(ctx context.Context) (Message, error) {
	var msg jetstream.Msg
	for msg == nil {
		err := q.bus.Retry(ctx, "take a job from pool "+q.name, func(ctx context.Context) (err error) {
			msg, err = q.pull(ctx)
			return err
		})
		if err != nil {
			return Message{}, err
		}
	}
	meta, err := msg.Metadata()
	if err != nil {
		return Message{}, err
	}
	id := ids.JobFromKey(fmt.Sprint(meta.Sequence.Stream, meta.Timestamp.UnixNano()))
	job := Job{Pool: q.name, Caller: subjects.CallerOf(msg.Subject()), ID: id}
	return Message{Msg: msg, Job: job, QueuedAt: meta.Timestamp, bus: q.bus}, nil
}

// pull makes one pull request. It returns nil if that expires with no message.
func (q *Queue) pull(ctx context.Context) (jetstream.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// A pull request is lost with its consumer's leader, and only missed heartbeats show that.
	batch, err := q.consumer.Fetch(1, jetstream.FetchContext(ctx), jetstream.FetchHeartbeat(3*time.Second))
	if err != nil {
		return nil, err
	}
	var msg jetstream.Msg
	for received := range batch.Messages() { // at most one, and then the fetch ends
		msg = received
	}
	if msg != nil || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return msg, nil
	}
	return nil, batch.Error()
}
