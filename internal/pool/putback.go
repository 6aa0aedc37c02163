package pool

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// putBackTimeout is how long a runner waits for the server to confirm that it has a message back.
const putBackTimeout = time.Second

// putBackList holds the messages that this runner has put back, until the backlog learns of them.
// It is safe for concurrent use.
type putBackList struct {
	mu       sync.Mutex
	messages []*waitingMessage
}

func (l *putBackList) add(m *waitingMessage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = append(l.messages, m)
}

// moveTo empties the list into a backlog, where the messages keep their places.
func (l *putBackList) moveTo(b *backlog) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.messages {
		b.add(m).putBackAt = m.putBackAt
	}
	l.messages = nil
}

// putBack has the queue deliver a message again. If that is lost, it does so after ackWait.
//
// It waits for the server's reply, which the client's Nak cannot do. The server handles answers and
// pull requests separately, so the next request could otherwise get a later job ahead of this one.
func (q *Queue) putBack(delivered jetstream.Msg, stream subjects.Stream, stored *bus.Stored) {
	if q.closed.Err() != nil {
		_ = delivered.Nak()
		return
	}
	_, _ = q.bus.Conn.Request(delivered.Reply(), []byte("-NAK"), putBackTimeout)
	// A runner that may not start a job early has to wait for it to be delivered again.
	if len(stored.Data) > 0 && q.mayStartEarly() {
		entry := entryOf(stream, stored)
		entry.putBackAt = time.Now()
		q.putBacks.add(entry)
	}
}
