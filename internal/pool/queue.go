package pool

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// ackWait is how long a runner has to claim and record a job, before the queue
	// delivers it to another.
	ackWait = 10 * time.Second
	// gatherTimeout is how long Take waits for a further job when there seem to be more.
	// It is short, because other runners may get those.
	gatherTimeout = 2 * time.Millisecond
)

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

// Name names one of a pool's two queues: that of its commands, or that of its workers' jobs.
type Name struct {
	Pool       string
	ForWorkers bool
}

// token returns what names the queue in subjects, and is the name of its consumers.
func (n Name) token() string {
	if n.ForWorkers {
		return subjects.WorkerQueue(n.Pool)
	}
	return n.Pool
}

// filter matches the queue's jobs from caller, which may be subjects.Any, in a stream.
func (n Name) filter(stream subjects.Stream, caller string) string {
	if stream == subjects.QueuedStream {
		return subjects.Queued(n.token(), caller, subjects.Any)
	}
	return subjects.Pool(n.token(), caller)
}

// streams returns the streams that can hold a queue's jobs.
func streams(b *bus.Bus) []subjects.Stream {
	if b.HasQueued() {
		return []subjects.Stream{subjects.PoolStream, subjects.QueuedStream}
	}
	return []subjects.Stream{subjects.PoolStream}
}

// Queue is a runner's handle on one of a pool's queues. It is safe for concurrent use.
type Queue struct {
	bus    *bus.Bus
	name   Name
	runner string
	claims *Claims

	// Each stream has a goroutine that receives from wanted, and sends to delivered or failed.
	consumers map[subjects.Stream]jetstream.Consumer
	wanted    chan int
	delivered chan delivery
	failed    chan error
	starting  sync.Once
	fetchers  sync.WaitGroup
	closed    context.Context
	cancel    context.CancelFunc
	putBacks  putBackList

	// taking is full during a call of Take, and guards the rest.
	taking  chan struct{}
	backlog *backlog
	peeks   *rate.Limiter
	// partlyTaken has, by id, the shared messages of which this runner has taken some jobs.
	partlyTaken map[string]*envelope
	// jobsPerMessage is how many jobs the latest message had. It tells how many messages to ask for.
	jobsPerMessage int
}

// Join opens a queue for the session runner. All of its runners share one durable consumer
// of each stream. Nothing is fetched before the first Take.
func Join(ctx context.Context, b *bus.Bus, name Name, runner string) (*Queue, error) {
	if err := Permitted(b, name.Pool, "serve", subjects.PoolStream.Reader(name.token(), name.filter(subjects.PoolStream, subjects.Any))); err != nil {
		return nil, err
	}
	if err := b.OpenPools(ctx); err != nil {
		return nil, err
	}
	q := &Queue{
		bus: b, name: name, runner: runner, claims: NewClaims(b), consumers: map[subjects.Stream]jetstream.Consumer{},
		wanted: make(chan int), delivered: make(chan delivery), failed: make(chan error),
		taking: make(chan struct{}, 1), backlog: newBacklog(), peeks: rate.NewLimiter(peeksPerSecond, peekBurst),
		partlyTaken: map[string]*envelope{}, jobsPerMessage: 1,
	}
	for _, stream := range streams(b) {
		config := jetstream.ConsumerConfig{
			Durable: name.token(), FilterSubject: name.filter(stream, subjects.Any), AckWait: ackWait, MaxAckPending: -1, MaxWaiting: 1 << 16,
		}
		err := b.Retry(ctx, "join pool "+name.Pool, func(ctx context.Context) (err error) {
			q.consumers[stream], err = b.JetStream().CreateOrUpdateConsumer(ctx, string(stream), config)
			if errors.Is(err, jetstream.ErrMaximumConsumersLimit) {
				return codec.ResourceExhausted.Errorf("cannot join pool %s: the account or stream %s allows no more consumers (max_consumers)", name.Pool, stream)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	q.closed, q.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return q, nil
}

// Close stops fetching, and ends any Take. The jobs that have been taken are not affected.
func (q *Queue) Close() {
	q.cancel()
	q.starting.Do(func() {})
	q.fetchers.Wait()
}

// Take waits for a job, and returns up to limit: those of the highest priority, with their
// callers taking turns. The rest stay for other runners. It returns jobs or an error, never both.
func (q *Queue) Take(ctx context.Context, limit int) ([]Message, error) {
	select {
	case q.taking <- struct{}{}:
		defer func() { <-q.taking }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	q.starting.Do(func() {
		for stream := range q.consumers {
			q.fetchers.Go(func() { q.fetchOnDemand(stream) })
		}
	})
	for {
		var delivered []delivery
		if !q.hasPartlyTaken() || ctx.Err() != nil || q.closed.Err() != nil {
			var err error
			if delivered, err = q.receive(ctx, limit); err != nil {
				return nil, err
			}
		}
		if chosen := q.choose(delivered, limit); len(chosen) > 0 {
			return chosen, nil
		}
	}
}

// receive waits for the queue to deliver a message, and returns it with those that follow
// at once, until they have limit jobs.
func (q *Queue) receive(ctx context.Context, limit int) ([]delivery, error) {
	var delivered []delivery
	var gathered <-chan time.Time
	for {
		var err error
		select {
		case q.wanted <- (limit + q.jobsPerMessage - 1) / q.jobsPerMessage:
			continue
		case d := <-q.delivered:
			delivered = append(delivered, d)
			q.jobsPerMessage = countJobs(d.stored)
			if limit -= q.jobsPerMessage; limit <= 0 || d.behind == 0 && !d.redelivered {
				return delivered, nil
			}
			gathered = time.After(gatherTimeout)
			continue
		case <-gathered:
		case err = <-q.failed:
		case <-ctx.Done():
			err = ctx.Err()
		case <-q.closed.Done():
			err = codec.Unavailable.Errorf("this session has left pool %s", q.name.Pool)
		}
		if len(delivered) > 0 {
			return delivered, nil
		}
		return nil, err
	}
}
