//go:build slow

package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
)

// awaitBackoff returns the job once it waits between two attempts.
func (w *world) awaitBackoff(id string, after int) (job codec.Job) {
	w.t.Helper()
	eventually(w.t, "the job waits for its next attempt", func() bool {
		job = w.get(id)
		return job.RetryAt != 0 && job.Attempts == after
	})
	return job
}

func TestStopEndsAllAttempts(t *testing.T) {
	eachPlace(t, func(t *testing.T, w *world, where ...string) {
		g := w.gate()
		running := w.start(g.wait(), retryFailed("5", where...)...)
		g.reached()
		w.ok("stop", running)
		result := w.receivesOnly(running)
		equal(t, []any{result.Status, result.Attempts}, []any{codec.Cancelled, 1})

		between := w.start("false", retryFailed("50", where...)...)
		contains(t, *w.awaitBackoff(between, 2).Detail, "attempt 2 failed", "attempt 3 of 50")
		w.ok("stop", between)
		result = w.receivesOnly(between)
		equal(t, []any{result.Status, result.Cause}, []any{codec.Cancelled, codec.Stopped})
	})
}

func TestRetriesSurviveDeathAtEveryStep(t *testing.T) {
	t.Parallel()
	local := []fault.Point{fault.EndRecorded, fault.RetryRecorded, fault.AttemptDue, fault.StartRecorded, fault.SpawnSent, fault.AttemptBegun}
	for where, points := range map[string][]fault.Point{
		"":            local,
		"--on runner": {fault.RetryRecorded, fault.AttemptRecorded, fault.AttemptBegun},
		"--pool gpu":  {fault.RetryRecorded, fault.AttemptBegun},
	} {
		for _, point := range points {
			t.Run(where+" "+string(point), func(t *testing.T) {
				w := newWorld(t)
				if where != "" {
					w.as("runner").ok("up", "--allow", w.session, "--pool", "gpu")
				}
				g := w.gate()
				id := w.start("test $JOBCAR_ATTEMPT = 1 && "+g.wait()+"; "+w.failsBefore(2), retryFailed("2", strings.Fields(where)...)...)
				open := g.reached()
				w.arm(point)
				open()
				eventually(t, "the sidecar dies", func() bool { return w.fired(point) })
				result := w.receivesOnly(id)
				equal(t, []any{result.Status, result.Attempts}, []any{codec.Completed, 2})
				equal(t, readFile(t, w.path("ran")), "1\n2\n")
			})
		}
	}
}

func TestRunnerThatComesBackStopsTheLostAttemptFirst(t *testing.T) {
	alice, runner := newFleet(t).ownerAndRunner("4s")
	g := alice.gate()
	pid := alice.path("pid")
	id := alice.start(fmt.Sprintf("if test $JOBCAR_ATTEMPT = 1; then echo $$ >%s; %s; else ! kill -0 $(cat %[1]s); fi", pid, g.wait()),
		"--on", "runner", "--max_attempts", "9")
	g.reached()
	silent := runner.suspendSidecar()
	eventually(t, "the attempt is called lost", func() bool { return alice.history(id)[0] == "discarded" })
	silent.Signal(syscall.SIGCONT)
	result := alice.receivesOnly(id)
	equal(t, []any{result.Status, result.Attempts}, []any{codec.Completed, 2})
}

func TestMovedSessionGetsOneResultOfEachDeferredJob(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice", "--submit", "gpu")
	f.member("runner", "--serve", "gpu").ok("up", "--allow", "alice", "--pool", "gpu")
	g := old.gate()
	running := old.start("test $JOBCAR_ATTEMPT = 2 && "+g.wait(), retryFailed("5", "--pool", "gpu")...)
	blocked := old.start("true", "--after", running)
	between := old.start("false", retryFailed("50", "--on", "runner")...)
	open := g.reached()
	old.awaitBackoff(between, 3)
	old.kill("keeper", "sidecar")

	moved := f.member("alice", "--submit", "gpu")
	moved.ok("up")
	open()
	results := map[string]codec.Result{}
	for len(results) < 3 {
		batch := moved.inbox("--wait_ms", "30000")
		equal(t, batch.Empty(), false)
		for _, result := range batch.Results {
			results[result.JobID] = result
		}
	}
	equal(t, []any{results[running].Status, results[running].Attempts}, []any{codec.Completed, 2})
	for _, id := range []string{blocked, between} {
		equal(t, results[id].Cause, codec.Lost)
		contains(t, *results[id].Detail, "moved to another home")
	}
	moved.inboxIsEmpty()
}
