package sidecar

import (
	"context"
	"runtime"
	"runtime/metrics"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/version"
	"github.com/jobcar/jobcar/subjects"
)

// serveBus answers the session's request subjects, as a service that `nats micro` finds.
func (s *Sidecar) serveBus() error {
	conn := s.bus.Conn
	for subject, hear := range map[string]nats.MsgHandler{
		subjects.Consumed(s.cfg.Session, subjects.Any): s.noteConsumed, subjects.JobUpdate(s.cfg.Session, subjects.Any): s.hearNews,
	} {
		sub, err := conn.Subscribe(subject, hear)
		if err != nil {
			return err
		}
		s.undo = append(s.undo, func() { _ = sub.Unsubscribe() })
	}
	// One endpoint for all operations keeps a caller's requests in order.
	service, err := micro.AddService(conn, micro.Config{
		Name: subjects.Service, Version: version.Release, Description: "jobcar sidecar of session " + s.cfg.Session,
		Metadata:     map[string]string{"session": s.cfg.Session},
		StatsHandler: func(*micro.Endpoint) any { return s.stats() },
		Endpoint: &micro.EndpointConfig{
			Subject: subjects.Request(s.cfg.Session, subjects.Any, subjects.Any), Handler: micro.HandlerFunc(s.serveRequest),
			Metadata: map[string]string{"operations": s.operations()},
		},
	})
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func() { _ = service.Stop() }) // fails only if the connection is closed

	s.root.inbox.Announce()
	return conn.FlushTimeout(startPatience)
}

// stats is what `nats micro stats` shows. The last two are of the whole process.
func (s *Sidecar) stats() any {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	pending, _ := s.root.inbox.Pending()
	return map[string]any{
		"running": len(s.runner.Active("")), "pending": pending,
		"goroutines": runtime.NumGoroutine(), "heap_bytes": heap[0].Value.Uint64(),
	}
}

func (s *Sidecar) serveRequest(m micro.Request) {
	replyTo := m.Reply()
	format := marshal.Detect(m.Data())
	// Anyone can have the server publish on this subject, but never with a reply subject.
	if (replyTo != "" || s.bus.Permissions.Guarded) && !subjects.IsReply(replyTo) {
		s.log.Warn("ignoring a request whose reply subject is not an inbox", "subject", m.Subject(), "reply", replyTo)
		return
	}
	// Other callers may share one reply subject among any number of requests.
	_, shared := s.inFlight.LoadOrStore(replyTo, true)
	if shared && replyTo != "" && m.Headers().Get(subjects.ResendHeader) != "" {
		return
	}
	room := bus.MaxBody(s.bus.Conn)
	ctx := s.life
	limit := bus.MaxReply
	if m.Headers().Get(subjects.PiecesHeader) == "" {
		ctx = delivery.LimitBatches(ctx, room)
		limit = room
	}
	// Not m.Respond: micro reads what that writes as soon as this handler returns.
	respond := func(reply any, err error) {
		defer s.inFlight.Delete(replyTo)
		body, failed := encodeReply(format, limit, fitReply(format, limit, reply), err)
		msg := &nats.Msg{Subject: replyTo, Data: body}
		if failed != nil {
			msg.Header = nats.Header{micro.ErrorCodeHeader: {string(failed.Code)}, micro.ErrorHeader: {screen.Head(screen.Line(failed.Message), 200)}}
		}
		if replyTo != "" && s.life.Err() == nil {
			_ = bus.Reply(s.bus.Conn, msg) // a caller that hears nothing asks again
		}
	}
	caller, op, err := subjects.ParseRequest(m.Subject())
	if err != nil {
		respond(nil, codec.InvalidArgument.Errorf("%v", err))
		return
	}
	r, err := s.requestFrom(caller, m.Headers().Get(subjects.ForHeader))
	if err != nil {
		respond(nil, err)
		return
	}
	r.op = op
	r.body = m.Data()
	r.room = room
	r.trace = m.Headers().Get(subjects.TraceHeader)
	s.dispatch(ctx, r, respond)
}

// requestFrom begins a request from the bus. Its caller may speak for a job that
// it runs, and the owner is then that job's session.
func (s *Sidecar) requestFrom(caller, job string) (*request, error) {
	r := &request{owner: caller, started: func(string) {}}
	switch {
	case job != "" && (!ids.IsJob(job) || caller == subjects.Operator):
		return nil, codec.InvalidArgument.Errorf("%s must be the id of a job that the caller runs", subjects.ForHeader)
	case job != "":
		r.owner = s.ownerAt(subjects.Address(job, caller))
	case caller == subjects.Operator:
		r.owner, r.operator, r.ownerless = s.cfg.Session, true, true
	case subjects.CheckName(caller) != nil:
		return nil, codec.InvalidArgument.Errorf("%.64q is no session", caller)
	}
	if job != "" || !ids.IsJob(caller) {
		r.session = s.served(r.owner)
	}
	return r, nil
}

func (s *Sidecar) isServing(_ context.Context, _ *request, p *protocol.ServingParams) (*protocol.ServingReply, error) {
	_, serving := s.inFlight.Load(p.Reply)
	return &protocol.ServingReply{Serving: serving}, nil
}

func (s *Sidecar) noteConsumed(m *nats.Msg) {
	var jobIDs []string
	if marshal.Unpack(m.Data, &jobIDs) == nil {
		for _, id := range jobIDs {
			s.runner.MarkConsumed(id, s.ownerAt(subjects.ConsumedBy(m.Subject)))
		}
	}
}
