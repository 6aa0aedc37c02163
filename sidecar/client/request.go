package client

import (
	"cmp"
	"context"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
)

// newRequest returns a pointer to what is sent for an operation's parameters. For most
// that is params itself. One that starts a process has room for what the client adds.
func newRequest(params any) any {
	switch p := params.(type) {
	case *codec.StartParams:
		return &protocol.StartRequest{StartParams: *p}
	case *codec.GroupStartParams:
		return &protocol.GroupStartRequest{GroupRef: p.GroupRef, Jobs: p.Jobs, Until: p.Until, StartRequest: protocol.StartRequest{StartParams: p.StartParams}}
	case *codec.DaemonStartParams:
		return &protocol.DaemonStartRequest{DaemonStartParams: *p}
	case *codec.DaemonRestartParams:
		return &protocol.DaemonRestartRequest{DaemonRestartParams: *p}
	}
	return params
}

// complete adds to a request what only the client knows: who is calling, and a key by
// which the sidecar can tell a repeat.
func (c *Client) complete(ctx context.Context, request any) error {
	if caller := callerField(request); caller != nil {
		*caller = protocol.CallerFrom(ctx)
		if *caller == nil && c.transport.local() {
			*caller = procstate.OwnCaller()
		}
	}
	switch r := request.(type) {
	case *protocol.StartRequest:
		r.Trace(os.Getenv(ids.TraceVariable))
		if err := c.attachFiles(ctx, r); err != nil {
			return err
		}
		return c.uploadStdin(ctx, r)
	case *protocol.GroupStartRequest:
		return c.completeGroup(ctx, r)
	case *protocol.SubmitParams:
		return c.uploadStdin(ctx, &r.StartRequest)
	case *protocol.DaemonStartRequest:
		r.Call = cmp.Or(r.Call, ids.RandomToken())
	case *protocol.DaemonRestartRequest:
		r.Call = cmp.Or(r.Call, ids.RandomToken())
	case *codec.SessionNewParams:
		r.RequestID = cmp.Or(r.RequestID, ids.RandomToken())
	case *codec.WorkTakeParams:
		r.RequestID = cmp.Or(r.RequestID, ids.RandomToken())
	case *codec.WorkBeatParams:
		r.RequestID = cmp.Or(r.RequestID, ids.RandomToken())
	case *codec.InputParams:
		r.RequestID = cmp.Or(r.RequestID, ids.RandomToken())
	}
	return nil
}

// callerField returns the field of a request that holds its Caller, or nil if it has none.
func callerField(request any) **protocol.Caller {
	switch r := request.(type) {
	case *protocol.StartRequest:
		return &r.Caller
	case *protocol.GroupStartRequest:
		return &r.Caller
	case *protocol.DaemonStartRequest:
		return &r.Caller
	case *protocol.DaemonRestartRequest:
		return &r.Caller
	}
	return nil
}
