package server

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/overview"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/wire"
)

// Socket is the transport for clients on this machine. Those in this process skip the
// socket itself: see Attach.
type Socket struct {
	server   *Server
	listener net.Listener
	build    string
	wrapped  bool // see ServeWrappedJobs

	accepting, serving sync.WaitGroup

	mu      sync.Mutex // no other lock is taken under it
	clients map[wire.Peer]bool
	hungUp  bool
}

// ServeSocket accepts clients from listener until Close.
func (s *Server) ServeSocket(listener net.Listener) *Socket { return s.serveSocket(listener, false) }

func (s *Server) serveSocket(listener net.Listener, wrapped bool) *Socket {
	socket := &Socket{server: s, wrapped: wrapped, listener: listener, build: local.Build(), clients: map[wire.Peer]bool{}}
	socket.accepting.Go(socket.accept)
	return socket
}

// Close closes the listener and every connection. If forGood, clients are told not to
// bring the sidecar back. Cancel the task group only afterwards, so that a client sees
// its connection close, and asks the next sidecar, instead of getting an error.
func (s *Socket) Close(forGood bool) {
	_ = s.listener.Close()
	s.accepting.Wait()
	s.HangUp(forGood)
}

// Wait returns once the clients of a closed socket have been released.
func (s *Socket) Wait() { s.serving.Wait() }

// HangUp is the part of Close that closes the connections. It touches no file.
func (s *Socket) HangUp(forGood bool) {
	const writeTimeout = 500 * time.Millisecond
	s.mu.Lock()
	s.hungUp = true
	conns := slices.Collect(maps.Keys(s.clients))
	s.mu.Unlock()
	deadline := time.Now().Add(writeTimeout)
	for _, conn := range conns {
		if socket, ok := conn.(*wire.Conn); ok {
			_ = socket.SetWriteDeadline(deadline)
		}
		if forGood {
			_ = conn.Send(wire.Frame{Kind: local.KindDown})
		}
		_ = conn.Close()
	}
}

func (s *Socket) accept() {
	for {
		accepted, err := service.Accept(s.listener)
		if err != nil {
			return
		}
		confined := confine.Peer(accepted)
		conn := wire.New(accepted)
		s.mu.Lock()
		s.clients[conn] = true
		s.mu.Unlock()
		s.serving.Go(func() {
			s.serve(conn, confined)
			_ = conn.Close()
			s.forget(conn)
		})
	}
}

func (s *Socket) forget(client wire.Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, client)
}

// serve reads one client's requests until it goes. confined says how the client is more
// confined than the sidecar, if it is.
func (s *Socket) serve(conn *wire.Conn, confined string) {
	cfg := &s.server.cfg
	first, err := conn.Receive()
	if err != nil {
		return
	}
	if first.Kind == overview.FrameKind && !s.wrapped {
		s.server.answerOverview(conn, first.Body)
		return
	}
	cfg.Busy.Add(+1)
	defer cfg.Busy.Add(-1)
	from, err := s.greet(conn, first, confined)
	if err != nil {
		return
	}
	handle, release := s.handlerFor(conn, from, confined)
	defer release()
	for {
		frame, err := conn.Receive()
		if err != nil {
			return
		}
		handle(frame)
	}
}

// handlerFor returns the function that takes a client's requests, one at a time. Once
// the client has gone, release cancels those in progress, and lets its holders go.
func (s *Socket) handlerFor(client wire.Peer, from session.Requester, confined string) (handle func(wire.Frame), release func()) {
	tasks := s.server.cfg.Tasks
	holders := session.NewConnection()
	ctx, cancel := context.WithCancel(tasks.Context())
	handle = func(frame wire.Frame) {
		if err := s.checkOp(frame.Kind, confined); err != nil {
			sendReply(client, frame.Call, nil, err)
			return
		}
		r := &request{Requester: from, op: frame.Kind, body: frame.Body, conn: holders, maxReply: wire.MaxBody}
		r.started = func(jobID string) {
			_ = client.Send(wire.Frame{Call: frame.Call, Kind: local.KindStarted, Body: []byte(jobID)})
		}
		s.server.dispatch(ctx, r, func(reply any, err error) {
			if !sendReply(client, frame.Call, reply, err) && r.undelivered != nil && tasks.Context().Err() == nil {
				r.undelivered()
			}
		})
	}
	return handle, func() {
		cancel()
		from.Session.Holders.Disconnect(holders)
	}
}

func (s *Socket) checkOp(op, confined string) error {
	if s.wrapped {
		return checkWrappedOp(op)
	}
	return checkConfined(op, confined)
}

// greet answers the client's first frame, which names its session.
func (s *Socket) greet(conn *wire.Conn, frame wire.Frame, confined string) (from session.Requester, err error) {
	cfg := &s.server.cfg
	welcome := &local.Welcome{Version: local.Version, Confined: confined}
	defer func() { sendReply(conn, 0, welcome, err) }()
	var hello local.Hello
	if err := marshal.UnpackVersioned("the client's greeting (run `jobcar up` to restart the sidecar)", local.Version, frame.Body, &hello); err != nil {
		return from, err
	}
	if s.wrapped {
		if err := s.server.checkToken(hello); err != nil {
			return from, err
		}
	}
	if from, err = s.requester(hello.Session, confined); err != nil {
		return from, err
	}
	if hello.WantSettings && from.Operator {
		welcome.Settings = cfg.Settings
		welcome.Build = s.build
		welcome.Detached = cfg.Detached
	}
	return from, nil
}

// requester opens the session that a client acts as.
func (s *Socket) requester(name, confined string) (session.Requester, error) {
	cfg := &s.server.cfg
	opened, err := cfg.Manager.Open(name)
	if err != nil {
		return session.Requester{}, err
	}
	from := opened.Requester()
	from.Operator = opened == cfg.Sessions.Root() && confined == ""
	return from, nil
}

func sendReply(conn wire.Peer, call uint64, reply any, err error) (sent bool) {
	body, failure := encodeReply(marshal.MessagePack, wire.MaxBody, reply, err)
	frame := wire.Frame{Call: call, Kind: local.KindReply, Body: body}
	if failure != nil {
		frame.Kind = local.KindError
	}
	return conn.Send(frame) == nil // serve notices a client that has gone
}
