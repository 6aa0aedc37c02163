package pool

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// handOverTimeout is how long a delivered job waits for a call of Take, before it is put back.
const handOverTimeout = 50 * time.Millisecond

// fetchOnDemand makes a pull request whenever Take wants jobs and none is open.
//
// A request stays open when that Take has returned, and serves the next ones. Cancelling it
// could lose a job that is on its way, which would then wait for ackWait.
func (q *Queue) fetchOnDemand(stream subjects.Stream) {
	for {
		var limit int
		select {
		case limit = <-q.wanted:
		case <-q.closed.Done():
			return
		}
		err := q.bus.Retry(q.closed, "take a job from pool "+q.name.Pool, func(ctx context.Context) error {
			received, err := q.fetch(ctx, stream, limit)
			if received > 0 {
				return nil // Take asks again if it still wants some
			}
			return err
		})
		if err != nil {
			select {
			case q.failed <- err:
			case <-q.closed.Done():
			}
		}
	}
}

// fetch makes one pull request, and hands each message to Take or puts it back.
func (q *Queue) fetch(ctx context.Context, stream subjects.Stream, limit int) (received int, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	asked := time.Now()
	// A pull request is lost with its consumer's leader, and only missed heartbeats show that.
	batch, err := q.consumers[stream].Fetch(limit, jetstream.FetchContext(ctx), jetstream.FetchHeartbeat(3*time.Second))
	if err != nil {
		return 0, err
	}
	wait := handOverTimeout
	for msg := range batch.Messages() {
		meta, err := msg.Metadata()
		if err != nil {
			continue // it is not from JetStream
		}
		received++
		ref := bus.Ref{Subject: msg.Subject(), Sequence: meta.Sequence.Stream}
		d := delivery{
			Msg: msg, stream: stream, stored: &bus.Stored{Ref: ref, Header: msg.Headers(), Data: msg.Data(), Time: meta.Timestamp},
			behind: meta.NumPending, redelivered: meta.NumDelivered > 1, askedAt: asked,
		}
		if q.handOver(d, wait) {
			wait = handOverTimeout
		} else {
			q.putBack(msg, stream, d.stored)
			wait = 0 // the rest of the batch does not wait as well
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return received, nil
	}
	return received, batch.Error()
}

// handOver reports whether a call of Take has received d within the wait.
func (q *Queue) handOver(d delivery, wait time.Duration) bool {
	select {
	case q.delivered <- d:
		return true
	default:
	}
	select {
	case q.delivered <- d:
		return true
	case <-time.After(wait):
	case <-q.closed.Done():
	}
	return false
}
