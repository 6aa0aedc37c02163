package local

import (
	"context"
	"net"
	"sync"

	"github.com/jobcar/jobcar/internal/wire"
)

// Host is a sidecar in this process. Sending it a frame is a function call, and so is its reply.
//
// Bodies are still encoded. The limits on a request's size and depth are limits on its
// encoding, and decoding is what gives each side its own copy.
type Host interface {
	// Attach begins to serve a session to a client, and returns where that sends its requests.
	// It fails with net.ErrClosed once the sidecar is leaving.
	Attach(session string, client wire.Peer) (wire.Peer, error)
}

type hostKey struct{}

// WithHost returns a context with which a new client calls host directly. It
// keeps Host out of the client's public API.
func WithHost(ctx context.Context, host Host) context.Context {
	return context.WithValue(ctx, hostKey{}, host)
}

// HostFrom returns the host of WithHost, or nil.
func HostFrom(ctx context.Context) Host {
	host, _ := ctx.Value(hostKey{}).(Host)
	return host
}

// attach is handshake for a sidecar in this process.
func attach(host Host, session string) (*Conn, error) {
	c := newConn()
	sidecar, err := host.Attach(session, &directClient{conn: c})
	if err != nil {
		return nil, err
	}
	c.sidecar = sidecar
	return c, nil
}

// directClient is a Conn as its Host sees it.
type directClient struct {
	mu   sync.Mutex // has frames delivered one at a time, as from a socket
	conn *Conn
}

func (d *directClient) Send(frame wire.Frame) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.conn.Err() != nil {
		return net.ErrClosed
	}
	d.conn.deliver(frame)
	return nil
}

func (d *directClient) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conn.end(ErrLost)
	return nil
}
