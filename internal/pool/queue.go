// Package pool queues jobs for whichever runner of a group is free.
//
// A work queue hands each job to some runner, and again to another if that one
// does not answer. So the queue only proposes. What always holds:
//
//   - A job is started only by the runner with the first claim on it. A claim is
//     made by compare-and-set, and outlives the job's place in the queue.
//   - An owner stops a queued job by claiming it itself, and then removes it.
//   - A job leaves the queue only once its runner has it on disk, or it has been
//     withdrawn, or its runner has stayed away for too long.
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

// Permitted refuses a subject of a pool that the connection was not granted.
func Permitted(b *bus.Bus, pool, right, subject string) error {
	if b.Permissions.May(subject) {
		return nil
	}
	return codec.PermissionDenied.Errorf("these credentials may not %s pool %s; `jobcar fleet creds` grants that with --%s %[2]s, and `jobcar up` then takes them up",
		map[string]string{"submit": "queue jobs for", "serve": "run the jobs of"}[right], pool, right)
}

// Message is a job that the queue has handed to a runner.
type Message struct {
	jetstream.Msg
	// Job has an id made from its place in the queue, for one that brings none.
	Job      Job
	QueuedAt time.Time

	bus *bus.Bus
}

// Done takes the job out of the queue. An acknowledgement leaves its command and env
// in the server's block, out of the reach of `forget`. So in a home's own broker they
// are overwritten, unless a long queue makes that too slow.
func (p Message) Done(ctx context.Context) error {
	const shortQueue = 64
	meta, err := p.Metadata()
	if err == nil && p.bus.Permissions.Embedded && meta.NumPending < shortQueue {
		err = p.bus.Delete(ctx, subjects.PoolStream, meta.Sequence.Stream, true)
	}
	return errors.Join(err, p.Ack())
}

// Queue is one of a pool's queues, as a runner sees it.
type Queue struct {
	bus      *bus.Bus
	name     string
	consumer jetstream.Consumer
}

// answerWithin is how long a runner has to claim and record a job, before the
// queue proposes it to another.
const answerWithin = 10 * time.Second

// Join opens a pool's queues. Its runners share one durable consumer of each.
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
		err := b.Retry(ctx, "join pool "+name, func(ctx context.Context) (err error) {
			q.consumer, err = b.JetStream().CreateOrUpdateConsumer(ctx, string(stream), jetstream.ConsumerConfig{
				Durable: name, FilterSubject: filter, AckWait: answerWithin, MaxAckPending: -1, MaxWaiting: 1 << 16,
			})
			return err
		})
		if err != nil {
			return nil, err
		}
		queues = append(queues, q)
	}
	return queues, nil
}

// Next waits for one job, and for no more: the rest stay for other runners.
func (q *Queue) Next(ctx context.Context) (p Message, err error) {
	for p.Msg == nil && err == nil {
		err = q.bus.Retry(ctx, "take a job from pool "+q.name, func(ctx context.Context) error {
			// A pull dies with its leader in silence, which only the heartbeat shows.
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			batch, err := q.consumer.Fetch(1, jetstream.FetchContext(ctx), jetstream.FetchHeartbeat(3*time.Second))
			if err != nil {
				return err
			}
			for p.Msg = range batch.Messages() {
			}
			if p.Msg != nil || errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil
			}
			return batch.Error()
		})
	}
	if err != nil {
		return p, err
	}
	meta, err := p.Metadata()
	if err != nil {
		return p, err
	}
	p.bus = q.bus
	id := ids.JobFromKey(fmt.Sprint(meta.Sequence.Stream, meta.Timestamp.UnixNano()))
	p.Job = Job{Pool: q.name, Caller: subjects.CallerOf(p.Subject()), ID: id}
	p.QueuedAt = meta.Timestamp
	return p, nil
}
