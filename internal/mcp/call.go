package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/harness/hook"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/shown"
	"github.com/jobcar/jobcar/sidecar/client"
)

// call is one attempt at a tool call. A call that needs an answer from the client
// is attempted again with it.
type call struct {
	*server
	request *sdk.CallToolRequest
	args    arguments
	from    harness.Conversation
	answers sdk.InputResponseMap
	began   time.Time
	clock   *clock
	sidecar *client.Client
	// started is the id of the job that a foreground start has started.
	started atomic.Pointer[string]
	// sandbox is the program and arguments that confine the call's command, if any.
	sandbox []string
	// results takes what the handler is to return. Only the first value is used.
	results chan *sdk.CallToolResult
	// received waits until it is known whether the client got the reply.
	received func() error
}

const progressEvery = 2 * time.Second

func (s *server) handler(t tool) sdk.ToolHandler {
	return func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		answers := answersIn(request)
		for {
			c := &call{
				server: s, request: request, answers: answers, began: time.Now(),
				results: make(chan *sdk.CallToolResult, 2), received: s.outcomes.of(request.Extra),
			}
			result := c.attempt(ctx, t)
			if len(result.InputRequests) == 0 || retriesItself(request) {
				return result, nil
			}
			if err := askDirectly(ctx, request.Session, result.InputRequests, answers); err != nil {
				return s.failure(err), nil
			}
		}
	}
}

// attempt performs the call, and reports progress until it has a result.
func (c *call) attempt(ctx context.Context, t tool) *sdk.CallToolResult {
	// The call outlives its handler, since it acknowledges after the reply is written.
	c.calls.Go(func() {
		err := c.perform(ctx, t)
		if needed, ok := errors.AsType[*question](err); ok {
			c.results <- needed.result(c.answers)
		} else if err != nil {
			c.results <- c.failure(err)
		}
	})
	for {
		select {
		case result := <-c.results:
			return result
		case <-time.After(progressEvery):
			reportProgress(ctx, c.request, time.Since(c.began).Round(time.Second))
		}
	}
}

func reportProgress(ctx context.Context, request *sdk.CallToolRequest, waited time.Duration) {
	if token := request.Params.GetProgressToken(); token != nil {
		_ = request.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ // if the connection is broken, the call ends anyway
			ProgressToken: token, Progress: waited.Seconds(), Message: fmt.Sprintf("still waiting after %s", waited),
		})
	}
}

func (s *server) failure(err error) *sdk.CallToolResult {
	failed := *codec.AsError(err)
	failed.Message = s.toolNames.Replace(failed.Message)
	text := marshal.JSON.Encode(codec.Failure{Error: &failed})
	return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: string(text)}}}
}

// read parses a request, and returns the action that it asks for.
func (c *call) read(t tool, params *sdk.CallToolParamsRaw) (a action, err error) {
	if len(params.Arguments) > 0 && json.Unmarshal(params.Arguments, &c.args) != nil {
		return a, codec.InvalidArgument.Errorf("the arguments must be an object")
	}
	c.args.dropNulls()
	if err := c.identify(params.Meta); err != nil {
		return a, err
	}
	if a, err = t.choose(c.args); err != nil {
		return a, err
	}
	return a, c.args.settle(a.name, a.params)
}

// identify finds out which conversation the call is from.
func (c *call) identify(meta sdk.Meta) (err error) {
	if c.Harness == nil {
		c.from.Dir = harness.ProjectDir(meta)
		return nil
	}
	stamp := c.args[harness.StampKey]
	delete(c.args, harness.StampKey)
	c.from, err = c.Harness.Identify(stamp, meta)
	return err
}

// session returns the name of a conversation's session.
func (s *server) session(from harness.Conversation) string {
	if from.ID == "" {
		return cmp.Or(s.Client.Session, s.defaultSession)
	}
	return from.Session(s.Harness, s.Client.Session)
}

// connect reaches a conversation's session. Each call has a connection of its
// own, so that an idle server keeps no sidecar from leaving.
func (s *server) connect(ctx context.Context, from harness.Conversation) (*client.Client, error) {
	options := s.Client
	options.Session = s.session(from)
	if from.ID == "" {
		return client.Connect(ctx, options)
	}
	sidecar, err := client.Connect(ctx, options)
	if err == nil {
		if _, err = from.Enter(ctx, sidecar); err != nil {
			sidecar.Close()
		}
	}
	return sidecar, err
}

func (c *call) perform(ctx context.Context, t tool) error {
	a, err := c.read(t, c.request.Params)
	if err != nil {
		return err
	}
	run, err := a.bind(marshal.JSON.Encode(c.args))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.clock = startClock(c.MaxWait+overrun, func() { cancel(errTimedOut) })
	defer c.clock.stop()
	if c.sidecar, err = c.connect(ctx, c.from); err == nil {
		defer c.sidecar.Close()
		err = run(ctx, c)
	}
	if err != nil && errors.Is(context.Cause(ctx), errTimedOut) {
		return c.timeoutError()
	}
	return err
}

// hooksDeliver reports whether a hook has already shown the harness this batch.
func (c *call) hooksDeliver(deliveryID string) bool {
	return c.Harness != nil && deliveryID != "" && hook.IsDelivering(c.Client.Home, c.session(c.from), deliveryID)
}

// reader returns how far the calling conversation has read in its jobs.
func (c *call) reader() shown.Reader {
	return shown.NewReader(home.Home(c.Client.Home), c.session(c.from), c.from.ID)
}

// piggybackTimeout bounds the check for results that can be added to a reply.
const piggybackTimeout = 2 * time.Second

// answer sends a reply, and returns nil once the client has received it. Without an
// adapter to deliver them, any other results that are ready are added to the reply.
func (c *call) answer(ctx context.Context, r reply) error {
	c.recordSandbox(r.body)
	send := sync.OnceValue(func() error {
		// Looks are recorded first, since the model's next call may come before the outcome is known.
		before := c.reader().Record(ctx, r.allLooks())
		c.results <- r.result(c.Config)
		if !r.offers() && len(before) == 0 {
			return nil
		}
		err := c.received()
		if err != nil {
			return errors.Join(err, c.reader().Restore(context.WithoutCancel(ctx), before))
		}
		return nil
	})
	if _, isBatch := r.body.(*codec.Batch); c.Harness == nil && !isBatch {
		ctx, cancel := context.WithTimeout(ctx, piggybackTimeout)
		defer cancel()
		// If this fails, the results stay for a later reply.
		_, _ = client.Consume(ctx, c.sidecar, codec.OpInbox, codec.InboxParams{MaxChars: c.MaxChars / 2, GroupsOnce: true}, func(batch *codec.Batch) error {
			r.piggyback = batch
			return send()
		})
	}
	return send()
}
