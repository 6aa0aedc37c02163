package delivery

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/ids"
)

// Events of jobs
//
// A job's event (a codec.Event, as opposed to the ledger's type event) travels as a
// result with an id of its own, with these differences:
//
//   - It follows its job's conversation. In any other it stays in the result stream,
//     undelivered, and never becomes a dead letter.
//   - It is offered before its job's result or with it, or else never.
//   - A job's matched events that are in no offer go out together, and are shown as one.
//   - The inbox consumes by itself those that nobody needs any more: see obsoleteEvents.

const (
	// maxMerged is how many of a job's waiting matched events are kept for their text.
	maxMerged = 32
	// maxWaiting is how many of a job's latest quiet events, and of its prompts, wait to be offered.
	maxWaiting = 8
)

// jobID returns the id of the job whose conversation p belongs to.
func (p *pending) jobID() string {
	if p.origin != nil {
		return p.origin.JobID
	}
	return p.id
}

// series returns what the ids of one job's events share. A daemon that is launched again has a new one.
func (p *pending) series() string {
	series, _, _ := ids.Split(p.id)
	return series
}

// addJobEvent puts p in its place among its job's events.
func (x *index) addJobEvent(p *pending) {
	events := x.jobEvents[p.jobID()]
	i, _ := slices.BinarySearchFunc(events, p, func(a, b *pending) int {
		seriesA, numberA, _ := ids.Split(a.id)
		seriesB, numberB, _ := ids.Split(b.id)
		if seriesA == seriesB {
			return cmp.Compare(numberA, numberB)
		}
		return cmp.Compare(a.finishedAt, b.finishedAt)
	})
	x.jobEvents[p.jobID()] = slices.Insert(events, i, p)
}

// noteAttempt is told the attempt that an event is from. The output of each begins anew,
// so the prompts that were answered in one say nothing of the next.
func (x *index) noteAttempt(jobID string, attempt int) {
	if attempt > max(1, x.latestAttempt[jobID]) && !x.isConsumed(jobID) {
		x.latestAttempt[jobID] = attempt
		delete(x.promptsSeen, jobID)
	}
}

func (x *index) dropJobEvent(p *pending) {
	id := p.jobID()
	x.jobEvents[id] = slices.DeleteFunc(x.jobEvents[id], func(other *pending) bool { return other == p })
	if len(x.jobEvents[id]) == 0 {
		delete(x.jobEvents, id)
	}
}

// resultIsTaken reports whether p is an event whose job's result another caller is taking.
// If that caller goes away without it, the event can be offered again.
func (x *index) resultIsTaken(p *pending, req request) bool {
	if p.origin == nil {
		return false
	}
	o := x.offerOf[p.jobID()]
	return o != nil && (!req.awaitEvents || !o.isAvailable(x.members(o, req.now), req))
}

// wouldOvertakeEvents reports whether an offer has a result that events outside it must go
// before. That happens when a wait has left the result behind. Events in a batch with other
// results do not count, or two batches could wait for each other.
func (x *index) wouldOvertakeEvents(o *offer, now int64) bool {
	for _, jobID := range o.Jobs {
		for _, p := range x.jobEvents[jobID] {
			other := x.offerOf[p.id]
			if x.isDeliverable(p, now) && (other == nil || !slices.ContainsFunc(other.Jobs, ids.IsJob)) {
				return true
			}
		}
	}
	return false
}

// hasOfferedEvent reports whether an event of the job is in a batch that awaits acknowledgement.
func (x *index) hasOfferedEvent(jobID string, now int64) bool {
	return slices.ContainsFunc(x.jobEvents[jobID], func(p *pending) bool { return x.offerOf[p.id] != nil && x.isDeliverable(p, now) })
}

// eventUnits returns the job's events that can go into a new batch for req, oldest first.
// The members of a unit are shown as one event, and so stay together.
func (x *index) eventUnits(jobID string, req request) (units [][]*pending) {
	merged := map[string]int{} // the index of each series' unit of matched events
	for _, p := range x.jobEvents[jobID] {
		if !x.isOfferable(p, req) {
			continue
		}
		if p.origin.Kind == codec.Matched {
			if i, found := merged[p.series()]; found {
				units[i] = append(units[i], p)
				continue
			}
			merged[p.series()] = len(units)
		}
		units = append(units, []*pending{p})
	}
	return units
}

// costOfUnit returns the room that a unit takes in a batch.
func costOfUnit(unit []*pending) notice.Cost {
	if len(unit) == 1 {
		return unit[0].cost
	}
	var sum notice.Cost
	for _, p := range unit {
		sum = sum.Plus(p.cost)
	}
	sum.Chars = min(sum.Chars, unit[0].cost.Chars+notice.MergedChars)
	return sum
}

// obsoleteEvents returns the ids of one job's events that will never be shown. These are:
//
//   - all of them, once the job's result has been consumed;
//   - a prompt that has been answered or shown, or whose job has ended;
//   - of those in no offer, the older silences and prompts, and the matched events between
//     those whose lines fit and the last, from which the rest can be counted.
func (x *index) obsoleteEvents(jobID string) (obsolete []string) {
	type key struct {
		kind   codec.EventKind
		series string
		epoch  uint64
	}
	ended := x.pending[jobID] != nil
	waiting := map[key][]*pending{}
	for _, p := range x.jobEvents[jobID] {
		switch {
		case x.Consumed.has(p.id):
		case x.Consumed.has(jobID), p.origin.Kind == codec.InputWanted && (ended || p.origin.Offset <= x.promptsSeen[jobID]):
			obsolete = append(obsolete, p.id)
		case x.offerOf[p.id] == nil:
			k := key{p.origin.Kind, p.series(), p.epoch}
			waiting[k] = append(waiting[k], p)
		}
	}
	for k, events := range waiting {
		unneeded := events[:max(0, len(events)-maxWaiting)]
		if k.kind == codec.Matched {
			last := len(events) - 1
			shown := 0
			for chars := 0; shown < min(last, maxMerged) && chars < codec.MaxEventChars; shown++ {
				chars += events[shown].textChars
			}
			unneeded = events[shown:last]
		}
		for _, p := range unneeded {
			obsolete = append(obsolete, p.id)
		}
	}
	return obsolete
}

// consumeObsolete returns the ledger's events that consume every job's obsolete events.
func (x *index) consumeObsolete() (events []event) {
	var unoffered []string
	offered := map[*offer][]string{}
	for jobID := range x.jobEvents {
		for _, id := range x.obsoleteEvents(jobID) {
			if o := x.offerOf[id]; o != nil {
				offered[o] = append(offered[o], id)
			} else {
				unoffered = append(unoffered, id)
			}
		}
	}
	for chunk := range slices.Chunk(unoffered, codec.MaxBatchResults) {
		events = append(events, event{Kind: eventAcked, Jobs: chunk})
	}
	for o, members := range offered {
		e := event{Kind: eventAcked, Jobs: members}
		if len(members) == len(o.Jobs) { // the batch goes too, and its acknowledgement must still succeed
			e.Delivery = o.ID
		}
		events = append(events, e)
	}
	return events
}

// WithdrawPrompts drops the input_wanted events of a job's output up to an offset, also
// those that have yet to arrive.
func (in *Inbox) WithdrawPrompts(ctx context.Context, jobID string, offset int64) {
	// The caller's own work is done, and must not wait out an outage. The write goes on without it.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = in.writer.commitScoped(ctx, func() ([]event, waitScope, error) {
		if !in.index.isConsumed(jobID) {
			in.index.promptsSeen[jobID] = max(offset, in.index.promptsSeen[jobID])
		}
		events := in.index.consumeObsolete()
		if len(events) == 0 {
			return nil, waitForNothing, nil
		}
		in.waiters.wakeBatchCalls() // the job's result may have waited for them
		return events, waitForAll, nil
	})
}
