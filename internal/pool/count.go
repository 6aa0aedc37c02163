package pool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// Count is how many of a pool's jobs wait for a runner.
type Count struct {
	Queued int `json:"queued"`
	// Tasks is how many of those are for workers.
	Tasks    int   `json:"tasks"`
	OldestMS int64 `json:"oldest_ms"`
}

// Add counts one job.
func (c *Count) Add(forWorkers bool, queuedAt time.Time) {
	c.Queued++
	if forWorkers {
		c.Tasks++
	}
	c.OldestMS = max(c.OldestMS, time.Since(queuedAt).Milliseconds(), 1)
}

// stored is what is in one stream for one queue, from the first message that is not acknowledged.
type stored struct {
	forWorkers bool
	// The consumer has delivered the messages up to this sequence, and waits for an
	// answer to this many. Both are 0 if the queue has never had a runner.
	delivered      uint64
	unacknowledged int
	messages       []storedMessage
}

// storedMessage is a message with the number of its jobs that are waiting.
type storedMessage struct {
	id       string
	sequence uint64
	queuedAt time.Time
	shared   []Job // nil for a job that was queued alone
	waiting  int
}

// mayCount reports whether the credentials of session allow countQueued.
func mayCount(b *bus.Bus, session, pool string) bool {
	return b.Permissions.May(subjects.PoolStream.ConsumerInfo(pool)) &&
		b.Permissions.May(subjects.PoolStream.Reader(subjects.Peeker(subjects.Counter(session)), subjects.Pool(pool, subjects.Any)))
}

// countQueued reads a pool's queues as session, and takes nothing from them.
//
// The server's own figures would not do. They include the empty messages that replace stopped
// jobs and the jobs that were started early, they count a shared message as one, and there are
// none before the first runner.
func countQueued(ctx context.Context, b *bus.Bus, session, pool string) (Count, error) {
	var queues []stored
	var since time.Time
	for _, name := range []Name{{Pool: pool}, {Pool: pool, ForWorkers: true}} {
		for _, stream := range streams(b) {
			queue, err := readStored(ctx, b, session, name, stream)
			if err != nil {
				return Count{}, err
			}
			if len(queue.messages) == 0 {
				continue
			}
			if first := queue.messages[0].queuedAt; since.IsZero() || first.Before(since) {
				since = first
			}
			queues = append(queues, queue)
		}
	}
	if len(queues) == 0 {
		return Count{}, nil
	}
	startedEarly := map[string]bool{}
	notes := subjects.StartedEarly(pool, subjects.Any, subjects.Any, subjects.Any)
	err := b.ScanSince(ctx, subjects.ClaimStream, notes, since, func(note *bus.Stored) { // a note is always later than its job
		startedEarly[subjects.ClaimedID(note.Subject)] = true
	})
	var count Count
	for _, queue := range queues {
		queue.messages = slices.DeleteFunc(queue.messages, func(m storedMessage) bool { return startedEarly[m.id] })
		err = errors.Join(err, queue.leaveOutDone(ctx, b))
		queue.addTo(&count)
	}
	return count, err
}

// leaveOutDone takes out of the count those jobs of shared messages that need the queue no longer.
func (s stored) leaveOutDone(ctx context.Context, b *bus.Bus) error {
	const maxConcurrent = 16
	claims := NewClaims(b)
	var reads errgroup.Group
	reads.SetLimit(maxConcurrent)
	for i := range s.messages {
		if m := &s.messages[i]; m.shared != nil {
			reads.Go(func() error {
				log := claims.logOf(m.shared[0])
				err := log.refresh(ctx)
				m.waiting = len(slices.DeleteFunc(m.shared, func(job Job) bool { return log.isDone(job.ID) }))
				return err
			})
		}
	}
	return reads.Wait()
}

func (s stored) addTo(count *Count) {
	unacknowledged := s.unacknowledged
	for _, m := range s.messages {
		if m.sequence <= s.delivered && m.waiting > 0 {
			if unacknowledged <= 0 && m.shared == nil { // the server has yet to remove it; see bus.Peek
				continue
			}
			unacknowledged--
		}
		for range m.waiting {
			count.Add(s.forWorkers, m.queuedAt)
		}
	}
}

func readStored(ctx context.Context, b *bus.Bus, session string, name Name, stream subjects.Stream) (stored, error) {
	queue := stored{forWorkers: name.ForWorkers}
	peek := bus.Peek{Stream: stream, Filter: name.filter(stream, subjects.Any), Session: subjects.Counter(session), HeadersOnly: true}
	var noStream bool
	err := b.Retry(ctx, "read the queue of pool "+name.Pool, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		consumer, err := b.JetStream().Consumer(ctx, string(stream), name.token())
		noStream = errors.Is(err, jetstream.ErrStreamNotFound) // a home's own broker makes it for the first pool
		if noStream || errors.Is(err, jetstream.ErrConsumerNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		info := consumer.CachedInfo()
		queue.delivered = info.Delivered.Stream
		queue.unacknowledged = info.NumAckPending
		peek.After = info.AckFloor.Stream
		peek.Served = true
		return nil
	})
	if err != nil || noStream {
		return queue, err
	}
	err = b.Peek(ctx, peek, func(m *bus.Stored) bool {
		if m.Header.Get(bodySizeHeader) != "0" { // an empty message has replaced a job that was stopped
			queue.messages = append(queue.messages, storedMessage{id: messageID(m), sequence: m.Sequence, queuedAt: m.Time, shared: sharedJobs(m), waiting: 1})
		}
		return true
	})
	return queue, err
}

// bodySizeHeader is what the server adds to a message that it delivers without its body.
const bodySizeHeader = "Nats-Msg-Size"
