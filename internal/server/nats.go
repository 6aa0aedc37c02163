package server

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/version"
	"github.com/jobcar/jobcar/subjects"
)

// ServeNATS answers the session's request subjects, as a service that `nats micro` finds,
// and listens to what other sidecars publish to it, until stop is called.
func (s *Server) ServeNATS() (stop func(), err error) {
	const flushTimeout = 30 * time.Second
	conn, name := s.cfg.Bus.Conn, s.cfg.Sessions.Name()
	var undo []func() error
	unsubscribe := func() {
		for _, step := range slices.Backward(undo) {
			_ = step() // it fails only if the connection is closed
		}
	}
	defer func() {
		if err != nil {
			unsubscribe()
		}
	}()
	// One endpoint for all operations keeps a caller's requests in order.
	endpoint := micro.EndpointInfo{
		Name: "default", Subject: subjects.Request(name, subjects.Any, subjects.Any), QueueGroup: micro.DefaultQueueGroup,
		Metadata: map[string]string{"operations": s.operations()},
	}
	identity := micro.ServiceIdentity{Name: subjects.Service, Version: version.Release, Metadata: map[string]string{"session": name}}
	service := newDiscovery(identity, "jobcar sidecar of session "+name, endpoint, s.stats)
	handlers, err := service.handlers()
	if err != nil {
		return nil, err
	}
	handlers[subjects.Consumed(name, subjects.Any)] = s.handleConsumed
	handlers[subjects.JobUpdate(name, subjects.Any)] = s.handleJobUpdate
	for subject, handle := range handlers {
		sub, err := conn.Subscribe(subject, handle)
		if err != nil {
			return nil, err
		}
		undo = append(undo, sub.Unsubscribe)
	}
	requests, err := conn.QueueSubscribe(endpoint.Subject, endpoint.QueueGroup, func(m *nats.Msg) { s.handleRequest(m, service) })
	if err != nil {
		return nil, err
	}
	undo = append(undo, requests.Drain)
	s.cfg.Sessions.Root().Inbox.Announce()
	if err := conn.FlushTimeout(flushTimeout); err != nil {
		return nil, err
	}
	return unsubscribe, nil
}

// stats is what `nats micro stats` shows. The goroutines and the heap are the whole process's.
func (s *Server) stats() any {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	pending, _ := s.cfg.Sessions.Root().Inbox.Pending()
	return map[string]any{
		"running":    len(s.cfg.Table.Active("")),
		"pending":    pending,
		"goroutines": runtime.NumGoroutine(),
		"heap_bytes": heap[0].Value.Uint64(),
	}
}

func (s *Server) handleRequest(m *nats.Msg, service *discovery) {
	replyTo := m.Reply
	// Anyone can have the server publish on this subject, but never with a reply subject.
	if (replyTo != "" || s.cfg.Bus.Permissions.Isolated) && !subjects.IsReply(replyTo) {
		s.cfg.Log.Warn("ignoring a request whose reply subject is not an inbox", "subject", m.Subject, "reply", replyTo)
		return
	}
	// A request that is sent again while it is being served is dropped. Only the header
	// tells that, since other callers may use one reply subject for many requests.
	_, inProgress := s.replySubjects.LoadOrStore(replyTo, true)
	if inProgress && replyTo != "" && m.Header.Get(subjects.ResendHeader) != "" {
		return
	}
	ctx := s.cfg.Tasks.Context()
	maxBody := bus.MaxBody(s.cfg.Bus.Conn)
	limit := bus.MaxReply
	if m.Header.Get(subjects.PiecesHeader) == "" { // the caller cannot take a reply in pieces
		ctx = delivery.LimitBatches(ctx, maxBody)
		limit = maxBody
	}
	format := marshal.Detect(m.Data)
	r := &request{body: m.Data, maxReply: maxBody, trace: m.Header.Get(subjects.TraceHeader)}
	received := time.Now()
	respond := func(reply any, err error) {
		defer s.replySubjects.Delete(replyTo)
		body, failure := encodeReply(format, limit, fitReply(format, limit, reply), err)
		service.count(subjects.Last(m.Subject), time.Since(received), failure)
		s.publishReply(replyTo, body, failure, r.undelivered)
	}
	caller, op, err := subjects.ParseRequest(m.Subject)
	if err != nil {
		respond(nil, codec.InvalidArgument.Errorf("%v", err))
		return
	}
	from, err := s.cfg.Sessions.BusRequester(caller, m.Header.Get(subjects.ForHeader))
	if err != nil {
		respond(nil, err)
		return
	}
	if caller == s.cfg.Sessions.Name() && from.Session == s.cfg.Sessions.Root() {
		s.cfg.Lifecycle.CalledOverBus()
	}
	r.Requester = from
	r.op = op
	s.dispatch(ctx, r, respond)
}

// publishReply sends an answer. One that is a failure gets the headers of a micro service's error.
func (s *Server) publishReply(replyTo string, body []byte, failure *codec.Error, undelivered func()) {
	if replyTo == "" || s.cfg.Tasks.Context().Err() != nil {
		return
	}
	msg := &nats.Msg{Subject: replyTo, Data: body}
	if failure != nil {
		const maxHeaderChars = 200
		msg.Header = nats.Header{
			micro.ErrorCodeHeader: {string(failure.Code)},
			micro.ErrorHeader:     {screen.Head(screen.Line(failure.Message), maxHeaderChars)},
		}
	}
	if undelivered == nil || len(body) > bus.MaxBody(s.cfg.Bus.Conn) {
		_ = bus.Reply(s.cfg.Bus.Conn, msg) // a caller that hears nothing asks again
		return
	}
	// NATS does not tell of a client's death. But if the reply is itself a request, the
	// server says "no responders" when nobody is subscribed any more.
	ctx, cancel := context.WithTimeout(s.cfg.Tasks.Context(), bus.PingTimeout)
	defer cancel()
	msg.Reply = bus.NewInbox(s.cfg.Bus.Conn)
	if _, err := bus.Request(ctx, s.cfg.Bus.Conn, msg); errors.Is(err, nats.ErrNoResponders) {
		undelivered()
	}
}

// isServing tells a caller who has waited long whether its request is still in progress.
func (s *Server) isServing(_ context.Context, _ *request, p *protocol.ServingParams) (*protocol.ServingReply, error) {
	_, serving := s.replySubjects.Load(p.Reply)
	return &protocol.ServingReply{Serving: serving}, nil
}

// handleConsumed hears from an owner elsewhere that it has taken results of this runner's.
func (s *Server) handleConsumed(m *nats.Msg) {
	var jobIDs []string
	if marshal.Unpack(m.Data, &jobIDs) != nil {
		return
	}
	owner := s.cfg.Sessions.OwnerAt(subjects.ConsumedBy(m.Subject))
	for _, id := range jobIDs {
		s.cfg.Expiry.MarkConsumed(id, owner)
	}
}

// handleJobUpdate hears from a runner that one of this sidecar's remote jobs has changed.
func (s *Server) handleJobUpdate(m *nats.Msg) {
	var view codec.Job
	if marshal.Unpack(m.Data, &view) == nil {
		s.cfg.Tracker.HandleUpdate(subjects.JobUpdateFrom(m.Subject), view)
	}
}
