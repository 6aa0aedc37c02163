package keeper

import (
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// Many servers fork, and exit in the foreground. What such a daemon leaves is
// not the keeper's child, so it is watched by looking, and has no exit status.

// lookEvery is how often the keeper looks whether a server in the background has ended.
const lookEvery = 200 * time.Millisecond

var endedInBackground = codec.Outcome{Cause: codec.Lost, Detail: "it had gone into the background and has ended there, so its exit status is unknown"}

// wentIntoBackground reports whether the processes that are left after this
// outcome of the main one are the daemon itself, and not only its helpers.
func (d *daemon) wentIntoBackground(outcome codec.Outcome, left []proc.ID, ran time.Duration) bool {
	if outcome.Status() != codec.Completed || len(left) == 0 {
		return false
	}
	starting := ran < answerAfter || !d.state.Ready && !d.state.Overdue
	return starting || listensOn(left, d.state.Port)
}

// listensOn reports whether one of the processes listens on the port, or on any if that is 0.
func listensOn(processes []proc.ID, port int) bool {
	for _, listener := range proc.Listeners(processes) {
		if port == 0 || int(listener.Port()) == port {
			return true
		}
	}
	return false
}

// followBackground is watch for the processes that the main one has left.
func (d *daemon) followBackground(ready *readiness, left []proc.ID) (stopped bool) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	d.process = left[0]
	return d.watch(ready, ctx.Done(), ticker.C, func() {
		if !slices.ContainsFunc(left, func(p proc.ID) bool { return !p.Alive() }) {
			return
		}
		left = d.tree.Members()
		if len(left) == 0 || d.state.Port != 0 && !listensOn(left, d.state.Port) {
			cancel()
		} else if d.process != left[0] {
			d.process = left[0]
			d.publish()
		}
	})
}
