package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/internal/screen"
)

// connect returns the connection to an agent that has just started. When the agent's
// output ends or breaks the protocol, the conversation fails.
func (c *conversation) connect(p *process, permissions *permissions) *acp.Connection {
	handle := func(ctx context.Context, method string, params json.RawMessage) (any, *acp.RequestError) {
		if method == acp.ClientMethodFsWriteTextFile && c.task.Definition.EchoesWrites {
			return acp.WriteTextFileResponse{}, nil
		}
		if method != acp.ClientMethodSessionRequestPermission { // the agent is offered no files and no terminals
			return nil, acp.NewMethodNotFound(method)
		}
		var request acp.RequestPermissionRequest
		if err := json.Unmarshal(params, &request); err != nil {
			return nil, acp.NewInvalidParams(err.Error())
		}
		return acp.RequestPermissionResponse{Outcome: permissions.answer(ctx, request)}, nil
	}
	fromAgent, toSDK := io.Pipe()
	stdio := &stream{stdin: p.stdin, stdout: p.stdout, maxOutput: c.task.MaxOutput, maxUnanswered: c.task.MaxRequests}
	conn := acp.NewConnection(handle, stdio, fromAgent)
	conn.SetLogger(slog.New(slog.DiscardHandler))
	go func() { // ends with the agent, or else with this process
		err := stdio.read(c.onUpdate, toSDK)
		if errors.Is(err, errEnded) {
			err = errors.New(p.describeEnd(c.task.Definition) + c.recorder.lastWords())
		}
		c.fail(err)
	}()
	return conn
}

// call sends a request, and returns the response or the cause of ctx's end.
func call[R any](ctx context.Context, conn *acp.Connection, method string, params any) (R, error) {
	type response struct {
		value R
		err   error
	}
	// The SDK's write takes no context, and blocks if the agent does not read.
	responses := make(chan response, 1)
	go func() {
		value, err := acp.SendRequest[R](conn, context.WithoutCancel(ctx), method, params)
		responses <- response{value, explain(method, err)}
	}()
	select {
	case r := <-responses:
		return r.value, r.err
	case <-ctx.Done():
	}
	// An agent may answer and exit at once, and then its answer is still inside the SDK.
	const lastChance = 250 * time.Millisecond
	select {
	case r := <-responses:
		return r.value, r.err
	case <-time.After(lastChance):
		var none R
		return none, context.Cause(ctx)
	}
}

// explain puts an agent's error into words that follow its name.
func explain(method string, err error) error {
	failure, ok := errors.AsType[*acp.RequestError](err)
	if !ok {
		return err
	}
	said := screen.Line(masked(failure.Message + " " + string(failure.Data)))
	if failure.Code == acp.NewAuthRequired(nil).Code {
		return fmt.Errorf("is not logged in on the machine where it ran: %s", said)
	}
	return fmt.Errorf("answered %s with an error: %s", method, said)
}
