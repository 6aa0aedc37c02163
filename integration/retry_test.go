package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// failsBefore is a command that notes each attempt in the file ran, and fails until the given one.
func (w *world) failsBefore(attempt int) string {
	return fmt.Sprintf(`echo $JOBCAR_ATTEMPT >>'%s'; echo "attempt $JOBCAR_ATTEMPT"; test $JOBCAR_ATTEMPT -ge %d`, w.path("ran"), attempt)
}

func retryFailed(attempts string, flags ...string) []string {
	return append([]string{"--max_attempts", attempts, "--retry_on", "failed"}, flags...)
}

// receivesOnly returns a job's result, and checks that nothing else comes of it.
func (w *world) receivesOnly(id string) codec.Result {
	w.t.Helper()
	result := w.receives(id).Results[0]
	w.inboxIsEmpty()
	equal(w.t, len(w.dead()), 0)
	return result
}

func (w *world) savedStarts() []string {
	found, err := filepath.Glob(filepath.Join(w.home, "sessions", "*", "starts", "*"))
	check(w.t, err)
	return found
}

// eachPlace runs a test with the flags for a job here, on a runner, in its pool, and in the
// owner's own pool, all on a fleet with credentials.
func eachPlace(t *testing.T, test func(t *testing.T, owner *world, where ...string)) {
	t.Parallel()
	for name, where := range map[string][]string{"here": nil, "on": {"--on", "runner"}, "pool": {"--pool", "gpu"}, "own pool": {"--pool", "own"}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			alice := f.member("alice", "--submit", "gpu", "--submit", "own", "--serve", "own")
			if name == "own pool" {
				alice.ok("up", "--pool", "own")
			} else if where != nil {
				f.member("runner", "--serve", "gpu").ok("up", "--allow", "alice", "--pool", "gpu")
			}
			test(t, alice, where...)
		})
	}
}

func TestFailedJobIsRunAgainWithAllItsInputs(t *testing.T) {
	eachPlace(t, func(t *testing.T, w *world, where ...string) {
		check(t, os.WriteFile(w.path("in.txt"), []byte("file\n"), 0o600))
		check(t, os.WriteFile(w.path("stdin"), []byte(strings.Repeat("x", 100_000)), 0o600))
		command := `echo "$A ${#B} $(wc -c | tr -d ' ') $(cat "$JOBCAR_INPUTS/in.txt")"; ` + w.failsBefore(3)
		flags := append([]string{"--env", "A=env", "--secret", "B=hush-hush", "--stdin_file", w.path("stdin"), "--file", "in.txt"}, where...)
		id := w.start(command, retryFailed("4", flags...)...)
		follower := w.spawn("logs", id, "--follow")

		result := w.receivesOnly(id)
		equal(t, []any{result.Status, result.Attempts, result.Result}, []any{codec.Completed, 3, "env 9 100000 file\nattempt 3\n"})
		equal(t, readFile(t, w.path("ran")), "1\n2\n3\n")
		follower.until("attempt 3")
		equal(t, follower.exitStatus(), 0)
		equal(t, w.history(id)[:2], []string{"discarded", "discarded"})
		equal(t, reply[codec.JobList](w, "list").Total, 1)
		eventually(t, "its parameters are removed", func() bool { return len(w.savedStarts()) == 0 })
	})
}

func TestOnlyALostJobIsRunAgainByDefault(t *testing.T) {
	w := newWorld(t)
	result := w.receivesOnly(w.start("false", "--max_attempts", "3"))
	equal(t, []any{result.Status, result.Attempts}, []any{codec.Failed, 1})

	g := w.gate()
	id := w.start("test $JOBCAR_ATTEMPT = 2 || "+g.wait(), "--max_attempts", "3")
	g.reached()
	w.kill("keeper", "sidecar")
	result = w.receivesOnly(id)
	equal(t, []any{result.Status, result.Attempts}, []any{codec.Completed, 2})
}

func TestLastAttemptKeepsNoEnvironmentAndGivesTheResult(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	began := time.Now()
	id := w.start("test $JOBCAR_ATTEMPT = 3 && "+g.wait()+"; exit $JOBCAR_ATTEMPT", retryFailed("3", "--env", "TOKEN=kept-for-retries")...)
	equal(t, len(w.savedStarts()), 1)
	open := g.reached()
	if waited := time.Since(began); waited < 3*time.Second {
		t.Errorf("two back-offs took %s", waited)
	}
	eventually(t, "its parameters are removed", func() bool { return len(w.savedStarts()) == 0 })
	for path, content := range filesUnder(t, filepath.Join(w.home, "sessions")) {
		if strings.Contains(string(content), "kept-for-retries") {
			t.Errorf("%s has the environment", path)
		}
	}
	open()
	batch := w.receives(id)
	equal(t, []any{*batch.Results[0].ExitCode, batch.Results[0].Attempts}, []any{3, 3})
	contains(t, fmt.Sprint(batch.Message.Content), "exit code 3 (3 attempts)")
}

func TestNextAttemptMeetsNothingOfTheLast(t *testing.T) {
	w := newWorld(t)
	// The first attempt leaves a process and a job of its own running, and a result.
	id := w.start(`if test $JOBCAR_ATTEMPT = 1; then
			sleep 600 >/dev/null 2>&1 & echo $! >pid
			jobcar start 'sleep 600' child --background >/dev/null; echo 1 >"$JOBCAR_RESULT"; exit 1
		fi
		ps -o stat= -p $(cat pid) | grep -v Z
		jobcar list --status running | grep -c sleep
		jobcar start 'echo own session' child >/dev/null`, retryFailed("2", "--working_dir", w.dir)...)
	result := w.receivesOnly(id)
	equal(t, []any{result.Status, result.Attempts, result.Structured}, []any{codec.Completed, 2, (*codec.Structured)(nil)})
	if !strings.HasPrefix(result.Result, "0\n") {
		t.Errorf("the second attempt printed %q", result.Result)
	}
}

func TestNothingOfALostAttemptIsDelivered(t *testing.T) {
	l := newLostAttempt(t, "--notify_on", "late")
	alice := l.owner
	owner := alice.suspendSidecar()
	l.endAsDeadLetter(t)
	owner.Signal(syscall.SIGCONT)

	equal(t, len(alice.dead()), 0)
	alice.inboxIsEmpty()
	alice.kill("sidecar")
	l.openSecond()
	batch := alice.receives(l.id)
	result := batch.Results[0]
	equal(t, []any{result.Result, result.Runner, result.Attempts, len(batch.Events)}, []any{"good\n", "second", 2, 0})
	alice.inboxIsEmpty()
	equal(t, len(alice.dead()), 0)
}

func TestTaskWhoseLeaseRanOutIsTakenAgain(t *testing.T) {
	w := newWorld(t)
	for _, worker := range []*world{w.as("worker"), w} {
		id := reply[codec.StartReply](w, "start", "--description", "a task", "--input", "7", "--pool", "sums", "--background", "--max_attempts", "2").ID
		for attempt, lease := range []string{"1000", "60000"} {
			tasks := reply[codec.WorkTakeReply](worker, "work", "take", "--pool", "sums", "--wait_ms", "30000", "--lease_ms", lease).Tasks
			equal(t, []any{tasks[0].JobID, tasks[0].Attempt}, []any{id, attempt + 1})
		}
		worker.ok("work", "finish", id, "--data", "49")
		result := w.receivesOnly(id)
		equal(t, []any{result.Attempts, result.Structured.Data}, []any{2, codec.RawJSON("49")})
	}
}

func TestGroupWaitsForItsMembersLastAttempts(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--pool", "own")
	jobs := `{"command":"test $JOBCAR_ATTEMPT = 2","description":"here","agent_id":"a"}
		{"command":"test $JOBCAR_ATTEMPT = 2","description":"pooled","pool":"own"}
		{"command":"true","description":"after a held member","after":["a"]}`
	check(t, os.WriteFile(w.path("jobs"), []byte(jobs), 0o600))
	w.ok(append([]string{"group", "start", "g", "--jobs", w.path("jobs"), "--until", "first_failure"}, retryFailed("2")...)...)
	attempts := map[string]int{}
	for _, result := range w.inbox("--wait_ms", "60000").Results {
		equal(t, result.Status, codec.Completed)
		attempts[result.Label] = result.Attempts
	}
	equal(t, attempts, map[string]int{"here": 2, "pooled": 2, "after a held member": 1})
}

func TestRefusedFirstAttemptLeavesNoJob(t *testing.T) {
	w := newWorld(t)
	start := []string{"start", "true", "a job", "--background"}
	w.fails(codec.InvalidArgument, "retry_on needs max_attempts", append(start, "--retry_on", "failed")...)
	w.fails(codec.InvalidArgument, "working_dir", append(start, "--max_attempts", "2", "--working_dir", w.path("none"))...)
	w.fails(codec.Unavailable, "nobody", append(start, "--max_attempts", "2", "--on", "nobody")...)
	equal(t, reply[codec.JobList](w, "list").Total, 0)
	equal(t, len(w.savedStarts()), 0)
}

func TestSidecarStaysThroughABackoff(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--idle_after", "1s")
	g := w.gate()
	w.start("test $JOBCAR_ATTEMPT = 3 && "+g.wait(), retryFailed("3")...)
	g.open() // no call has woken the sidecar meanwhile
}

func TestEachAttemptsPromptIsTold(t *testing.T) {
	w := newWorld(t)
	id := w.start("printf 'Continue? [y/n] '; read answer; false", retryFailed("2", "--pty")...)
	for range 2 {
		events := w.inbox("--wait_ms", "20000").Events
		equal(t, len(events), 1)
		w.ok("input", id, "--text", "y", "--keys", "Enter")
	}
	equal(t, w.receivesOnly(id).Attempts, 2)
}

func TestHubAsksItsOwnSidecarForRetries(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	alice.ok("up")
	f.member("runner", "--serve", "gpu").ok("up", "--allow", "alice", "--pool", "gpu")
	hub := f.dial("alice")
	send := func(subject, more string) string {
		body := `{"command":"test $JOBCAR_ATTEMPT = 2","description":"d","background":true,"max_attempts":2,"retry_on":"failed"` + more + `}`
		answer, err := hub.Request(subject, []byte(body), stepTimeout)
		check(t, err)
		return string(answer.Data)
	}
	id := decode[codec.StartReply](t, send("jobcar.req.alice.alice.start", `,"pool":"gpu"`)).ID
	equal(t, alice.receivesOnly(id).Attempts, 2)

	wantFailure(t, send("jobcar.req.runner.alice.start", ""), codec.InvalidArgument, "owner's sidecar")
	send(subjects.Pool("gpu", "alice"), "")
	refused := alice.inbox("--wait_ms", "30000").Results[0]
	equal(t, refused.Cause, codec.SpawnFailed)
	contains(t, *refused.Detail, "owner's sidecar")
}
