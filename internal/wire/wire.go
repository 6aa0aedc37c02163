// Package wire frames messages on a local socket.
//
//	frame  body length u32 | call u64 | kind length u8 | kind | body
package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	headSize = 13
	// MaxBody bounds a frame's body.
	MaxBody = 256 << 20
)

// Frame is one message. Call pairs a reply with its request, where there is one.
type Frame struct {
	Call uint64
	Kind string
	Body []byte
}

// socket is the part of a net.Conn that frames need.
type socket interface {
	io.ReadWriteCloser
	SetWriteDeadline(time.Time) error
}

// Conn is a framed connection, for one receiver and any number of senders.
type Conn struct {
	socket
	reader *bufio.Reader

	sending sync.Mutex
	writer  *bufio.Writer
}

// New frames conn, which is from then on to be closed through the result.
func New(conn net.Conn) *Conn {
	const buffer = 16 << 10
	return &Conn{socket: conn, reader: bufio.NewReaderSize(conn, buffer), writer: bufio.NewWriterSize(conn, buffer)}
}

// Send writes one frame.
func (c *Conn) Send(f Frame) error {
	c.buffer(f)
	return c.flush()
}

// SendTogether is Send.
func (c *Conn) SendTogether(f Frame) error { return c.Send(f) }

func (c *Conn) buffer(f Frame) {
	c.sending.Lock()
	defer c.sending.Unlock()
	head := binary.LittleEndian.AppendUint32(c.writer.AvailableBuffer(), uint32(len(f.Body)))
	head = append(binary.LittleEndian.AppendUint64(head, f.Call), byte(len(f.Kind)))
	_, _ = c.writer.Write(append(head, f.Kind...)) // flush reports a failure
	_, _ = c.writer.Write(f.Body)
}

func (c *Conn) flush() error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.writer.Flush()
}

// Receive reads the next frame.
func (c *Conn) Receive() (Frame, error) {
	var head [headSize]byte
	if _, err := io.ReadFull(c.reader, head[:]); err != nil {
		return Frame{}, err
	}
	size := binary.LittleEndian.Uint32(head[:])
	kindSize := int(head[12])
	if size > MaxBody {
		return Frame{}, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxBody)
	}
	rest := make([]byte, kindSize+int(size))
	if _, err := io.ReadFull(c.reader, rest); err != nil {
		return Frame{}, err
	}
	return Frame{Call: binary.LittleEndian.Uint64(head[4:]), Kind: string(rest[:kindSize]), Body: rest[kindSize:]}, nil
}
