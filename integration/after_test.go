package integration

import (
	"fmt"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestJobRunsAfterOthersHaveCompleted(t *testing.T) {
	eachPlace(t, func(t *testing.T, w *world, where ...string) {
		g := w.gate()
		done := w.finished("true")
		first := w.start(g.wait()+"; echo first >"+w.path("made"), append([]string{"--agent_id", "one"}, where...)...)
		open := g.reached()
		flags := append([]string{"--after", "one", "--after", done, "--request_id", "r", "--env", "A=kept"}, where...)
		second := w.start("echo $A; cat "+w.path("made"), flags...)
		w.kill("sidecar")

		equal(t, w.start("true", flags...), second)
		job := w.get(second)
		equal(t, []any{job.Status, job.After, job.WaitingFor}, []any{codec.Queued, []string{first, done}, []string{first}})
		equal(t, reply[codec.History](w, "why", second).Events[0].Detail, "waiting for "+first)
		open()
		equal(t, reply[codec.WaitReply](w, "wait", second).Result.Result, "kept\nfirst\n")
		w.receives(done, first) // it has consumed neither
	})
}

func TestChainIsCancelledWhenAJobDoesNotComplete(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_jobs", "2")
	g := w.gate()
	slow := w.start("sleep 600")
	chain := []string{w.start(g.wait() + "; false")}
	for range 4 {
		chain = append(chain, w.start("touch "+w.path("ran"), "--after", slow, "--after", chain[len(chain)-1]))
	}
	g.open()
	w.awaitEnd(chain[4])
	for i, result := range w.receives(chain...).Results {
		if result.JobID != chain[0] {
			equal(t, []any{i > 0, result.Status, result.Cause}, []any{true, codec.Cancelled, codec.Dependency})
		}
	}
	contains(t, *w.get(chain[1]).Detail, chain[0], "failed")

	// A waiting job holds no slot, and can be stopped.
	waiting := w.start("true", "--after", slow)
	w.receives(w.start("true"))
	w.ok("stop", waiting)
	equal(t, w.receivesOnly(waiting).Cause, codec.Stopped)
	equal(t, w.receivesOnly(w.start("true", "--after", waiting)).Cause, codec.Dependency)
}

func TestAfterTakesOnlyJobsOfThisConversation(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_queued", "1")
	after := func(id string) []string { return []string{"start", "true", "a job", "--background", "--after", id} }
	earlier := w.finished("true")
	w.ok("session", "new")
	w.fails(codec.InvalidArgument, "earlier conversation", after(earlier)...)
	w.fails(codec.NotFound, "after: this session has no job", after(w.as("other").finished("true"))...)
	daemon := reply[codec.DaemonReply](w, "daemon", "start", "echo up; sleep 600", "a daemon", "--ready_log", "up").ID
	w.fails(codec.InvalidArgument, "is a daemon", after(daemon)...)
	slow := w.start("sleep 600")
	w.ok(after(slow)...)
	w.fails(codec.ResourceExhausted, "max_queued", after(slow)...)
}

func TestQueueGoesByPriorityAcrossARestart(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_jobs", "1")
	g := w.gate()
	w.start(g.wait())
	open := g.reached()
	var low string
	for i, priority := range []string{"low", "normal", "high", "low", "high", "normal"} {
		if i == 4 {
			w.kill("sidecar")
		}
		id := w.start(fmt.Sprintf("echo %s%d >>%s", priority, i, w.path("ran")), "--priority", priority)
		if priority == "low" {
			low = id
		}
	}
	open()
	w.awaitEnd(low)
	equal(t, readFile(t, w.path("ran")), "high2\nhigh4\nnormal1\nnormal5\nlow0\nlow3\n")
}
