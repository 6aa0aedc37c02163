package local

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

// The reasons for which a connection ends.
var (
	ErrLost = codec.Unavailable.Errorf("the connection to the sidecar was lost")
	ErrDown = codec.Unavailable.Errorf("the sidecar was shut down; results are kept for the next command")
)

// Conn is one connection to a sidecar, for any number of concurrent calls.
type Conn struct {
	Welcome Welcome
	sidecar wire.Peer
	done    chan struct{}
	endOnce sync.Once
	err     error // set before done is closed

	mu     sync.Mutex       // never held with another lock
	calls  map[uint64]*call // those that await a reply, by id
	lastID uint64
}

type call struct {
	reply   chan wire.Frame
	started func(jobID string)
}

func newConn() *Conn { return &Conn{done: make(chan struct{}), calls: map[uint64]*call{}} }

// handshake exchanges Hello and Welcome. If it fails, it closes conn.
func handshake(ctx context.Context, conn net.Conn, hello Hello) (*Conn, error) {
	socket := wire.New(conn)
	c := newConn()
	c.sidecar = socket
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	_ = socket.Send(wire.Frame{Kind: KindHello, Body: marshal.Pack(hello)}) // Receive reports a failure
	frame, err := socket.Receive()
	switch {
	case !stop():
		err = ctx.Err()
	case err != nil || frame.Kind == KindDown:
		err = fmt.Errorf("the sidecar %w", service.ErrDied)
	case frame.Kind == KindError:
		err = DecodeError(frame.Body)
	default:
		err = marshal.UnpackVersioned("the running sidecar", Version, frame.Body, &c.Welcome)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	go c.receive(socket)
	return c, nil
}

// receive delivers the socket's frames until the connection ends.
func (c *Conn) receive(socket *wire.Conn) {
	defer func() { _ = socket.Close() }()
	for c.Err() == nil {
		frame, err := socket.Receive()
		if err != nil {
			c.end(ErrLost)
			return
		}
		c.deliver(frame)
	}
}

// deliver passes a frame from the sidecar to the call that waits for it.
func (c *Conn) deliver(frame wire.Frame) {
	if frame.Kind == KindDown {
		c.end(ErrDown)
		return
	}
	c.mu.Lock()
	waiting := c.calls[frame.Call]
	c.mu.Unlock()
	switch {
	case waiting == nil: // its caller has given up, or used Tell
	case frame.Kind != KindStarted:
		waiting.reply <- frame
	case waiting.started != nil:
		waiting.started(string(frame.Body))
	}
}

// end records why the connection has ended. The first reason counts.
func (c *Conn) end(reason error) {
	c.endOnce.Do(func() {
		c.err = reason
		close(c.done)
	})
}

// Call sends a request and returns the body of its reply. If started is not nil, it
// is called with the job's id when a foreground job starts. It must not block.
func (c *Conn) Call(ctx context.Context, op string, body []byte, started func(jobID string)) ([]byte, error) {
	waiting := &call{reply: make(chan wire.Frame, 1), started: started}
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.calls[id] = waiting
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, id)
	}()

	c.send(ctx, wire.Frame{Call: id, Kind: op, Body: body})
	var frame wire.Frame
	select {
	case frame = <-waiting.reply:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-c.done:
		if len(waiting.reply) == 0 { // a reply may have come just before the end
			return nil, cmp.Or(context.Cause(ctx), c.err)
		}
		frame = <-waiting.reply
	}
	if frame.Kind == KindError {
		return nil, DecodeError(frame.Body)
	}
	return frame.Body, nil
}

// send writes a frame, which blocks if the sidecar is not reading. Half a frame
// cannot be taken back, so if the write is still blocked shortly after ctx ends,
// send closes the connection.
func (c *Conn) send(ctx context.Context, frame wire.Frame) {
	const grace = 250 * time.Millisecond
	sent := make(chan struct{})
	defer close(sent)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-sent:
		case <-time.After(grace):
			_ = c.sidecar.Close()
		}
	})()
	_ = c.sidecar.Send(frame) // receive notices a broken connection
}

// Tell sends a request, and ignores its reply.
func (c *Conn) Tell(op string, body []byte) { _ = c.sidecar.Send(wire.Frame{Kind: op, Body: body}) }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns ErrLost or ErrDown once the connection has ended, and nil before.
func (c *Conn) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

// Close ends the connection.
func (c *Conn) Close() {
	_ = c.sidecar.Close()
	<-c.done
}
