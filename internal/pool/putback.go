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

// returnedMessage is a message that this runner has put back.
type returnedMessage struct {
	stream subjects.Stream
	stored *bus.Stored
	at     time.Time
}

// returnedList holds the messages that have been put back, until the backlog learns of them.
// It is safe for concurrent use.
type returnedList struct {
	mu       sync.Mutex
	messages []returnedMessage
}

func (l *returnedList) add(m returnedMessage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = append(l.messages, m)
}

func (l *returnedList) drain() []returnedMessage {
	l.mu.Lock()
	defer l.mu.Unlock()
	messages := l.messages
	l.messages = nil
	return messages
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
	q.returned.add(returnedMessage{stream: stream, stored: stored, at: time.Now()})
}

// noteReturned keeps the place in the backlog of each message that has been put back since the last call.
func (q *Queue) noteReturned() {
	for _, m := range q.returned.drain() {
		// A runner that may not start a job early has to wait for it to be delivered again.
		if entry := entryOf(m.stream, m.stored); len(m.stored.Data) > 0 && q.mayStartEarly() {
			q.backlog.add(entry).putBackAt = m.at
		}
	}
}
