package pool

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// peeksPerSecond bounds how often a busy runner looks for new jobs behind those that it
	// was delivered. Between two looks, it goes by what it knows.
	peeksPerSecond = 10
	peekBurst      = 100
	// chooseTimeout is how long choosing may take. It is well within ackWait.
	chooseTimeout = 5 * time.Second
	// maxMissing is how many messages may turn out to have left the queue, in one call of
	// choose, before the backlog is read anew.
	maxMissing = 32
	// shortQueue is the length up to which a home's own broker overwrites each job that leaves
	// the queue. In a longer one that would be too slow.
	shortQueue = 64
)

// choose returns the jobs whose turn it is, from among the delivered messages and those that wait
// behind them. It returns up to limit, and no more than were delivered. It puts back the rest.
//
// If nothing was delivered, the shared messages that this runner has partly taken stand in for that.
func (q *Queue) choose(delivered []delivery, limit int) []Message {
	ctx, cancel := context.WithTimeout(q.closed, chooseTimeout)
	defer cancel()
	q.putBacks.moveTo(q.backlog)
	opened := q.openDelivered(ctx, delivered)
	if len(delivered) == 0 {
		opened = q.openPartlyTaken(ctx)
	}
	moreWait := len(delivered) == 0 || slices.ContainsFunc(delivered, delivery.othersMayWait)
	if moreWait && q.mayStartEarly() && q.peeks.Allow() {
		q.readBacklog(ctx)
	}
	available := 0
	for entry, e := range opened {
		if entry.startedEarly {
			e.markAllDone()
		} else {
			available += entry.waiting
		}
	}
	overwrite := q.bus.Permissions.Embedded && len(delivered) > 0 && delivered[len(delivered)-1].behind < shortQueue
	chosen := q.takeTurns(ctx, opened, min(limit, available), overwrite)
	var ending sync.WaitGroup // each may wait for the server
	for _, e := range opened {
		ending.Go(e.endChoice)
	}
	ending.Wait()
	return chosen
}

// mayStartEarly is false for credentials from an older jobcar.
func (q *Queue) mayStartEarly() bool {
	return q.bus.Permissions.May(subjects.StartedEarly(q.name.Pool, subjects.Any, subjects.Any, q.runner))
}

// takeTurns hands out up to limit jobs in the backlog's order. It adds those that it reads early to opened.
func (q *Queue) takeTurns(ctx context.Context, opened openMessages, limit int, overwrite bool) (chosen []Message) {
	for missing := 0; len(chosen) < limit; {
		var next []*waitingMessage
		turns := map[*waitingMessage]int{}
		for range limit - len(chosen) {
			if entry := q.backlog.takeNext(); entry != nil {
				next = append(next, entry)
				turns[entry]++
			}
		}
		q.openEarly(ctx, turns, opened)
		jobs := map[*waitingMessage][]Message{}
		for entry, count := range turns {
			if e := opened[entry]; e != nil {
				jobs[entry] = e.handOut(count, overwrite)
			} else {
				missing++
			}
			if len(jobs[entry]) < count {
				entry.waiting = 0
			}
		}
		for _, entry := range next {
			if rest := jobs[entry]; len(rest) > 0 {
				chosen = append(chosen, rest[0])
				jobs[entry] = rest[1:]
				q.remember(opened[entry])
			}
		}
		if missing > maxMissing || ctx.Err() != nil {
			q.backlog = newBacklog()
			break
		}
		if len(next) == 0 {
			break
		}
	}
	return chosen
}

func entryOf(stream subjects.Stream, m *bus.Stored) *waitingMessage {
	// A body that cannot be read is of normal priority. Its runner tells its owner what is wrong.
	var priority string
	if fields, err := marshal.Detect(m.Data).Fields(m.Data, marshal.MaxDepth); err == nil {
		_ = fields["priority"].Decode(&priority)
	}
	return &waitingMessage{
		lane: lane{stream: stream, caller: subjects.CallerOf(m.Subject), rank: protocol.Rank(priority)},
		id:   messageID(m), subject: m.Subject, sequence: m.Sequence, queuedAt: m.Time, shared: sharedJobs(m) != nil, waiting: countJobs(m),
	}
}

// readBacklog adds the messages that have been queued since the last time, and marks those that
// runners have started early. What it cannot read now is read the next time.
func (q *Queue) readBacklog(ctx context.Context) {
	b := q.backlog
	for stream := range q.consumers {
		_ = q.peek(ctx, stream, q.name.filter(stream, subjects.Any), b.read[stream], func(m *bus.Stored) bool {
			b.read[stream] = m.Sequence
			if entry := entryOf(stream, m); len(m.Data) > 0 && b.mayBeWaiting(entry) {
				b.add(entry)
			}
			return true
		})
	}
	firsts := b.firsts()
	if len(firsts) < 2 {
		return
	}
	oldest := slices.MinFunc(firsts, func(x, y *waitingMessage) int { return x.queuedAt.Compare(y.queuedAt) })
	if b.notesRead.Before(oldest.queuedAt) { // a note is always later than its job
		b.notesRead = oldest.queuedAt
	}
	notes := subjects.StartedEarly(q.name.Pool, subjects.Any, subjects.Any, subjects.Any)
	_ = q.bus.ScanSince(ctx, subjects.ClaimStream, notes, b.notesRead, func(note *bus.Stored) {
		b.notesRead = note.Time
		if entry := b.byID[subjects.ClaimedID(note.Subject)]; entry != nil {
			entry.waiting = 0
			entry.startedEarly = true
		}
	})
}

func (q *Queue) peek(ctx context.Context, stream subjects.Stream, filter string, after uint64, visit func(*bus.Stored) bool) error {
	return q.bus.Peek(ctx, bus.Peek{Stream: stream, Filter: filter, After: after, Session: q.runner, Served: true}, visit)
}
