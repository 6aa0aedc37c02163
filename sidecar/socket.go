package sidecar

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

// socketConn is one local client. Its holders are present for as long as it is.
type socketConn struct {
	*wire.Conn
	session *session
	// confined says how the client is more confined than the sidecar, if it is.
	confined string
	// holders says of each whether it counts as finishing. It is guarded by session.mu.
	holders map[string]bool
}

// note records a holder's state. It does nothing for a request from the bus.
func (c *socketConn) note(holder string, present, finishing bool) {
	if c == nil {
		return
	}
	if present && finishing {
		c.session.finishing.add(+1)
	}
	if c.holders[holder] {
		c.session.finishing.add(-1)
	}
	c.holders[holder] = present && finishing
	if !present {
		delete(c.holders, holder)
	}
}

func (s *Sidecar) serveSocket(listener net.Listener) {
	var accepting, serving sync.WaitGroup
	accepting.Go(func() {
		for {
			conn, err := service.Accept(listener)
			if err != nil {
				return
			}
			c := &socketConn{confined: confine.Peer(conn), Conn: wire.New(conn), holders: map[string]bool{}}
			s.mu.Lock()
			s.sockets[c] = true
			s.mu.Unlock()
			serving.Go(func() { s.converse(c) })
		}
	})
	// Connections close before calls are cancelled, so that a client sees no
	// error, and asks the next sidecar.
	s.undo = append(s.undo, func() {
		_ = listener.Close()
		accepting.Wait()
		s.hangUp(s.parting == keeper.Shutdown || !s.cfg.detached)
		s.end()
		serving.Wait()
	})
}

// hangUp closes every connection. If forGood, clients are told not to bring the sidecar back.
func (s *Sidecar) hangUp(forGood bool) {
	s.mu.Lock()
	conns := slices.Collect(maps.Keys(s.sockets))
	s.mu.Unlock()
	deadline := time.Now().Add(leavePatience / 4)
	for _, c := range conns {
		_ = c.SetWriteDeadline(deadline)
		if forGood {
			_ = c.Send(wire.Frame{Kind: local.KindDown})
		}
		_ = c.Close()
	}
}

func (s *Sidecar) converse(c *socketConn) {
	s.busy.add(+1)
	defer s.busy.add(-1)
	defer func() {
		_ = c.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sockets, c)
	}()
	welcome, err := s.welcome(c)
	c.respond(0, welcome, err)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(s.life)
	defer c.releaseAll()
	defer cancel()
	for {
		frame, err := c.Receive()
		if err != nil {
			return
		}
		if err := c.permit(frame.Kind); err != nil {
			c.respond(frame.Call, nil, err)
			continue
		}
		s.dispatch(ctx, &request{
			op: frame.Kind, body: frame.Body, owner: c.session.name, session: c.session, operator: c.session == s.root && c.confined == "",
			socket: c, room: wire.MaxBody,
			started: func(jobID string) {
				_ = c.Send(wire.Frame{Call: frame.Call, Kind: local.KindStarted, Body: []byte(jobID)})
			},
		}, func(reply any, err error) { c.respond(frame.Call, reply, err) })
	}
}

func (s *Sidecar) welcome(c *socketConn) (*local.Welcome, error) {
	var hello local.Hello
	frame, err := c.Receive()
	if err == nil {
		err = marshal.UnpackVersioned("the client's greeting (run `jobcar up` to restart the sidecar)", local.Version, frame.Body, &hello)
	}
	if err == nil {
		c.session, err = s.host(hello.Session)
	}
	welcome := &local.Welcome{Version: local.Version}
	welcome.Confined = c.confined
	if hello.WantSettings && c.session == s.root && c.confined == "" {
		welcome.Settings = &s.cfg.Settings
		welcome.Build = s.build
		welcome.Detached = s.cfg.detached
	}
	return welcome, err
}

func (c *socketConn) respond(call uint64, reply any, err error) {
	body, failed := encodeReply(marshal.MessagePack, wire.MaxBody, reply, err)
	frame := wire.Frame{Call: call, Kind: local.KindReply, Body: body}
	if failed != nil {
		frame.Kind = local.KindError
	}
	_ = c.SendTogether(frame) // the receiver notices a client that has gone
}

func (c *socketConn) releaseAll() {
	c.session.mu.Lock()
	holders := slices.Collect(maps.Keys(c.holders))
	c.session.mu.Unlock()
	r := &request{session: c.session, socket: c}
	for _, holder := range holders {
		r.keep(holder, false)
	}
}

// encodeReply returns the body for an outcome, and the error if it is one.
func encodeReply(format marshal.Format, room int, reply any, err error) ([]byte, *codec.Error) {
	if err == nil {
		body := format.Encode(reply)
		if len(body) <= room {
			return body, nil
		}
		err = codec.ResourceExhausted.Errorf("the reply has %d bytes, and a message holds %d; ask for less, as with a smaller limit", len(body), room)
	}
	failed := codec.AsError(err)
	return format.Encode(codec.Failure{Error: failed}), failed
}
