package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
)

// longWait is the length of one blocking request, of a caller that waits for good.
const longWait = time.Hour

// Sink takes batches. Returning nil consumes one. After any other error the same
// batch comes again, unless that error is Fatal or ErrManualAck.
//
// A sink that records DeliveryID together with the batch, and skips an id that
// it already has, gets each result exactly once through any crash.
type Sink interface {
	Deliver(ctx context.Context, batch *codec.Batch) error
}

// SinkFunc makes a function a Sink.
type SinkFunc func(ctx context.Context, batch *codec.Batch) error

// Deliver calls f.
func (f SinkFunc) Deliver(ctx context.Context, batch *codec.Batch) error { return f(ctx, batch) }

// Fatal marks a sink's error as not worth a retry. The batch stays unconsumed.
func Fatal(err error) error { return backoff.Permanent(err) }

// Inbox gives sink what is ready, as one batch, and returns that batch. The
// sink is not called with an empty one.
func (c *Client) Inbox(ctx context.Context, p codec.InboxParams, sink Sink) (*codec.Batch, error) {
	if p.Peek {
		return Call(ctx, c, codec.OpInbox, p)
	}
	h := c.newHolder(ctx)
	defer h.close()
	batch, err := h.deliver(p, sink)
	if errors.Is(err, ErrManualAck) {
		err = nil
	}
	return batch, err
}

// Follow gives sink each batch as it comes, until ctx ends, the sidecar is shut
// down, the sink fails for good, or the session leaves p.Epoch if that is set.
// Of several followers of a session, only the newest is served.
func (c *Client) Follow(ctx context.Context, p codec.InboxParams, sink Sink) error {
	h := c.newHolder(ctx)
	defer h.close()
	p.Following = time.Now().UnixNano()
	p.WaitMS = longWait.Milliseconds()
	p.Peek = false
	for outage := newRetryBackoff(); ; {
		batch, err := h.deliver(p, sink)
		p.Seen = ""
		switch {
		case h.ctx.Err() != nil:
			return context.Cause(h.ctx)
		case errors.Is(err, ErrManualAck):
			p.Seen = batch.DeliveryID
		case batch == nil && isTransient(err):
			h.pause(outage.NextBackOff())
			continue
		case err != nil:
			return err
		case p.Epoch != 0 && batch.Empty() && batch.Epoch != p.Epoch:
			return nil
		}
		outage.Reset()
	}
}

// deliver retries a failing sink by asking again, so that each try passes the
// epoch fence, and none is made once somebody has acknowledged the batch.
func (h *holder) deliver(p codec.InboxParams, sink Sink) (*codec.Batch, error) {
	for delays := newRetryBackoff(); ; p.WaitMS = 0 {
		batch, err := claim(h, codec.OpInbox, p)
		if err != nil || batch.Empty() {
			return batch, err
		}
		var refusal error
		err = h.handOver(batch, p.Following == 0, func() error {
			refusal = sink.Deliver(h.ctx, batch)
			return refusal
		})
		if fatal, ok := errors.AsType[*backoff.PermanentError](refusal); ok {
			return batch, fatal.Err
		}
		if refusal == nil || errors.Is(refusal, ErrManualAck) {
			return batch, err
		}
		p.Retry = refusal.Error()
		h.pause(delays.NextBackOff())
		if h.ctx.Err() != nil {
			return batch, context.Cause(h.ctx)
		}
	}
}

func (h *holder) pause(d time.Duration) {
	defer h.client.transport.handling(h.name)()
	select {
	case <-time.After(d):
	case <-h.ctx.Done():
	}
}

// retryBackoff is 500 ms, doubling to 30 s, plus 0 to 200 ms, for ever.
type retryBackoff struct{ backoff.BackOff }

func newRetryBackoff() retryBackoff {
	return retryBackoff{backoff.NewExponentialBackOff(backoff.WithInitialInterval(500*time.Millisecond), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(30*time.Second), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))}
}

func (p retryBackoff) NextBackOff() time.Duration {
	return p.BackOff.NextBackOff() + rand.N(200*time.Millisecond)
}
