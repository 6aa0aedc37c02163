package mcp

import (
	"cmp"
	"context"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
)

// tool is one action, or several that the argument op chooses between.
type tool struct {
	name, description string
	hints             sdk.ToolAnnotations
	actions           []action
	// forGroup, if set, takes the place of the only action in a call that has groupParam.
	forGroup   *action
	groupParam string
	// advertised are the parameters in its schema. The actions' others are accepted too.
	advertised []advert
}

const opParam = "op"

func (t tool) ops() (names []string) {
	for _, a := range t.actions {
		names = append(names, a.name)
	}
	return names
}

// choose returns the action that args ask for, and takes op out of them.
func (t tool) choose(args arguments) (action, error) {
	if t.forGroup != nil && args.has(t.groupParam) {
		return *t.forGroup, nil
	}
	if len(t.actions) == 1 {
		delete(args, t.groupParam) // it is an empty placeholder, if it is there
		return t.actions[0], nil
	}
	at := slices.Index(t.ops(), strings.ToLower(strings.TrimSpace(args.text(opParam))))
	delete(args, opParam)
	if at < 0 {
		return action{}, codec.InvalidArgument.Errorf("%s must be one of %s", opParam, strings.Join(t.ops(), ", "))
	}
	return t.actions[at], nil
}

// action is an operation as a tool performs it.
type action struct {
	name   string
	params []protocol.Param // those that a model may give
	// bind checks the arguments, and returns the work to do.
	bind func(args []byte) (func(context.Context, *call) error, error)
}

func newAction[P, R any](op codec.Op[P, R], run func(context.Context, *call, P) error) action {
	return action{
		name: strings.TrimPrefix(op.Name, "hub_"), params: parametersOf(new(P)),
		bind: func(args []byte) (func(context.Context, *call) error, error) {
			var params P
			err := protocol.Bind(args, marshal.MaxDepth, &params)
			return func(ctx context.Context, c *call) error { return run(ctx, c, params) }, err
		},
	}
}

// parametersOf returns those that a model may give. The others are jobcar's own.
func parametersOf(params any) []protocol.Param {
	return slices.DeleteFunc(slices.Clone(protocol.ParamsOf(params)), func(p protocol.Param) bool { return p.Help == "" })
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
	return consumeAs(ctx, c, op, params, func(body *R) reply { return reply{body: body} })
}

// consumeAs is consume for a tool that makes its own reply from the operation's.
func consumeAs[P, R any](ctx context.Context, c *call, op codec.Op[P, R], params P, present func(*R) reply) error {
	_, err := client.Consume(ctx, c.sidecar, op, params, func(body *R) error {
		r := present(body)
		r.withheld = c.hooksDeliver(r.deliveryID())
		if r.withheld {
			return cmp.Or(c.answer(ctx, r), client.ErrManualAck)
		}
		return c.answer(ctx, r)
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
