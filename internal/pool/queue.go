// Package pool queues jobs for whichever runner of a group is free.
//
// A work queue hands each job to some runner, and again to another if that one
// does not answer. So the queue only proposes. What always holds:
//
//   - A job is started only by the runner with the first claim on it. A claim is
//     made by compare-and-set, and outlives the job's place in the queue.
//   - An owner stops a queued job by claiming it itself.
//   - A job leaves the queue only once its runner has it on disk, or it has been
//     withdrawn, or its runner has stayed away for too long.
package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// Permitted refuses a subject of a pool that the connection was not granted.
func Permitted(b *bus.Bus, pool, right, subject string) error {
	if b.Standing.May(subject) {
		return nil
	}
	return codec.PermissionDenied.Errorf("these credentials may not %s pool %s; `jobcar fleet creds` grants that with --%s %[2]s, and `jobcar up` then takes them up",
		map[string]string{"submit": "queue jobs for", "serve": "run the jobs of"}[right], pool, right)
}

// Submit queues a job, for at most keep. Header is for whoever takes it.
func Submit(ctx context.Context, b *bus.Bus, job Job, header nats.Header, body []byte, keep time.Duration) error {
	if err := b.OpenPools(ctx); err != nil {
		return err
	}
	_, err := b.Store(ctx, bus.Write{Subject: subjects.Pool(job.Pool, job.Caller), Header: header, Body: body, Keep: keep})
	return err
}

// Proposal is a job that the queue has handed to a runner.
type Proposal struct {
	jetstream.Msg
	// Job has an id made from its place in the queue, for one that brings none.
	Job      Job
	QueuedAt time.Time
}

// Queue is one pool, as a runner sees it.
type Queue struct {
	bus      *bus.Bus
	name     string
	consumer jetstream.Consumer
}

// answerWithin is how long a runner has to claim and record a job, before the
// queue proposes it to another.
const answerWithin = 10 * time.Second

// Join opens a pool's queue. Its runners share one durable consumer.
func Join(ctx context.Context, b *bus.Bus, name string) (*Queue, error) {
	if err := Permitted(b, name, "serve", subjects.PoolStream.Reader(name, subjects.Pool(name, subjects.Any))); err != nil {
		return nil, err
	}
	if err := b.OpenPools(ctx); err != nil {
		return nil, err
	}
	q := &Queue{bus: b, name: name}
	return q, b.Retry(ctx, "join pool "+name, func(ctx context.Context) (err error) {
		q.consumer, err = b.JetStream().CreateOrUpdateConsumer(ctx, string(subjects.PoolStream), jetstream.ConsumerConfig{
			Durable: name, FilterSubject: subjects.Pool(name, subjects.Any), AckWait: answerWithin, MaxAckPending: -1, MaxWaiting: 1 << 16,
		})
		return err
	})
}

// Next waits for one job, and for no more: the rest stay for other runners.
func (q *Queue) Next(ctx context.Context) (p Proposal, err error) {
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
	id := codec.JobIDOf(fmt.Sprint(meta.Sequence.Stream, meta.Timestamp.UnixNano()))
	p.Job, p.QueuedAt = Job{Pool: q.name, Caller: subjects.Last(p.Subject()), ID: id}, meta.Timestamp
	return p, nil
}
