package pool

import (
	"context"
	"slices"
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
	// maxMissing is how many jobs may turn out to have left the queue, in one call of
	// choose, before the backlog is read anew.
	maxMissing = 32
)

// choose returns as many jobs as were delivered, or fewer: those whose turn it is, from among
// them and the jobs that wait behind them. It puts back the delivered ones that it does not choose.
func (q *Queue) choose(delivered []Message) []Message {
	ctx, cancel := context.WithTimeout(q.closed, chooseTimeout)
	defer cancel()
	inHand := q.enter(delivered)
	moreWait := slices.ContainsFunc(delivered, func(m Message) bool { return m.behind > 0 || m.redelivered || m.waited })
	// Credentials from an older jobcar do not allow an early start.
	mayStartEarly := q.bus.Permissions.May(subjects.StartedEarly(q.name.Pool, subjects.Any, subjects.Any, q.runner))
	if moreWait && mayStartEarly && q.peeks.Allow() {
		q.readBacklog(ctx)
	}
	for job, m := range inHand {
		if job.startedEarly {
			_ = m.delivery.Ack() // if this is lost, it is only delivered again
			delete(inHand, job)
		}
	}

	var chosen []Message
	limit := len(inHand)
	for missing := 0; len(chosen) < limit; {
		var next []*waitingJob
		for range limit - len(chosen) {
			if job := q.backlog.takeNext(); job != nil {
				next = append(next, job)
			}
		}
		early := q.readEarly(ctx, next, inHand)
		for _, job := range next {
			if m, ok := inHand[job]; ok {
				chosen = append(chosen, m)
				delete(inHand, job)
			} else if m, ok := early[job.messageID]; ok {
				m.behind = delivered[0].behind
				chosen = append(chosen, m)
			} else {
				missing++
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
	for _, m := range inHand {
		m.PutBack(0)
	}
	return chosen
}

// enter adds delivered messages to the backlog, and returns them by their entries.
func (q *Queue) enter(delivered []Message) map[*waitingJob]Message {
	entries := make([]*waitingJob, len(delivered))
	for i, m := range delivered {
		entries[i] = entryOf(m)
		q.backlog.skipTo(entries[i])
		// The queue delivers a message for the first time only when all earlier ones are with runners.
		if !m.redelivered {
			q.backlog.dropBefore(m.stream, m.sequence)
		}
	}
	inHand := make(map[*waitingJob]Message, len(delivered))
	for i, m := range delivered {
		if len(m.Data) == 0 { // it has replaced a job that was stopped
			_ = m.delivery.Ack()
			continue
		}
		inHand[q.backlog.addDelivered(entries[i])] = m
	}
	return inHand
}

func entryOf(m Message) *waitingJob {
	// A body that cannot be read is of normal priority. Its runner tells its owner what is wrong.
	const maxDepth = 64
	var priority string
	if fields, err := marshal.Detect(m.Data).Fields(m.Data, maxDepth); err == nil {
		if field, given := fields["priority"]; given {
			_ = field.Decode(&priority)
		}
	}
	return &waitingJob{
		lane:      lane{stream: m.stream, caller: m.Job.Caller, rank: protocol.Rank(priority)},
		messageID: m.Job.ID, subject: m.Subject, sequence: m.sequence, queuedAt: m.QueuedAt,
	}
}

// readBacklog adds the jobs that have been queued since the last time, and marks those that
// runners have started early. What it cannot read now is read the next time.
func (q *Queue) readBacklog(ctx context.Context) {
	b := q.backlog
	for stream := range q.consumers {
		_ = q.peek(ctx, stream, q.name.filter(stream, subjects.Any), b.read[stream], func(m Message) bool {
			b.read[stream] = m.sequence
			if len(m.Data) > 0 {
				b.add(entryOf(m))
			}
			return true
		})
	}
	firsts := b.firsts()
	if len(firsts) < 2 {
		return
	}
	oldest := slices.MinFunc(firsts, func(x, y *waitingJob) int { return x.queuedAt.Compare(y.queuedAt) })
	if b.notesRead.Before(oldest.queuedAt) { // a note is always later than its job
		b.notesRead = oldest.queuedAt
	}
	notes := subjects.StartedEarly(q.name.Pool, subjects.Any, subjects.Any, subjects.Any)
	_ = q.bus.ScanSince(ctx, subjects.ClaimStream, notes, b.notesRead, func(note *bus.Stored) {
		b.notesRead = note.Time
		if job := b.byID[subjects.ClaimedID(note.Subject)]; job != nil {
			job.taken, job.startedEarly = true, true
		}
	})
}

// readEarly returns the messages, by id, of those jobs that are not in hand and are still in the queue.
func (q *Queue) readEarly(ctx context.Context, jobs []*waitingJob, inHand map[*waitingJob]Message) map[string]Message {
	byLane := map[lane][]*waitingJob{}
	for _, job := range jobs {
		if _, ok := inHand[job]; !ok {
			byLane[job.lane] = append(byLane[job.lane], job)
		}
	}
	found := map[string]Message{}
	for lane, jobs := range byLane {
		filter := q.name.filter(lane.stream, lane.caller)
		if len(jobs) == 1 {
			filter = jobs[0].subject
		}
		_ = q.peek(ctx, lane.stream, filter, jobs[0].sequence-1, func(m Message) bool { // the rest count as missing
			for len(jobs) > 0 && jobs[0].sequence <= m.sequence {
				if jobs[0].messageID == m.Job.ID {
					m.Early = true
					found[m.Job.ID] = m
				}
				jobs = jobs[1:]
			}
			return len(jobs) > 0
		})
	}
	return found
}

func (q *Queue) peek(ctx context.Context, stream subjects.Stream, filter string, after uint64, visit func(Message) bool) error {
	peek := bus.Peek{Stream: stream, Filter: filter, After: after, Session: q.runner, Served: true}
	return q.bus.Peek(ctx, peek, func(m *bus.Stored) bool { return visit(q.newMessage(stream, m)) })
}
