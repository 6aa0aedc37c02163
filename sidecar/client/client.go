// Package client calls a jobcar sidecar: over its local socket (Connect), or
// over NATS from anywhere (OverNATS). It does not link the NATS server.
//
// A call outlasts the death of the sidecar: it is sent again, and a repeat never
// starts a second job or takes a second result. A result is consumed only after
// the caller's code has had it; a call that is cancelled consumes nothing.
// Errors are *codec.Error.
package client

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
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
	reply, err := call(ctx, c, op, params)
	if err == nil {
		err = c.fetch(ctx, reply)
	}
	return reply, err
}

// complete adds to a request what only the client knows.
func (c *Client) complete(ctx context.Context, params any) error {
	switch p := params.(type) {
	case *codec.StartParams:
		p.Caller = c.caller(cmp.Or(p.Caller, protocol.CallerFrom(ctx)))
		p.Trace(os.Getenv(ids.TraceVariable))
		return c.upload(ctx, p)
	case *protocol.SubmitParams:
		return c.upload(ctx, &p.StartParams)
	case *codec.SessionNewParams:
		p.RequestID = cmp.Or(p.RequestID, codec.RandomToken())
	case *codec.InputParams:
		p.RequestID = cmp.Or(p.RequestID, codec.RandomToken())
	case *codec.DaemonStartParams:
		p.Call, p.Caller = cmp.Or(p.Call, codec.RandomToken()), c.caller(cmp.Or(p.Caller, protocol.CallerFrom(ctx)))
	case *codec.DaemonRestartParams:
		p.Call, p.Caller = cmp.Or(p.Call, codec.RandomToken()), c.caller(cmp.Or(p.Caller, protocol.CallerFrom(ctx)))
	}
	return nil
}

// caller returns the given one, or else this process if the sidecar is local.
func (c *Client) caller(given *codec.Caller) *codec.Caller {
	if given != nil || !c.transport.local() {
		return given
	}
	return OwnCaller()
}

// OwnCaller describes this process as the caller of a job. A local client does
// so for each start that has no Caller.
func OwnCaller() *codec.Caller {
	dir, _ := os.Getwd() // if it is gone, the sidecar says so
	return &codec.Caller{Dir: dir, Env: strings.Join(os.Environ(), "\x00"), State: procstate.Own()}
}

func call[P, R any](ctx context.Context, c *Client, op codec.Op[P, R], params P) (*R, error) {
	if err := c.complete(ctx, &params); err != nil {
		return nil, err
	}
	ctx, cancel := c.keepTimeout(ctx, &params)
	defer cancel()
	body, err := c.send(ctx, op.Name, &params)
	if err != nil {
		return nil, err
	}
	reply := new(R)
	if err := marshal.Unpack(body, reply); err != nil {
		return nil, codec.Internal.Errorf("cannot read the reply to %s: %v", op.Name, err)
	}
	return reply, nil
}

type startedKey struct{}

// OnStarted returns a context with which a foreground Start on a local client
// reports its job's id, as soon as there is one. The function must not block.
func OnStarted(ctx context.Context, started func(jobID string)) context.Context {
	return context.WithValue(ctx, startedKey{}, started)
}
