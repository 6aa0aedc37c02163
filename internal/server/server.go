// Package server answers a sidecar's requests. Two transports, the local socket
// (socket.go) and NATS (nats.go), carry the same operations to the same handlers.
//
// routes.go lists every operation, who may call it, and its handler. The handlers are
// grouped by area, a small type and a file each, and keep no state of jobs or sessions.
//
// What always holds: a request's owner comes from its connection or its subject, never
// from its body, and another owner's job looks like one that does not exist.
package server

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/group"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/pool/worker"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/shipping"
)

// Lifecycle is how a request ends the sidecar.
type Lifecycle interface {
	// AwaitDrained begins a drain, and returns nil once every result is in JetStream.
	AwaitDrained(ctx context.Context) error
	// Leave begins the end, and does not wait.
	Leave(mode keeper.CloseMode)
	// CalledOverBus says that the session's own hub or worker has called over NATS.
	CalledOverBus()
}

// Config is the parts of a sidecar that requests work on.
type Config struct {
	Home      home.Home
	Settings  *settings.Settings
	Bus       *bus.Bus
	Sessions  *session.Registry
	Manager   *session.Manager
	Table     *jobtable.Table
	Outbox    *delivery.Outbox
	Runner    *runner.Runner
	Tracker   *remote.Tracker
	Starter   *control.Starter
	Stopper   *control.Stopper
	Taker     *worker.Taker
	Uploads   *control.Uploads
	Groups    *group.Coordinator
	Expiry    *retention.Expiry
	Sweeper   *retention.Sweeper
	Disk      *retention.Disk
	Stored    *retention.Stored
	Shipper   *shipping.Shipper
	Parts     *shipping.Reader
	Lifecycle Lifecycle
	Tasks     *background.Group
	Busy      *background.Activity
	Log       *slog.Logger
	// Detached says that the sidecar is a process of its own, and not part of a program.
	Detached bool
}

// maxRequests bounds the requests in progress, most of which are waits.
const maxRequests = 1 << 16

// Server dispatches requests to their handlers.
type Server struct {
	cfg        Config
	finder     *finder
	handlers   map[string]handler
	inProgress atomic.Int64
	// replySubjects has those of the requests from the bus that are in progress.
	replySubjects sync.Map
}

// New returns a server with no transport yet. See ServeSocket and ServeNATS.
func New(cfg Config) *Server {
	s := &Server{cfg: cfg, handlers: map[string]handler{}}
	s.finder = &finder{table: cfg.Table, sessions: cfg.Sessions, tracker: cfg.Tracker}
	s.addRoutes()
	return s
}

// request is one call, from either transport.
type request struct {
	session.Requester
	op    string
	body  []byte
	trace string // from its header
	// conn is nil for a request from the bus.
	conn *session.Connection
	// maxReply is the most bytes that the reply may take.
	maxReply int
	// started, if not nil, tells a foreground caller its job's id ahead of the reply.
	started func(jobID string)
	// undelivered, which a handler may set, is called if the reply has certainly reached nobody.
	undelivered func()
}

func (r *request) isLocal() bool { return r.conn != nil }

func (r *request) source() control.Source {
	if r.isLocal() {
		return control.FromSocket
	}
	return control.FromBus
}

// pieceSize is how much of a stream goes in one reply. On the bus it leaves room for what JSON adds.
func (r *request) pieceSize() int64 {
	const limit = 1 << 20
	if r.isLocal() {
		return limit
	}
	return min(int64(r.maxReply)/4, limit)
}

// handler reads a request, and returns the work to do for it. Requests are read in the
// order of their arrival, so that a holder's release cannot overtake its claim.
type handler func(ctx context.Context, r *request) (work func() (any, error), err error)

// route adds an operation's handler.
func route[P, R any](s *Server, op codec.Op[P, R], who access, serve func(context.Context, *request, *P) (*R, error)) {
	s.handlers[op.Name] = func(ctx context.Context, r *request) (func() (any, error), error) {
		if err := who.check(r, s.cfg.Sessions.Name(), s.cfg.Settings.Allow); err != nil {
			return nil, err
		}
		params := new(P)
		if err := protocol.Bind(r.body, s.cfg.Settings.MaxDepth, params); err != nil {
			return nil, err
		}
		if named, ok := any(params).(interface{ Ref() *codec.JobRef }); ok {
			s.finder.replaceAgentID(r, named.Ref())
		}
		if traced, ok := any(params).(interface{ Trace(string) }); ok {
			traced.Trace(r.trace)
		}
		ctx, end := trackHolder(ctx, r, params)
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

// trackHolder applies what a request means for its holder's presence. end does the
// rest once the reply is known, which is nil after an error.
func trackHolder(ctx context.Context, r *request, params any) (_ context.Context, end func(reply any)) {
	nothing := func(any) {}
	if r.Session == nil {
		return ctx, nothing
	}
	holders := r.Session.Holders
	setPresent := func(holder string, present bool) {
		if present {
			holders.Renew(r.conn, holder)
		} else {
			holders.Release(r.conn, holder)
		}
	}
	switch p := params.(type) {
	case *protocol.HoldParams:
		setPresent(p.Holder, !p.Release)
	case *codec.AckParams:
		if p.Release != "" { // if the acknowledgement fails, the holder stays to try again
			return ctx, func(reply any) { setPresent(p.Release, reply == nil) }
		}
	case interface{ Held() *codec.Holding }:
		if p.Held().Holder == "" {
			break
		}
		inbox, isInbox := params.(*codec.InboxParams)
		ctx, call := holders.Begin(ctx, r.conn, p.Held().Holder, !isInbox)
		return ctx, func(reply any) {
			offer, _ := reply.(interface{ Delivery() string })
			call.End(offer != nil && offer.Delivery() != "", isInbox && inbox.Following != 0)
		}
	}
	return ctx, nothing
}

// dispatch serves a request in the background, and gives the outcome to respond.
func (s *Server) dispatch(ctx context.Context, r *request, respond func(reply any, err error)) {
	work, err := s.prepare(ctx, r)
	if err != nil {
		respond(nil, err)
		return
	}
	s.inProgress.Add(+1)
	s.cfg.Busy.Add(+1)
	s.cfg.Tasks.Go(func() {
		defer s.cfg.Busy.Add(-1)
		defer s.inProgress.Add(-1)
		if endsSidecar(r.op) { // its reply must go out before the socket closes
			finishing := s.cfg.Sessions.Root().Finishing
			finishing.Add(+1)
			defer finishing.Add(-1)
		}
		respond(s.callSafely(r.op, work))
	})
}

func endsSidecar(op string) bool {
	return op == codec.OpSessionClose.Name || op == protocol.OpShutdown.Name || op == codec.OpDrain.Name
}

func (s *Server) prepare(ctx context.Context, r *request) (func() (any, error), error) {
	handle := s.handlers[r.op]
	limit := s.cfg.Settings.MaxRequest
	switch {
	case handle == nil:
		return nil, codec.InvalidArgument.Errorf("unknown operation %.64q; there are %s", r.op, s.operations())
	case len(r.body) > int(limit):
		return nil, control.OverLimit("the request", len(r.body), limit, "max_request")
	case s.inProgress.Load() >= maxRequests:
		return nil, codec.ResourceExhausted.Errorf("%d requests are being served, which is the limit", maxRequests)
	}
	return handle(ctx, r)
}

func (s *Server) operations() string {
	return strings.Join(slices.Sorted(maps.Keys(s.handlers)), ", ")
}

// callSafely keeps a bug in one request from ending a hub's whole process.
func (s *Server) callSafely(op string, work func() (any, error)) (reply any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.cfg.Log.Error("a request panicked", "op", op, "cause", cause, "stack", string(debug.Stack()))
			reply = nil
			err = fmt.Errorf("%s failed, which is a bug: %v", op, cause)
		}
	}()
	return work()
}

// encodeReply returns the body for an outcome, and the error if it is one.
func encodeReply(format marshal.Format, limit int, reply any, err error) ([]byte, *codec.Error) {
	if err == nil {
		body := format.Encode(reply)
		if len(body) <= limit {
			return body, nil
		}
		err = codec.ResourceExhausted.Errorf("the reply has %d bytes, and a message holds %d; ask for less, as with a smaller limit", len(body), limit)
	}
	failure := codec.AsError(err)
	return format.Encode(codec.Failure{Error: failure}), failure
}
