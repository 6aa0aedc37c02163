package client

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
)

// ErrManualAck is returned by a handler or a Sink that has the result, and will
// call Ack after its own commit. Until then the same batch is offered again.
var ErrManualAck = errors.New("the host acknowledges by itself")

// ackTimeout is how long an acknowledgement is tried through an outage.
const ackTimeout = 2 * time.Minute

// Consume performs an operation whose reply may offer results, and gives the
// reply to handle, which may be nil. If that succeeds, the results are consumed.
// Until then they are kept from other callers; after a failure they are not.
func Consume[P, R any](ctx context.Context, c *Client, op codec.Op[P, R], params P, handle func(*R) error) (*R, error) {
	h := c.newHolder(ctx)
	defer h.close()
	reply, err := claim(h, op, params)
	if err != nil {
		return nil, err
	}
	err = h.handOver(reply, true, func() error {
		if handle == nil {
			return nil
		}
		return handle(reply)
	})
	if errors.Is(err, ErrManualAck) {
		err = nil
	}
	return reply, err
}

// Ack consumes a batch that was left with ErrManualAck. It may be repeated.
func (c *Client) Ack(ctx context.Context, deliveryID string) (*codec.AckReply, error) {
	return Call(ctx, c, codec.OpAck, codec.AckParams{DeliveryID: deliveryID})
}

// holder is one caller's presence at the sidecar.
type holder struct {
	client *Client
	name   string
	ctx    context.Context // of the call, which the holder does not outlive
	drop   func()
	known  bool // the sidecar counts it as present
}

func (c *Client) newHolder(ctx context.Context) *holder {
	h := &holder{client: c}
	h.name, h.ctx, h.drop = c.transport.hold(ctx)
	return h
}

func (h *holder) close() {
	h.drop()
	if h.known {
		h.client.transport.release(h.name)
	}
}

// offering is a reply that can offer results.
type offering interface{ Delivery() string }

// claim performs an operation as the holder, so that what it offers is kept from other callers.
func claim[P, R any](h *holder, op codec.Op[P, R], params P) (*R, error) {
	request := newRequest(&params)
	holding, ok := request.(interface{ Held() *codec.Holding })
	if !ok {
		return nil, codec.InvalidArgument.Errorf("%s offers no results; use Call", op.Name)
	}
	holding.Held().Holder = h.name
	h.known = true
	reply, err := call[R](h.ctx, h.client, op.Name, request)
	if inbox, _ := request.(*codec.InboxParams); err == nil && codec.OrZero(inbox).Following == 0 {
		h.known = any(reply).(offering).Delivery() != ""
	}
	return reply, err
}

// handOver runs use, and then acknowledges what reply offers. If last is set, the
// acknowledgement also releases the holder.
func (h *holder) handOver(reply any, last bool, use func() error) error {
	ack := codec.AckParams{DeliveryID: reply.(offering).Delivery()}
	if ack.DeliveryID == "" {
		return use()
	}
	fault.At(fault.ClientReceived)
	defer h.client.transport.handling(h.name)()
	if err := h.client.fetch(h.ctx, reply); err != nil {
		return err
	}
	if err := use(); err != nil {
		return err
	}
	if last {
		ack.Release = h.name
	}
	// The host has it now, so a caller that has lost interest must still say so.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(h.ctx), ackTimeout)
	defer cancel()
	err := backoff.Retry(func() error {
		if cause := context.Cause(h.ctx); isDown(cause) {
			return backoff.Permanent(cause)
		}
		_, err := Call(ctx, h.client, codec.OpAck, ack)
		if !isTransient(err) {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(backoff.NewExponentialBackOff(backoff.WithInitialInterval(50*time.Millisecond)), ctx))
	if codec.NotFound.Is(err) { // its results were forgotten or adopted meanwhile
		return nil
	}
	h.known = h.known && (err != nil || !last)
	return err
}

// isTransient reports whether a call may work if it is simply tried again.
func isTransient(err error) bool { return codec.Unavailable.Is(err) && !isDown(err) }
