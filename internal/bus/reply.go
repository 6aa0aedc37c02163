package bus

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// MaxReply bounds a reply that is sent in pieces.
const MaxReply = 16 << 20

// Reply publishes m, in pieces if it is too large for one message. Each piece has
// a header with the reply's key, the piece's number from 1, and how many there are.
func Reply(conn *nats.Conn, m *nats.Msg) error {
	size := MaxBody(conn)
	if len(m.Data) <= size {
		return conn.PublishMsg(m)
	}
	key := codec.RandomToken()
	pieces := slices.Collect(slices.Chunk(m.Data, size))
	for i, data := range pieces {
		header := nats.Header{subjects.PiecesHeader: {fmt.Sprintf("%s %d %d", key, i+1, len(pieces))}}
		maps.Copy(header, m.Header)
		if err := conn.PublishMsg(&nats.Msg{Subject: m.Subject, Header: header, Data: data}); err != nil {
			return err
		}
	}
	return nil
}

// Joiner puts the pieces of a reply together. It is not safe for concurrent use.
type Joiner struct {
	key   string
	count int
	data  []byte
}

// Add returns the reply once it is whole, and otherwise nil. A reply that has lost
// a piece is never returned.
func (j *Joiner) Add(m *nats.Msg) *nats.Msg {
	var key string
	var number, total int
	if _, err := fmt.Sscan(m.Header.Get(subjects.PiecesHeader), &key, &number, &total); err != nil {
		return m
	}
	if number == 1 {
		*j = Joiner{key: key}
	}
	if key != j.key || number != j.count+1 || len(j.data)+len(m.Data) > MaxReply {
		return nil
	}
	j.count++
	j.data = append(j.data, m.Data...)
	if j.count < total {
		return nil
	}
	return &nats.Msg{Subject: m.Subject, Header: m.Header, Data: j.data}
}
