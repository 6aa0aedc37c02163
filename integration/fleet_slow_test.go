//go:build slow

package integration

import (
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// ownerAndRunner starts alice, who calls a silent runner's jobs lost after the given time, and a runner that allows her.
func (f *testFleet) ownerAndRunner(lostAfter string) (alice, runner *world) {
	alice = f.member("alice")
	runner = f.member("runner")
	alice.ok("up", "--lost_after", lostAfter)
	runner.ok("up", "--allow", "alice")
	return alice, runner
}

func TestOwnOutageDoesNotMakeARunnerLost(t *testing.T) {
	f := newFleet(t)
	alice, _ := f.ownerAndRunner("4s")
	g := alice.gate()
	id := alice.start(g.wait(), "--on", "runner")
	open := g.reached()
	// A frozen server keeps its connections, so the owner has to find out for itself.
	check(t, f.nodes[0].process.cmd.Process.Signal(syscall.SIGSTOP))
	equal(t, reply[codec.WaitReply](alice, "wait", id, "--timeout_ms", "13000").TimedOut, true)
	check(t, f.nodes[0].process.cmd.Process.Signal(syscall.SIGCONT))
	equal(t, reply[codec.WaitReply](alice, "wait", id, "--timeout_ms", "3500").TimedOut, true)
	open()
	equal(t, alice.receives(id).Results[0].Status, codec.Completed)
}

func TestLateResultNeverReplacesTheLostOne(t *testing.T) {
	alice, runner := newFleet(t).ownerAndRunner("2s")
	g := alice.gate()
	id := alice.start(g.wait(), "--on", "runner")
	g.reached()
	sidecar := runner.suspendSidecar()
	alice.inbox("--peek", "--wait_ms", "60000")
	sidecar.Signal(syscall.SIGCONT)
	contains(t, reply[codec.StopReply](alice, "stop", id).Detail, "has stopped it")
	eventually(t, "the real outcome shows", func() bool { return alice.get(id).LateResult != nil })
	alice.kill("sidecar")
	equal(t, alice.receives(id).Results[0].Cause, codec.Lost)
	alice.inboxIsEmpty()
}

func TestMovedSessionLosesTheJobsOfARunnerThatHasGone(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	runner.ok("up", "--allow", "alice", "--pool", "gpu")
	old.receives(old.start("true", "--on", "runner"))
	stale := old.start("true", "--on", "runner")
	old.awaitEnd(stale)
	old.ok("session", "new")
	g := old.gate()
	sent := old.start("sleep 600", "--on", "runner")
	pooled := old.start(g.wait(), "--pool", "gpu")
	defer g.reached()()
	old.loseMachine()
	runner.suspendSidecar()

	moved := f.member("alice", "--submit", "gpu")
	moved.ok("up", "--lost_after", "2s")
	moved.receivesLost(sent, pooled)
	equal(t, reply[codec.JobList](moved, "list", "--status", "failed").Total, 2)
	equal(t, moved.dead(), map[string]codec.Reason{stale: codec.StaleEpoch})
	equal(t, reply[codec.Session](moved, "session", "show").Quiescent, true)
}

func TestSessionRemovesItsOwnResults(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	runner := f.member("runner")
	runner.ok("up", "--allow", "alice")
	operator := f.dial("operator")
	stored := func(stream subjects.Stream, want int) {
		t.Helper()
		eventually(t, "the stream shrinks", func() bool {
			return len(streamInfo(t, operator, stream, jetstream.WithSubjectFilter(">")).State.Subjects) == want
		})
	}
	dead := alice.finished("echo dead", "--on", "runner")
	alice.get(dead)
	alice.ok("session", "new")
	kept := alice.finished("echo kept", "--on", "runner")
	alice.get(kept)
	stored(subjects.DeadStream, 1)
	alice.ok("forget", dead)
	stored(subjects.DeadStream, 0)
	stored(subjects.ResultStream, 1)

	// Consumed ones go at each checkpoint, and the one that is still owed stays.
	c := alice.client()
	for range 1100 {
		_, err := c.Start(t.Context(), codec.StartParams{Command: ":", Description: "consumed at once"})
		check(t, err)
	}
	eventually(t, "consumed results go", func() bool { return streamInfo(t, operator, subjects.ResultStream).State.Msgs < 200 })
	alice.kill("sidecar")
	alice.receives(kept)
}
