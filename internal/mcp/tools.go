package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
)

const unverified = " `completed` means that the process ended well, not that its work was verified."

func (s *server) tools() []tool {
	var (
		readOnly = sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)}
		consumes = sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
		stops    = sdk.ToolAnnotations{DestructiveHint: new(true), IdempotentHint: true, OpenWorldHint: new(false)}
		changes  = sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
		runs     = sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(true)}
		noPolls  = " Not for polling: results come by themselves."
	)
	return []tool{
		newTool("job_start", runs, "Run a shell command as a job. Set background for anything that may take over 30 s, then go on working. "+
			"Do not poll or sleep for the result. "+s.howResultsArrive()+unverified, newAction(codec.OpStart, startJob)),
		newTool("job_list", readOnly, codec.OpList.Summary+"."+noPolls, plain(codec.OpList)),
		newTool("job_get", readOnly, "Show one job or daemon."+noPolls, plain(codec.OpGet)),
		newTool("job_output", readOnly, "Read a job's output so far. Pass next_offset back as offset to go on."+noPolls, newAction(codec.OpOutput, output)),
		newTool("job_wait", consumes, codec.OpWait.Summary+". Only for when you cannot go on without it."+unverified, waiting(codec.OpWait, consume)),
		newTool("job_stop", stops, codec.OpStop.Summary+".", plain(codec.OpStop)),
		newTool("job_input", runs, "Send text, keys, a signal or the end of input to a daemon, or a job started with stdin or pty.", newAction(codec.OpInput, sendInput)),
		newTool("daemon_start", runs, "Start a server or watcher that is meant to keep running. "+
			"If it is not ready within 2 s, you are told when it is, and also if it exits: do not poll.", newAction(codec.OpDaemonStart, startDaemon)),
		newTool("daemon_list", readOnly, codec.OpDaemonList.Summary+".", plain(codec.OpDaemonList)),
		newTool("daemon_status", readOnly, codec.OpDaemonStatus.Summary+"."+noPolls, plain(codec.OpDaemonStatus)),
		newTool("daemon_wait", readOnly, codec.OpDaemonWait.Summary+", such as a watcher's next build.", waiting(codec.OpDaemonWait, ask)),
		newTool("daemon_stop", stops, codec.OpDaemonStop.Summary+".", plain(codec.OpDaemonStop)),
		newTool("daemon_restart", runs, codec.OpDaemonRestart.Summary+".", newAction(codec.OpDaemonRestart, restartDaemon)),
		newTool("inbox", consumes, "Take the results and messages that are ready; with wait_ms, wait for some."+noPolls,
			newAction(codec.OpInbox, inbox).without("epoch", "max_chars")),
		newTool("hub", changes, "Coordinate jobs and subagents."+unverified,
			consuming(codec.OpHubJobs), waiting(codec.OpHubWait, consume), consuming(codec.OpHubCancel), waiting(codec.OpHubSend, consume), plain(codec.OpHubPeers), plain(codec.OpYield)),
		newTool("adopt", changes, "Bring a running job or dead letter of an earlier conversation into this one, when the user asks.",
			plain(codec.OpAdopt).without("from")), // only an operator takes from another session
		newTool("read", readOnly, "Read what a pointer in a job's result refers to, such as agent://ID.",
			newAction(codec.OpRead, read).with(protocol.ParamsOf(&codec.OutputParams{}), "offset")),
	}
}

// tool is one action, or several that the argument op chooses between.
type tool struct {
	name, description string
	hints             sdk.ToolAnnotations
	actions           []action
}

const opParam = "op"

func newTool(name string, hints sdk.ToolAnnotations, description string, actions ...action) tool {
	return tool{name, description, hints, actions}
}

// command returns what the command line calls the tool.
func (t tool) command() string {
	return strings.ReplaceAll(strings.TrimPrefix(t.name, "job_"), "_", " ")
}

func (t tool) ops() (names []string) {
	for _, a := range t.actions {
		names = append(names, a.name)
	}
	return names
}

// choose returns the action that args ask for, and takes op out of them.
func (t tool) choose(args arguments) (action, error) {
	if len(t.actions) == 1 {
		return t.actions[0], nil
	}
	at := slices.Index(t.ops(), strings.ToLower(strings.TrimSpace(args.text(opParam))))
	delete(args, opParam)
	if at < 0 {
		return action{}, codec.InvalidArgument.Errorf("%s must be one of %s", opParam, strings.Join(t.ops(), ", "))
	}
	return t.actions[at], nil
}

func (t tool) describe(prefix string) *sdk.Tool {
	description := t.description
	if len(t.actions) > 1 {
		for _, a := range t.actions {
			description += fmt.Sprintf("\n%s: %s.", a.name, a.summary)
		}
	}
	return &sdk.Tool{Name: prefix + t.name, Description: description, Annotations: &t.hints, InputSchema: t.inputSchema(), OutputSchema: t.outputSchema()}
}

// action is an operation as a tool performs it.
type action struct {
	name, summary string
	params        []protocol.Param // those that a model may give
	reply         any
	// bind checks the arguments, and returns the work to do.
	bind func(args []byte) (func(context.Context, *call) error, error)
}

func newAction[P, R any](op codec.Op[P, R], run func(context.Context, *call, P) error) action {
	params := slices.DeleteFunc(slices.Clone(protocol.ParamsOf(new(P))), func(p protocol.Param) bool { return p.Help == "" })
	return action{
		name: strings.TrimPrefix(op.Name, "hub_"), summary: op.Summary, params: params, reply: *new(R),
		bind: func(args []byte) (func(context.Context, *call) error, error) {
			var params P
			err := protocol.Bind(args, marshal.MaxDepth, &params)
			return func(ctx context.Context, c *call) error { return run(ctx, c, params) }, err
		},
	}
}

func (a action) without(names ...string) action {
	a.params = slices.DeleteFunc(a.params, func(p protocol.Param) bool { return slices.Contains(names, p.Name) })
	return a
}

// with adds a parameter that has no help of its own, and takes its description from
// others.
func (a action) with(others []protocol.Param, name string) action {
	a.params = append(a.params, others[slices.IndexFunc(others, func(p protocol.Param) bool { return p.Name == name })])
	return a
}

// plain is the action of an operation that offers no results.
func plain[P, R any](op codec.Op[P, R]) action {
	return newAction(op, func(ctx context.Context, c *call, params P) error { return ask(ctx, c, op, params) })
}

func ask[P, R any](ctx context.Context, c *call, op codec.Op[P, R], params P) error {
	body, err := client.Call(ctx, c.sidecar, op, params)
	if err != nil {
		return err
	}
	return c.answer(ctx, reply{body: body})
}

// consuming is the action of an operation whose reply may offer results.
func consuming[P, R any](op codec.Op[P, R]) action {
	return newAction(op, func(ctx context.Context, c *call, params P) error { return consume(ctx, c, op, params) })
}

func consume[P, R any](ctx context.Context, c *call, op codec.Op[P, R], params P) error {
	_, err := client.Consume(ctx, c.sidecar, op, params, func(body *R) error {
		if !c.hooksDeliver(any(body).(interface{ Delivery() string }).Delivery()) {
			return c.answer(ctx, reply{body: body})
		}
		return cmp.Or(c.answer(ctx, reply{body: body, withheld: true}), client.ErrManualAck)
	})
	return err
}

func inbox(ctx context.Context, c *call, params codec.InboxParams) error {
	params.MaxChars = c.MaxChars / 4 // a result's fields take more room than its notice
	if params.WaitMS > 0 {
		params.WaitMS = c.waitMS("wait_ms", params.WaitMS)
	}
	if params.Peek {
		return ask(ctx, c, codec.OpInbox, params)
	}
	return consume(ctx, c, codec.OpInbox, params)
}
