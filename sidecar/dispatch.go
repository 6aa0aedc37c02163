package sidecar

import (
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// request is one call, from the socket or the bus.
type request struct {
	op    string
	body  []byte
	owner string
	// session is the owner's, or nil if the owner is served elsewhere.
	session   *session
	operator  bool // it may look past its own session
	ownerless bool
	pooled    bool   // it was taken from a pool
	trace     string // from its header
	// socket is nil for a request from the bus.
	socket *socketConn
	// room is the most that the reply may take.
	room int
	// started tells a foreground caller its job's id, where the way allows.
	started func(jobID string)
	// function is the body of a job that the embedding program starts.
	function runner.Function
}

// reach says who may call an operation.
type reach int

const (
	anyOwner  reach = iota // any session, about its own jobs
	allowed                // a session served here, or one named in allow
	served                 // a session served here
	operators              // the sidecar's own user
)

// handler reads a request and returns the work to do. The reading is done in the
// order of arrival, so that a holder's release cannot overtake its claim.
type handler func(ctx context.Context, r *request) (work func() (any, error), err error)

func route[P, R any](s *Sidecar, routes map[string]handler, op codec.Op[P, R], who reach, serve func(context.Context, *request, *P) (*R, error)) {
	routes[op.Name] = func(ctx context.Context, r *request) (func() (any, error), error) {
		if err := s.authorize(r, who); err != nil {
			return nil, err
		}
		params := new(P)
		if err := protocol.Bind(r.body, s.cfg.Settings.MaxDepth, params); err != nil {
			return nil, err
		}
		if named, ok := any(params).(interface{ Ref() *codec.JobRef }); ok && !ids.IsItem(named.Ref().JobID) {
			if rec, found := s.agent(r.owner, r.epochs(), named.Ref().JobID); found {
				named.Ref().JobID = rec.ID
			}
		}
		if traced, ok := any(params).(interface{ Trace(string) }); ok {
			traced.Trace(r.trace)
		}
		ctx, end := r.present(ctx, params)
		return func() (reply any, err error) {
			defer func() { end(reply) }()
			typed, err := serve(ctx, r, params)
			if err != nil {
				return nil, err
			}
			return typed, nil
		}, nil
	}
}

func (s *Sidecar) routes() map[string]handler {
	routes := map[string]handler{}
	route(s, routes, codec.OpStart, allowed, s.start)
	route(s, routes, protocol.OpSubmit, allowed, s.submit)
	route(s, routes, codec.OpList, allowed, s.list)
	route(s, routes, codec.OpGet, anyOwner, s.get)
	route(s, routes, codec.OpWait, anyOwner, s.wait)
	route(s, routes, codec.OpResult, anyOwner, s.result)
	route(s, routes, codec.OpStop, anyOwner, s.stop)
	route(s, routes, codec.OpForget, anyOwner, s.forget)
	route(s, routes, codec.OpOutput, anyOwner, s.output)
	route(s, routes, codec.OpLogs, anyOwner, s.logs)
	route(s, routes, codec.OpRead, anyOwner, s.read)
	route(s, routes, codec.OpDaemonStart, allowed, s.daemonStart)
	route(s, routes, codec.OpDaemonList, allowed, s.daemonList)
	route(s, routes, codec.OpDaemonStatus, anyOwner, s.daemonStatus)
	route(s, routes, codec.OpDaemonWait, anyOwner, s.daemonWait)
	route(s, routes, codec.OpDaemonStop, anyOwner, s.daemonStop)
	route(s, routes, codec.OpDaemonRestart, allowed, s.daemonRestart)
	route(s, routes, codec.OpInput, anyOwner, s.input)
	route(s, routes, codec.OpInbox, served, s.inbox)
	route(s, routes, codec.OpAck, served, s.ack)
	route(s, routes, protocol.OpHold, anyOwner, nothing[protocol.HoldParams])
	route(s, routes, codec.OpAdopt, served, s.adopt)
	route(s, routes, protocol.OpAdopted, anyOwner, s.adopted)
	route(s, routes, codec.OpWhy, served, s.why)
	route(s, routes, codec.OpDeadList, served, s.deadList)
	route(s, routes, codec.OpSessionNew, served, s.sessionNew)
	route(s, routes, codec.OpSessionShow, served, s.sessionShow)
	route(s, routes, codec.OpSessionClose, served, s.sessionClose)
	route(s, routes, codec.OpSessionList, served, s.sessionList)
	route(s, routes, protocol.OpUpload, allowed, s.upload)
	route(s, routes, codec.OpHubJobs, served, s.hubJobs)
	route(s, routes, codec.OpHubWait, served, s.hubWait)
	route(s, routes, codec.OpHubCancel, served, s.hubCancel)
	route(s, routes, codec.OpHubSend, served, s.hubSend)
	route(s, routes, codec.OpHubPeers, served, s.hubPeers)
	route(s, routes, codec.OpYield, served, s.yield)
	route(s, routes, protocol.OpRemoteStatus, anyOwner, s.standing)
	route(s, routes, protocol.OpSiblings, anyOwner, s.siblingsOf)
	route(s, routes, protocol.OpStdin, anyOwner, s.heldStdin)
	route(s, routes, protocol.OpServing, anyOwner, s.isServing)
	route(s, routes, codec.OpDrain, operators, s.drainRequest)
	route(s, routes, protocol.OpReassign, operators, s.reassign)
	route(s, routes, protocol.OpMakeRoom, operators, s.makeRoom)
	route(s, routes, protocol.OpShutdown, operators, s.shutdown)
	return routes
}

func nothing[P any](context.Context, *request, *P) (*codec.None, error) { return &codec.None{}, nil }

func (s *Sidecar) authorize(r *request, who reach) error {
	switch {
	case who == allowed && r.session == nil && !slices.Contains(s.cfg.Settings.Allow, subjects.Host(r.owner)):
		return codec.PermissionDenied.Errorf("%s runs no jobs for %s; allow it there with `jobcar --session %s up --allow %s`",
			s.cfg.Session, subjects.Host(r.owner), s.cfg.Session, subjects.Host(r.owner))
	case who == served && r.session == nil:
		return codec.PermissionDenied.Errorf("%s of session %s is for its own sidecar, not that of %s", r.op, r.owner, s.cfg.Session)
	case who == operators && !r.operator:
		return forOperators(r.op)
	}
	return nil
}

func forOperators(what string) error {
	return codec.PermissionDenied.Errorf("%s is for operators only", what)
}

// maxCalls bounds the requests being served, most of which are waits.
const maxCalls = 1 << 16

// dispatch serves a request in the background, and gives the outcome to respond.
func (s *Sidecar) dispatch(ctx context.Context, r *request, respond func(reply any, err error)) {
	work, err := s.prepare(ctx, r)
	if err != nil {
		respond(nil, err)
		return
	}
	s.serving.Add(1)
	s.busy.add(+1)
	s.calls.run(func() {
		defer s.busy.add(-1)
		defer s.serving.Add(-1)
		if r.op == codec.OpSessionClose.Name || r.op == protocol.OpShutdown.Name || r.op == codec.OpDrain.Name {
			s.root.finishing.add(+1) // so that its reply goes out before the socket closes
			defer s.root.finishing.add(-1)
		}
		respond(s.guard(r.op, work))
	})
}

func (s *Sidecar) prepare(ctx context.Context, r *request) (func() (any, error), error) {
	handle := s.handlers[r.op]
	switch limit := s.cfg.Settings.MaxRequest; {
	case handle == nil:
		return nil, codec.InvalidArgument.Errorf("unknown operation %.64q; there are %s", r.op, s.operations())
	case len(r.body) > int(limit):
		return nil, overLimit("the request", len(r.body), limit, "max_request")
	case s.serving.Load() >= maxCalls:
		return nil, codec.ResourceExhausted.Errorf("%d requests are being served, which is the limit", maxCalls)
	}
	return handle(ctx, r)
}

func (s *Sidecar) operations() string {
	return strings.Join(slices.Sorted(maps.Keys(s.handlers)), ", ")
}

// guard keeps a bug in one request from ending a hub's whole process.
func (s *Sidecar) guard(op string, work func() (any, error)) (reply any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("a request panicked", "op", op, "cause", cause, "stack", string(debug.Stack()))
			reply = nil
			err = fmt.Errorf("%s failed, which is a bug: %v", op, cause)
		}
	}()
	return work()
}

func overLimit(what string, size int, limit settings.Bytes, setting string) error {
	return codec.ResourceExhausted.Errorf("%s has %d bytes, over the limit of %s (%s)", what, size, limit, setting)
}
