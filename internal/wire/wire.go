// Package wire sends and receives framed messages on a local socket.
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
	headerSize = 13
	bufferSize = 16 << 10
	// MaxBody is the size limit of a frame's body.
	MaxBody = 256 << 20
)

// Frame is one message. Call pairs a reply with its request, where there is one.
type Frame struct {
	Call uint64
	Kind string
	Body []byte
}

// Peer is the other side of a connection, as far as a sender needs it.
type Peer interface {
	Send(Frame) error
	Close() error
}

// Conn is a framed connection. One goroutine may receive, and any number may send.
type Conn struct {
	conn   net.Conn
	reader *bufio.Reader

	mu     sync.Mutex // held while a frame is written, and never with another lock inside it
	writer *bufio.Writer
}

// New returns a Conn that owns conn.
func New(conn net.Conn) *Conn {
	return &Conn{conn: conn, reader: bufio.NewReaderSize(conn, bufferSize), writer: bufio.NewWriterSize(conn, bufferSize)}
}

// Send writes one frame. It blocks while the peer is not reading.
func (c *Conn) Send(f Frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	header := binary.LittleEndian.AppendUint32(c.writer.AvailableBuffer(), uint32(len(f.Body)))
	header = binary.LittleEndian.AppendUint64(header, f.Call)
	header = append(header, byte(len(f.Kind)))
	// A bufio.Writer remembers its first error, and Flush returns it.
	_, _ = c.writer.Write(header)
	_, _ = c.writer.WriteString(f.Kind)
	_, _ = c.writer.Write(f.Body)
	return c.writer.Flush()
}

// Receive reads the next frame.
func (c *Conn) Receive() (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.reader, header[:]); err != nil {
		return Frame{}, err
	}
	bodySize := binary.LittleEndian.Uint32(header[:])
	call := binary.LittleEndian.Uint64(header[4:])
	kindSize := int(header[12])
	if bodySize > MaxBody {
		return Frame{}, fmt.Errorf("a frame of %d bytes is over the limit of %d", bodySize, MaxBody)
	}
	rest := make([]byte, kindSize+int(bodySize))
	if _, err := io.ReadFull(c.reader, rest); err != nil {
		return Frame{}, err
	}
	return Frame{Call: call, Kind: string(rest[:kindSize]), Body: rest[kindSize:]}, nil
}

// SetWriteDeadline makes a Send fail if it is still blocked at t.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.conn.SetWriteDeadline(t) }

// Close closes the connection, which interrupts a blocked Send or Receive.
func (c *Conn) Close() error { return c.conn.Close() }
