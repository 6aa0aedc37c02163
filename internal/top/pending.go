package top

import (
	"maps"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
)

// setPending replaces what is known to be pending for a session. An item that is in no list of
// jobs, such as a message or a job of another home, gets a row for as long as it is pending.
func (s *state) setPending(owner string, items []protocol.PendingItem) {
	pending := map[string]bool{}
	for _, item := range items {
		pending[item.ID] = true
		if s.jobs[item.ID] != nil {
			continue
		}
		j := &job{
			id: item.ID, owner: owner, runner: item.Runner, label: screen.Line(item.Label),
			status: item.Status, startedAt: item.FinishedAt, fromPending: true,
		}
		if item.Status.Ended() {
			j.ending = endingOf(item.Cause, item.ExitCode, nil)
		} else { // an event of a job that goes on
			j.status = codec.Completed
		}
		s.jobs[item.ID] = j
	}
	maps.DeleteFunc(s.jobs, func(id string, j *job) bool { return j.fromPending && j.owner == owner && j.dead == "" && !pending[id] })
	s.session(owner).pending = pending
}
