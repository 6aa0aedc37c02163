package server

import (
	"net"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/wire"
)

// Attach serves a client in this process as it would one on the socket. See local.Host.
func (s *Socket) Attach(session string, client wire.Peer) (wire.Peer, error) {
	d := &direct{socket: s, client: client}
	d.mu.Lock() // a HangUp that finds the client waits until it is set up
	defer d.mu.Unlock()
	if !s.admit(replies{d}) {
		return nil, net.ErrClosed
	}
	from, err := s.requester(session, "")
	if err != nil {
		s.dismiss(replies{d})
		return nil, codec.AsError(err)
	}
	d.handle, d.release = s.handlerFor(client, from, "")
	return d, nil
}

// admit counts a client in this process as being served, unless the socket has hung up.
func (s *Socket) admit(client wire.Peer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hungUp {
		return false
	}
	s.clients[client] = true
	s.serving.Add(1)
	return true
}

// dismiss undoes admit.
func (s *Socket) dismiss(client wire.Peer) {
	s.forget(client)
	s.serving.Done()
}

// direct is the connection of a client in this process, as that client sees it.
type direct struct {
	socket *Socket
	client wire.Peer

	// mu has requests read one at a time, and none after the release, which would leave its holder
	// present for good. It comes before every other lock.
	mu      sync.Mutex
	handle  func(wire.Frame) // nil once closed
	release func()
}

// Send reads a request on the caller's goroutine. The work is done on another, so that
// the caller can give up on it.
func (d *direct) Send(request wire.Frame) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.handle == nil {
		return net.ErrClosed
	}
	d.handle(request)
	return nil
}

// Close ends the connection, for either side.
func (d *direct) Close() error {
	_ = d.client.Close() // first, so that a call sees the connection end, and not its request cancelled
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.handle != nil {
		d.handle = nil
		d.release()
		d.socket.dismiss(replies{d})
	}
	return nil
}

// replies is the same connection as HangUp sees it.
type replies struct{ *direct }

func (r replies) Send(frame wire.Frame) error { return r.client.Send(frame) }
