package pool

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// This file has the three ways in which a call of Take comes to hold a message: the queue
// delivers it, the runner has begun it before, or the runner reads it early.

// unreadableDelay is how long a message that cannot be read is left to other runners.
const unreadableDelay = time.Minute

// inHand is the messages that a call of Take holds, by their entries in the backlog.
type inHand map[*waitingMessage]*envelope

// holdDelivered takes in hand the messages that the queue has delivered, and adds them to the backlog.
func (q *Queue) holdDelivered(ctx context.Context, delivered []delivery) inHand {
	entries := make([]*waitingMessage, len(delivered))
	for i, d := range delivered {
		entries[i] = entryOf(d.stream, d.stored)
		q.backlog.skipTo(entries[i])
		// The queue delivers a message for the first time only when all earlier ones are with runners.
		if !d.redelivered {
			q.backlog.dropBefore(d.stream, d.stored.Sequence)
		}
	}
	hand := inHand{}
	for i, d := range delivered {
		if len(d.stored.Data) == 0 { // it has replaced a job that was stopped
			_ = d.Ack()
			continue
		}
		if hand[q.backlog.byID[entries[i].id]] != nil { // it was delivered twice
			continue
		}
		e, err := q.open(d.stream, d.stored)
		if err != nil { // a newer jobcar may be able to read it
			q.bus.Log().Error("leaving a message in its pool's queue", "error", err)
			_ = d.NakWithDelay(unreadableDelay)
			continue
		}
		e.hold(d.Msg)
		if d.redelivered { // or else its first claim shows what other runners have taken early
			e.refresh(ctx)
		}
		entries[i].left, _ = e.status()
		hand[q.backlog.addInHand(entries[i])] = e
	}
	return hand
}

// holdBegun is holdDelivered for the shared messages of which this runner has taken some jobs.
func (q *Queue) holdBegun(ctx context.Context) inHand {
	hand := inHand{}
	for _, e := range q.begun {
		if left, _ := e.status(); left == 0 {
			continue
		}
		e.hold(nil)
		if !e.isDelivered() {
			e.refresh(ctx)
		}
		entry := entryOf(e.stream, e.stored)
		entry.left, _ = e.status()
		hand[q.backlog.addInHand(entry)] = e
	}
	return hand
}

// open returns the envelope of a message, which is the same one for as long as that is begun.
func (q *Queue) open(stream subjects.Stream, m *bus.Stored) (*envelope, error) {
	if e := q.begun[messageID(m)]; e != nil {
		return e, nil
	}
	return q.newEnvelope(stream, m)
}

func (q *Queue) noteBegun(e *envelope) {
	if e.isShared() {
		q.begun[e.id] = e
	}
}

// hasBegun reports whether a shared message that this runner has begun may have more jobs for
// it. It forgets those that it has finished with.
func (q *Queue) hasBegun() (more bool) {
	for id, e := range q.begun {
		left, held := e.status()
		if left == 0 && !held {
			delete(q.begun, id)
		}
		more = more || left > 0
	}
	return more
}

// readEarly takes in hand those of the wanted messages that are still in the queue.
func (q *Queue) readEarly(ctx context.Context, wanted map[*waitingMessage]int, hand inHand) {
	byLane := map[lane][]*waitingMessage{}
	for entry := range wanted {
		if hand[entry] == nil {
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
				e.hold(nil)
				e.refresh(ctx)
				hand[entry] = e
			}
		}
	}
}
