package keeper

import (
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/watch"
)

// maxUnstored is how many of a job's watch events are kept for a sidecar that is away.
const maxUnstored = 64

// takesPrompts reports whether an unfinished line of the job may be a prompt. Every
// daemon has an open stdin, so for a daemon only a terminal counts.
func (s *Spawn) takesPrompts() bool { return s.PTY || s.OpenStdin && s.Daemon == nil }

// addWatchEvent keeps an event in the job's report until a sidecar has stored it, and sends it.
func (k *keeper) addWatchEvent(j *job, e watch.Event) {
	k.mu.Lock()
	j.report.WatchEvents = appendBounded(j.report.WatchEvents, e)
	news := Report{ID: j.report.ID, WatchEvents: j.report.WatchEvents, Lingering: max(0, k.openDrains-len(k.jobs))}
	if k.sidecar == nil {
		k.unreported = true
	}
	k.mu.Unlock()
	k.send(kindReport, marshal.Pack(news))
}

// appendBounded returns a new list that ends with e. If the list is full, e takes the
// place of the latest event of its kind, and counts that one's lines too.
func appendBounded(events []watch.Event, e watch.Event) []watch.Event {
	events = slices.Clone(events) // published reports share the old list
	if len(events) < maxUnstored {
		return append(events, e)
	}
	for i, old := range slices.Backward(events) {
		if old.Origin.Kind == e.Origin.Kind {
			e.Origin.Lines += old.Origin.Lines
			e.Origin.LinesBefore = old.Origin.LinesBefore
			e.Origin.Unsearched += old.Origin.Unsearched
			e.Origin.UnsearchedBefore = old.Origin.UnsearchedBefore
			events = slices.Delete(events, i, i+1)
			break
		}
	}
	return append(events, e)
}

// forgetWatchEvents drops a job's events up to the one with the given id. The caller holds keeper.mu.
func (j *job) forgetWatchEvents(lastID string) {
	last := slices.IndexFunc(j.report.WatchEvents, func(e watch.Event) bool { return e.ID == lastID })
	j.report.WatchEvents = j.report.WatchEvents[last+1:]
}

// setWatch replaces the watch of a job. The caller holds k.mu.
func (k *keeper) setWatch(order watchOrder) error {
	j := k.jobs[order.ID]
	if j == nil {
		return codec.InvalidArgument.Errorf("it has ended, so there is nothing to watch")
	}
	return j.watcher.Set(order.Spec)
}
