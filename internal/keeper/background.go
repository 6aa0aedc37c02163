package keeper

import (
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// Many servers fork into the background, and let their first process exit. The
// processes that remain are not the keeper's children. So the keeper has to poll
// them, and cannot learn their exit status.

// backgroundPollInterval is how often the keeper checks whether such a server has ended.
const backgroundPollInterval = 200 * time.Millisecond

var endedInBackground = codec.Outcome{Cause: codec.Lost, Detail: "it had gone into the background and has ended there, so its exit status is unknown"}

// wentIntoBackground reports whether the processes that remain after the main
// one's exit are the daemon itself, rather than helpers that it left behind.
func (d *daemon) wentIntoBackground(exit codec.Outcome, remaining []proc.ID, ran time.Duration) bool {
	if exit.Status() != codec.Completed || len(remaining) == 0 {
		return false
	}
	starting := ran < startReplyTimeout || !d.state.Ready && !d.state.Overdue
	return starting || listensOn(remaining, d.state.Port)
}

// listensOn reports whether one of the processes listens on the port. Port 0 means any.
func listensOn(processes []proc.ID, port int) bool {
	for _, listener := range proc.Listeners(processes) {
		if port == 0 || int(listener.Port()) == port {
			return true
		}
	}
	return false
}

// monitorBackground is monitor for a daemon that has gone into the background.
// That has ended when none of its processes is left, or its port is closed.
func (d *daemon) monitorBackground(ready *readiness, remaining []proc.ID) (stopped bool) {
	ended, markEnded := context.WithCancel(context.Background())
	defer markEnded()
	ticker := time.NewTicker(backgroundPollInterval)
	defer ticker.Stop()
	d.process = remaining[0]
	return d.monitor(ready, ended.Done(), ticker.C, func() {
		// Listing the tree reads the whole process table, so wait until a member has exited.
		if !slices.ContainsFunc(remaining, func(p proc.ID) bool { return !p.Alive() }) {
			return
		}
		remaining = d.tree.Members()
		if len(remaining) == 0 || d.state.Port != 0 && !listensOn(remaining, d.state.Port) {
			markEnded()
		} else if d.process != remaining[0] {
			d.process = remaining[0]
			d.publish()
		}
	})
}
