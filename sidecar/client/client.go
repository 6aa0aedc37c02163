// Package client calls a jobcar sidecar: over its local socket (Connect), or
// over NATS from anywhere (OverNATS). It does not link the NATS server.
//
// A call outlasts the death of the sidecar: it is sent again, and a repeat never
// starts a second job or takes a second result. A result is consumed only after
// the caller's code has had it; a call that is cancelled consumes nothing.
// Errors are *codec.Error.
package client

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// transport carries calls to one sidecar.
type transport interface {
	// call returns the body of the reply.
	call(ctx context.Context, op string, body []byte) ([]byte, error)
	// hold makes a new holder present, until the returned function is called. Its
	// context ends early if the sidecar is shut down.
	hold(ctx context.Context) (holder string, held context.Context, drop func())
	// handling keeps the holder present while no call is under way.
	handling(holder string) (done func())
	// release tells the sidecar that the holder is gone, if it can be reached.
	release(holder string)
	local() bool
	close()
}

// Client is safe for concurrent use.
type Client struct{ transport transport }

// Close ends the client's calls. Jobs go on running.
func (c *Client) Close() { c.transport.close() }

// Call performs any operation. A result in its reply is only offered: see Consume.
func Call[P, R any](ctx context.Context, c *Client, op codec.Op[P, R], params P) (*R, error) {
	reply, err := call[R](ctx, c, op.Name, newRequest(&params))
	if err == nil {
		err = c.fetch(ctx, reply)
	}
	return reply, err
}

// call sends a request, as newRequest returns it, and decodes the reply.
func call[R any](ctx context.Context, c *Client, op string, request any) (*R, error) {
	if err := c.complete(ctx, request); err != nil {
		return nil, err
	}
	ctx, cancel := c.withCallTimeout(ctx, request)
	defer cancel()
	body, err := c.send(ctx, op, request)
	if err != nil {
		return nil, err
	}
	reply := new(R)
	if err := marshal.Unpack(body, reply); err != nil {
		return nil, codec.Internal.Errorf("cannot read the reply to %s: %v", op, err)
	}
	return reply, nil
}

type startedKey struct{}

// OnStarted returns a context with which a foreground Start on a local client
// reports its job's id, as soon as there is one. The function must not block.
func OnStarted(ctx context.Context, started func(jobID string)) context.Context {
	return context.WithValue(ctx, startedKey{}, started)
}
