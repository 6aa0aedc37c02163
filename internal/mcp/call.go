package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/sidecar/client"
)

// arguments are those of a tool call, each still encoded.
type arguments map[string]json.RawMessage

// text returns an argument if it is a string. Binding reports one that is not.
func (a arguments) text(name string) (text string) {
	_ = json.Unmarshal(a[name], &text)
	return text
}

// call is one tool call under way.
type call struct {
	*server
	tool    string
	request *sdk.CallToolRequest
	// given are the arguments as the model wrote them, and args as they are bound.
	given, args arguments
	stamp       json.RawMessage
	from        harness.Conversation
	sidecar     *client.Client
	// results takes what the handler returns. Only the first counts.
	results  chan *sdk.CallToolResult
	received func() error
}

const progressEvery = 2 * time.Second

func (s *server) handler(t tool) sdk.ToolHandler {
	return func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		c := &call{server: s, tool: t.name, request: request, results: make(chan *sdk.CallToolResult, 2), received: s.outcomes.of(request.Extra)}
		action, err := c.read(t, request.Params)
		if err == nil {
			err = c.place(action, request)
		}
		if errors.Is(err, errNeedsRoots) {
			return askForRoots(), nil
		} else if err != nil {
			return s.failure(err), nil
		}
		// The call outlives its handler, since it acknowledges after the reply is written.
		s.calls.Go(func() {
			if err := c.perform(ctx, action); err != nil {
				c.results <- s.failure(err)
			}
		})
		for began := time.Now(); ; {
			select {
			case result := <-c.results:
				return result, nil
			case <-time.After(progressEvery):
				reportProgress(ctx, request, time.Since(began).Round(time.Second))
			}
		}
	}
}

func reportProgress(ctx context.Context, request *sdk.CallToolRequest, waited time.Duration) {
	if token := request.Params.GetProgressToken(); token != nil {
		_ = request.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ // a broken connection ends the call
			ProgressToken: token, Progress: waited.Seconds(), Message: fmt.Sprintf("still waiting after %s", waited),
		})
	}
}

func (s *server) failure(err error) *sdk.CallToolResult {
	failed := *codec.AsError(err)
	failed.Message = s.toolNames.Replace(failed.Message)
	text := codec.JSON.Encode(codec.Failure{Error: &failed})
	return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: string(text)}}}
}

// read takes a request apart, and returns the action that it asks for.
func (c *call) read(t tool, params *sdk.CallToolParamsRaw) (a action, err error) {
	if len(params.Arguments) > 0 && json.Unmarshal(params.Arguments, &c.args) != nil {
		return a, codec.InvalidArgument.Errorf("the arguments must be an object")
	}
	maps.DeleteFunc(c.args, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	if c.Harness != "" {
		if stamp, stamped := c.args[harness.StampKey]; stamped {
			_ = json.Unmarshal(stamp, &c.from) // a bad one names no conversation
			c.stamp = stamp
			delete(c.args, harness.StampKey)
		} else {
			c.from.ID, _ = params.Meta["threadId"].(string) // as Codex sends it
		}
		if c.from.ID == "" {
			return a, codec.Unavailable.Errorf("jobcar's %s adapter did not say which conversation this is; `jobcar doctor` checks it", c.Harness)
		}
	}
	c.given = maps.Clone(c.args)
	if a, err = t.choose(c.args); err != nil {
		return a, err
	}
	var names []string
	for _, p := range a.params {
		names = append(names, p.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.args)) {
		if !slices.Contains(names, name) {
			return a, codec.InvalidArgument.Errorf("unknown parameter %.64q; %s takes [%s]", name, a.name, strings.Join(names, ", "))
		}
	}
	return a, nil
}

// session returns the name of a conversation's session.
func (s *server) session(from harness.Conversation) string {
	if from.ID == "" {
		return cmp.Or(s.Client.Session, s.fresh)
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

func (c *call) perform(ctx context.Context, a action) error {
	run, err := a.bind(codec.JSON.Encode(c.args))
	if err != nil {
		return err
	}
	if c.sidecar, err = c.connect(ctx, c.from); err != nil {
		return err
	}
	defer c.sidecar.Close()
	return run(ctx, c)
}

// isHanded reports whether a hook has already given the harness this batch.
func (c *call) isHanded(deliveryID string) bool {
	if c.Harness == "" || deliveryID == "" {
		return false
	}
	desk, err := harness.DeskOf(c.Client.Home, c.session(c.from))
	return err == nil && desk.Handed(deliveryID)
}

// ridePatience bounds the look for results that can ride on a reply.
const ridePatience = 2 * time.Second

// answer sends a reply, and returns nil once the client has received it. Without
// an adapter, whatever else is ready rides on it.
func (c *call) answer(ctx context.Context, r reply) error {
	send := sync.OnceValue(func() error {
		result, offers := r.result(c.Config)
		if c.results <- result; !offers {
			return nil
		}
		return c.received()
	})
	if _, isBatch := r.body.(*codec.Batch); c.Harness == "" && !isBatch {
		ctx, cancel := context.WithTimeout(ctx, ridePatience)
		defer cancel()
		// If this fails, the results stay for a later reply.
		_, _ = client.Consume(ctx, c.sidecar, codec.OpInbox, codec.InboxParams{MaxChars: c.MaxChars / 2}, func(batch *codec.Batch) error {
			r.rider = batch.Message
			return send()
		})
	}
	return send()
}
