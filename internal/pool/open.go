package pool

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// This file has the three ways in which a call of Take comes to choose from a message: the queue
// delivers it, the runner has taken some of its jobs before, or the runner reads it early.

// unreadableDelay is how long a message that cannot be read is left to other runners.
const unreadableDelay = time.Minute

// openMessages is the messages that a call of Take is choosing from, by their entries in the backlog.
type openMessages map[*waitingMessage]*envelope

// openDelivered opens the messages that the queue has delivered, and adds them to the backlog.
func (q *Queue) openDelivered(ctx context.Context, delivered []delivery) openMessages {
	entries := make([]*waitingMessage, len(delivered))
	for i, d := range delivered {
		entries[i] = entryOf(d.stream, d.stored)
		q.backlog.skipTo(entries[i], d.askedAt)
		if !d.redelivered {
			q.backlog.noteDelivered(d.stream, d.stored.Sequence)
		}
	}
	opened := openMessages{}
	for i, d := range delivered {
		if len(d.stored.Data) == 0 { // it has replaced a job that was stopped
			_ = d.Ack()
			continue
		}
		if opened[q.backlog.byID[entries[i].id]] != nil { // it was delivered twice
			continue
		}
		e, err := q.open(d.stream, d.stored)
		if err != nil { // a newer jobcar may be able to read it
			q.bus.Log().Error("leaving a message in its pool's queue", "error", err)
			_ = d.NakWithDelay(unreadableDelay)
			continue
		}
		e.beginChoice(d.Msg)
		// At a first delivery, other runners have seldom taken any of it. If they have, the claims on those jobs fail.
		if d.redelivered {
			e.refresh(ctx)
		}
		entries[i].waiting = e.countAvailable()
		opened[q.backlog.addOpen(entries[i])] = e
	}
	return opened
}

// openPartlyTaken is openDelivered for the shared messages of which this runner has taken some jobs.
func (q *Queue) openPartlyTaken(ctx context.Context) openMessages {
	opened := openMessages{}
	for _, e := range q.partlyTaken {
		if !e.hasMore() {
			continue
		}
		e.beginChoice(nil)
		if !e.isUnanswered() {
			e.refresh(ctx)
		}
		entry := entryOf(e.stream, e.stored)
		entry.waiting = e.countAvailable()
		opened[q.backlog.addOpen(entry)] = e
	}
	return opened
}

// open returns the envelope of a message: the one that is remembered, or a new one.
func (q *Queue) open(stream subjects.Stream, m *bus.Stored) (*envelope, error) {
	if e := q.partlyTaken[messageID(m)]; e != nil {
		return e, nil
	}
	return q.newEnvelope(stream, m)
}

// remember keeps the envelope of a job that has been handed out, if it has others.
func (q *Queue) remember(e *envelope) {
	if e.isShared() {
		q.partlyTaken[e.id] = e
	}
}

// hasPartlyTaken reports whether the runner can go on with a message that it was delivered
// before. It forgets the envelopes that are of no more use.
func (q *Queue) hasPartlyTaken() (more bool) {
	for id, e := range q.partlyTaken {
		if e.hasMore() {
			more = true
		} else if e.isIdle() {
			delete(q.partlyTaken, id)
		}
	}
	return more
}

// openEarly opens those of the wanted messages that are still in the queue.
func (q *Queue) openEarly(ctx context.Context, wanted map[*waitingMessage]int, opened openMessages) {
	byLane := map[lane][]*waitingMessage{}
	for entry := range wanted {
		if opened[entry] == nil {
			byLane[entry.lane] = insertInOrder(byLane[entry.lane], entry)
		}
	}
	for lane, entries := range byLane {
		filter := q.name.filter(lane.stream, lane.caller)
		if len(entries) == 1 {
			filter = entries[0].subject
		}
		found := map[*waitingMessage]*bus.Stored{}
		_ = q.peek(ctx, lane.stream, filter, entries[0].sequence-1, func(m *bus.Stored) bool { // the rest count as missing
			for len(entries) > 0 && entries[0].sequence <= m.Sequence {
				if entries[0].id == messageID(m) {
					found[entries[0]] = m
				}
				entries = entries[1:]
			}
			return len(entries) > 0
		})
		for entry, m := range found {
			if e, err := q.open(lane.stream, m); err == nil {
				e.beginChoice(nil)
				e.refresh(ctx)
				opened[entry] = e
			}
		}
	}
}
