package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobcar/jobcar/subjects"
)

// lane is the jobs of one caller and priority in one stream. They run in the order of arrival.
type lane struct {
	stream subjects.Stream
	caller string
	rank   int // 0 is the highest priority
}

// waitingMessage is what a backlog knows of one message.
type waitingMessage struct {
	lane
	id       string
	subject  string
	sequence uint64
	queuedAt time.Time
	shared   bool
	// waiting is how many of its jobs no runner has taken.
	waiting int
	// startedEarly is set if a note says that a runner is done with it.
	startedEarly bool
	// putBackAt is when this runner last put it back, if it has.
	putBackAt time.Time
}

// backlog is what a runner knows of the jobs that wait in a queue, and says whose turn it
// is. It may be out of date, which affects only the order: the claim decides who runs a job.
type backlog struct {
	byID     map[string]*waitingMessage
	byStream map[subjects.Stream][]*waitingMessage // by sequence
	lanes    map[lane][]*waitingMessage            // by sequence
	// lastTurn has the number of each caller's latest turn, for each priority.
	lastTurn map[lane]uint64
	turns    uint64

	// read is the latest sequence that has been read from each stream, and
	// notesRead is the time of the latest note of an early start.
	read      map[subjects.Stream]uint64
	notesRead time.Time
	// delivered is the latest sequence that each stream is known to have delivered.
	delivered map[subjects.Stream]uint64
}

func newBacklog() *backlog {
	return &backlog{
		byID: map[string]*waitingMessage{}, byStream: map[subjects.Stream][]*waitingMessage{}, lanes: map[lane][]*waitingMessage{},
		lastTurn: map[lane]uint64{}, read: map[subjects.Stream]uint64{}, delivered: map[subjects.Stream]uint64{},
	}
}

// add enters a message, unless it is known, and returns its entry.
func (b *backlog) add(m *waitingMessage) *waitingMessage {
	if known := b.byID[m.id]; known != nil {
		return known
	}
	b.byID[m.id] = m
	b.byStream[m.stream] = insertInOrder(b.byStream[m.stream], m)
	b.lanes[m.lane] = insertInOrder(b.lanes[m.lane], m)
	return m
}

// addOpen is like add, for a message of which the runner knows how many jobs are waiting. Even if
// they were taken before, they are waiting again, since they must have been put back.
func (b *backlog) addOpen(m *waitingMessage) *waitingMessage {
	entry := b.add(m)
	if !entry.startedEarly {
		entry.waiting = m.waiting
		b.lanes[entry.lane] = insertInOrder(b.lanes[entry.lane], entry)
	}
	return entry
}

func insertInOrder(messages []*waitingMessage, m *waitingMessage) []*waitingMessage {
	i, found := slices.BinarySearchFunc(messages, m, func(a, b *waitingMessage) int { return cmp.Compare(a.sequence, b.sequence) })
	if found {
		messages[i] = m
		return messages
	}
	return slices.Insert(messages, i, m)
}

// noteDelivered takes the news that a stream has delivered a message for the first time. It does
// that only when it has delivered all earlier ones, which are therefore forgotten.
func (b *backlog) noteDelivered(stream subjects.Stream, sequence uint64) {
	b.delivered[stream] = max(b.delivered[stream], sequence)
	messages := b.byStream[stream]
	var kept []*waitingMessage
	for len(messages) > 0 && messages[0].sequence < sequence {
		if m := messages[0]; b.mayBeWaiting(m) {
			kept = append(kept, m)
		} else {
			m.waiting = 0
			delete(b.byID, m.id)
		}
		messages = messages[1:]
	}
	b.byStream[stream] = slices.Insert(messages, 0, kept...)
}

// mayBeWaiting reports whether a message can have a job that no runner has taken. One that has
// been delivered can if this runner put it back, or if it is shared, since its runner may have
// had no room for all of it.
func (b *backlog) mayBeWaiting(m *waitingMessage) bool {
	return m.waiting > 0 && (m.shared || !m.putBackAt.IsZero() || m.sequence >= b.delivered[m.stream])
}

// skipTo notes that the messages before a delivered one in its lane have gone to runners.
//
// That need not be so for one that this runner has put back. It may have gone back only after the
// pull request was made. And if the delivered one was put back too, they come in any order.
func (b *backlog) skipTo(m *waitingMessage, askedAt time.Time) {
	known := b.byID[m.id]
	wasPutBack := known != nil && !known.putBackAt.IsZero()
	for _, earlier := range b.lanes[m.lane] {
		if earlier.sequence >= m.sequence {
			break
		}
		mayComeAgain := earlier.putBackAt.After(askedAt) || wasPutBack && !earlier.putBackAt.IsZero()
		if !mayComeAgain {
			earlier.waiting = 0
		}
	}
}

// firsts returns the first message of each lane that has a job waiting.
func (b *backlog) firsts() []*waitingMessage {
	var firsts []*waitingMessage
	for lane, messages := range b.lanes {
		for len(messages) > 0 && messages[0].waiting == 0 {
			messages = messages[1:]
		}
		if len(messages) == 0 {
			delete(b.lanes, lane)
			continue
		}
		b.lanes[lane] = messages
		firsts = append(firsts, messages[0])
	}
	return firsts
}

// takeNext returns the message of the job whose turn it is, or nil: of the highest priority,
// that of the caller whose last turn was longest ago, and then the oldest.
func (b *backlog) takeNext() *waitingMessage {
	firsts := b.firsts()
	if len(firsts) == 0 {
		return nil
	}
	turnOf := func(m *waitingMessage) lane { return lane{caller: m.caller, rank: m.rank} }
	next := slices.MinFunc(firsts, func(x, y *waitingMessage) int {
		return cmp.Or(cmp.Compare(x.rank, y.rank), cmp.Compare(b.lastTurn[turnOf(x)], b.lastTurn[turnOf(y)]), x.queuedAt.Compare(y.queuedAt))
	})
	if len(firsts) == 1 { // nobody else is waiting, so earlier turns no longer matter
		clear(b.lastTurn)
	}
	b.turns++
	b.lastTurn[turnOf(next)] = b.turns
	next.waiting--
	return next
}
