package integration

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// loseMachine ends a session's services as the loss of their machine would.
func (w *world) loseMachine() { w.kill("keeper", "sidecar") }

func TestMovedSessionOwnsWhatItQueued(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice", "--submit", "gpu")
	stopped := old.start("echo >>ran", "--pool", "gpu")
	repeated := old.start("echo repeated", "--pool", "gpu", "--request_id", "once")
	late := old.start("echo >>ran", "--pool", "gpu", "--queue_timeout_ms", "5000")
	old.loseMachine()

	moved := f.member("alice", "--submit", "gpu")
	equal(t, moved.start("echo repeated", "--pool", "gpu", "--request_id", "once"), repeated)
	equal(t, moved.receives(late).Results[0].Cause, codec.Timeout)
	equal(t, reply[codec.Session](moved, "session", "show").Quiescent, false)
	equal(t, reply[codec.StopReply](moved, "stop", stopped).Job.Status, codec.Cancelled)
	moved.receives(stopped)

	runner := f.member("runner", "--serve", "gpu")
	runner.ok("up", "--pool", "gpu")
	equal(t, moved.receives(repeated).Results[0].Result, "repeated\n")
	equal(t, reply[codec.Session](moved, "session", "show").Quiescent, true)

	// Its first home then waits for none of them, even with no copy left in the stream.
	moved.ok("forget", repeated)
	moved.loseMachine()
	old.inboxIsEmpty()
	equal(t, reply[codec.Session](old, "session", "show").Quiescent, true)
}

func TestMovedSessionReadsAPendingResultsPointer(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice")
	f.member("runner").ok("up", "--allow", "alice")
	id := old.start(`echo '{"k":1}' >$JOBCAR_RESULT`, "--on", "runner", "--type", "task", "--agent_id", "critic")
	old.awaitEnd(id)
	old.loseMachine()

	moved := f.member("alice")
	moved.receives(id)
	equal(t, strings.TrimSpace(moved.ok("read", "agent://critic/k")), "1")
}

func TestMovedSessionDoesNotWaitForWhatItsOldHomeTook(t *testing.T) {
	f := newFleet(t)
	grants := []string{"--submit", "gpu", "--serve", "gpu"}
	old := f.member("alice", grants...)
	old.ok("up", "--pool", "gpu")
	g := old.gate()
	old.start(g.wait(), "--pool", "gpu")
	defer g.reached()()
	old.loseMachine()

	moved := f.member("alice", grants...)
	moved.ok("up")
	eventually(t, "it is quiescent", func() bool { return reply[codec.Session](moved, "session", "show").Quiescent })
}
