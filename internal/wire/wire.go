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

// Conn is a framed connection, for one receiver and any number of senders.
type Conn struct {
	net.Conn
	reader *bufio.Reader
}

// New frames conn.
func New(conn net.Conn) *Conn { return &Conn{Conn: conn, reader: bufio.NewReaderSize(conn, 16<<10)} }

// Send writes one frame. The net package keeps concurrent writes apart.
func (c *Conn) Send(f Frame) error {
	head := binary.LittleEndian.AppendUint32(make([]byte, 0, headSize+len(f.Kind)), uint32(len(f.Body)))
	head = append(binary.LittleEndian.AppendUint64(head, f.Call), byte(len(f.Kind)))
	_, err := (&net.Buffers{append(head, f.Kind...), f.Body}).WriteTo(c.Conn)
	return err
}

// Receive reads the next frame.
func (c *Conn) Receive() (Frame, error) {
	var head [headSize]byte
	if _, err := io.ReadFull(c.reader, head[:]); err != nil {
		return Frame{}, err
	}
	size, kindSize := binary.LittleEndian.Uint32(head[:]), int(head[12])
	if size > MaxBody {
		return Frame{}, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxBody)
	}
	rest := make([]byte, kindSize+int(size))
	if _, err := io.ReadFull(c.reader, rest); err != nil {
		return Frame{}, err
	}
	return Frame{Call: binary.LittleEndian.Uint64(head[4:]), Kind: string(rest[:kindSize]), Body: rest[kindSize:]}, nil
}
