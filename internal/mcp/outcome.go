package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// cancelWindow is how long after a reply a cancellation may still arrive. A client that
// cancels a call while its reply is on the way throws that reply away.
const cancelWindow = 100 * time.Millisecond

var errNotReceived = errors.New("the client did not receive the reply")

// outcomes wraps a transport, to find out whether the client got the reply to each tool
// call. The SDK does not tell a handler that.
type outcomes struct {
	transport sdk.Transport
	sdk.Connection

	mu   sync.Mutex
	open map[jsonrpc.ID]*outcome
	// byCall lets a handler, which is not told its request's id, find its own.
	byCall map[*sdk.RequestExtra]*outcome
}

// outcome is what becomes of one reply. All but known is guarded by outcomes.mu.
type outcome struct {
	id       jsonrpc.ID
	call     *sdk.RequestExtra
	written  bool
	received bool // valid once known is closed
	known    chan struct{}
}

func newOutcomes(transport sdk.Transport) *outcomes {
	return &outcomes{transport: transport, open: map[jsonrpc.ID]*outcome{}, byCall: map[*sdk.RequestExtra]*outcome{}}
}

func (t *outcomes) Connect(ctx context.Context) (_ sdk.Connection, err error) {
	t.Connection, err = t.transport.Connect(ctx)
	return t, err
}

func (t *outcomes) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := t.Connection.Read(ctx)
	if err != nil && !errors.Is(err, io.EOF) && ctx.Err() == nil {
		return nil, fmt.Errorf("cannot read a JSON-RPC message from the client: %w", err)
	}
	request, ok := message.(*jsonrpc.Request)
	if !ok {
		return message, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch request.Method {
	case "notifications/cancelled":
		var params sdk.CancelledParams
		_ = json.Unmarshal(request.Params, &params) // the SDK reports a bad one
		id, _ := jsonrpc.MakeID(params.RequestID)
		t.decide(t.open[id], false)
	case "tools/call":
		// A client that makes a new call has not cancelled those that were already answered.
		for _, earlier := range t.open {
			if earlier.written {
				t.decide(earlier, true)
			}
		}
		if request.IsCall() && t.open[request.ID] == nil {
			o := &outcome{id: request.ID, call: &sdk.RequestExtra{}, known: make(chan struct{})}
			request.Extra = o.call
			t.open[o.id] = o
			t.byCall[o.call] = o
		}
	}
	return message, err
}

func (t *outcomes) Write(ctx context.Context, message jsonrpc.Message) error {
	response, ok := message.(*jsonrpc.Response)
	if !ok {
		return t.Connection.Write(ctx, message)
	}
	t.mu.Lock()
	o := t.open[response.ID]
	t.mu.Unlock()
	err := t.Connection.Write(ctx, message)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil || response.Error != nil {
		t.decide(o, false)
	} else if o != nil {
		o.written = true
		time.AfterFunc(cancelWindow, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.decide(o, true)
		})
	}
	return err
}

// decide records an outcome, unless it is already known. The caller holds mu.
func (t *outcomes) decide(o *outcome, received bool) {
	if o != nil && t.open[o.id] == o {
		delete(t.open, o.id)
		delete(t.byCall, o.call)
		o.received = received
		close(o.known)
	}
}

// end decides every open outcome, once nothing more is read or written.
func (t *outcomes) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, o := range t.open {
		t.decide(o, o.written)
	}
}

// of returns a function that waits for the outcome of a call's reply.
func (t *outcomes) of(call *sdk.RequestExtra) (await func() error) {
	t.mu.Lock()
	o := t.byCall[call]
	t.mu.Unlock()
	return func() error {
		if o != nil { // nil means that it was cancelled before its handler began
			<-o.known
			if o.received {
				return nil
			}
		}
		return errNotReceived
	}
}
