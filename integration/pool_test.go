package integration

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

// collect consumes until it has so many results, and returns them by job.
func (w *world) collect(count int) map[string]codec.Result {
	w.t.Helper()
	results := map[string]codec.Result{}
	for len(results) < count {
		batch := w.inbox("--wait_ms", "60000")
		equal(w.t, batch.Empty(), false)
		for _, r := range batch.Results {
			equal(w.t, results[r.JobID].JobID, "")
			results[r.JobID] = r
		}
	}
	return results
}

func TestJobWaitsInItsPool(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	ran := "echo $JOBCAR_JOB_ID >>" + alice.path("ran")
	waiting := alice.start(ran, "--pool", "gpu", "--request_id", "r")
	stopped := alice.start(ran, "--pool", "gpu")
	timed := alice.start(ran, "--pool", "gpu", "--queue_timeout_ms", "1500")
	equal(t, alice.start(ran, "--pool", "gpu", "--request_id", "r"), waiting)
	job := alice.get(waiting)
	equal(t, []any{job.Status, job.Runner == nil, job.Pool}, []any{codec.Queued, true, "gpu"})
	alice.fails(codec.InvalidArgument, "not both", "start", "true", "x", "--pool", "gpu", "--on", "runner")
	alice.fails(codec.InvalidArgument, "needs a pool", "start", "true", "x", "--queue_timeout_ms", "1")

	equal(t, reply[codec.StopReply](alice, "stop", stopped).Job.Status, codec.Cancelled)
	alice.kill("sidecar")
	results := alice.collect(2)
	equal(t, []codec.Cause{results[stopped].Cause, results[timed].Cause}, []codec.Cause{codec.Stopped, codec.Timeout})
	equal(t, alice.ok("logs", stopped), "")

	// The owner need not be there when it runs.
	alice.ok("down")
	runner.ok("up", "--pool", "gpu")
	operator := f.dial("operator")
	eventually(t, "the queue is empty", func() bool { return streamInfo(t, operator, subjects.QueuedStream).State.Msgs == 0 })
	equal(t, alice.receives(waiting).Results[0].Runner, "runner")
	equal(t, readFile(t, alice.path("ran")), waiting+"\n")

	refused := reply[codec.StartReply](alice, "start", "true", "x", "--pool", "gpu", "--working_dir", "/nowhere")
	equal(t, *refused.Cause, codec.SpawnFailed)
	contains(t, *refused.Detail, "runner refused it", "/nowhere")
	large := strings.Repeat("0123456789", 300_000)
	fed := reply[codec.StartReply](alice, "start", "wc -c", "x", "--pool", "gpu", "--stdin_file", alice.write("stdin", []byte(large)))
	equal(t, strings.TrimSpace(fed.Result.Result), "3000000")
}

func TestBusyRunnerLeavesJobsForOthers(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	small := f.member("small", "--serve", "gpu")
	large := f.member("large", "--serve", "gpu")
	small.ok("up", "--pool", "gpu", "--max_jobs", "1", "--allow", "alice")
	g := alice.gate()
	held := alice.start(g.wait(), "--pool", "gpu")
	open := g.reached()
	var ids []string
	for range 20 {
		ids = append(ids, alice.start("echo $JOBCAR_JOB_ID >>"+alice.path("ran"), "--pool", "gpu"))
	}
	equal(t, reply[codec.JobList](alice, "list", "--status", "queued").Total >= 20, true)
	large.ok("up", "--pool", "gpu")
	for _, r := range alice.collect(20) {
		equal(t, r.Runner, "large")
	}
	equal(t, slices.Sorted(strings.FieldsSeq(readFile(t, alice.path("ran")))), slices.Sorted(slices.Values(ids)))

	// A runner that drains finishes what it has, and takes nothing more.
	large.ok("drain")
	sidecar := small.service("sidecar")
	draining := small.spawn("drain")
	eventually(t, "it refuses jobs", func() bool {
		out, _ := alice.try("start", "true", "x", "--on", "small", "--working_dir", "/nowhere")
		return strings.Contains(out, "draining")
	})
	left := alice.start("true", "--pool", "gpu")
	open()
	equal(t, []any{draining.exitStatus(), sidecar.Alive()}, []any{0, false})
	equal(t, alice.receives(held).Results[0].Status, codec.Completed)
	equal(t, alice.get(left).Status, codec.Queued)
}

func TestPoolJobRunsOnceThroughACrash(t *testing.T) {
	crashPoolRunnerAt(t, fault.PoolJobClaimed)
}

// crashPoolRunnerAt runs a subtest for each point. Each waits for the server to deliver the job again.
func crashPoolRunnerAt(t *testing.T, points ...fault.Point) {
	t.Parallel()
	for _, point := range points {
		t.Run(string(point), func(t *testing.T) {
			f := newFleet(t)
			alice := f.member("alice", "--submit", "gpu")
			first := f.member("first", "--serve", "gpu")
			second := f.member("second", "--serve", "gpu")
			first.ok("up", "--pool", "gpu")
			keeper := first.service("keeper")
			first.arm(point)
			id := alice.start("echo $JOBCAR_RUNNER >>"+alice.path("ran"), "--pool", "gpu")
			eventually(t, "the runner dies", func() bool { return first.fired(point) })

			// Only the other runner is there when the server redelivers the job.
			keeper.Signal(syscall.SIGSTOP)
			defer keeper.Signal(syscall.SIGCONT)
			operator := f.dial("operator")
			naks, err := operator.SubscribeSync("$JS.EVENT.ADVISORY.CONSUMER.MSG_NAKED.>")
			check(t, err)
			check(t, operator.Flush())
			first.service("sidecar").Signal(syscall.SIGKILL)
			second.ok("up", "--pool", "gpu")
			_, err = naks.NextMsg(stepTimeout)
			check(t, err)
			keeper.Signal(syscall.SIGCONT)

			equal(t, alice.receives(id).Results[0].Status, codec.Completed)
			eventually(t, "the queue is empty", func() bool { return streamInfo(t, operator, subjects.QueuedStream).State.Msgs == 0 })
			equal(t, readFile(t, alice.path("ran")), "first\n")
			alice.inboxIsEmpty()
		})
	}
}

func TestRunnerTakesItsOwnPoolJobs(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--pool", "local", "--max_jobs", "1")
	g := w.gate()
	first := w.start(g.wait(), "--pool", "local", "--agent_id", "one")
	open := g.reached()
	second := w.start("echo second", "--pool", "local", "--agent_id", "two", "--request_id", "r")
	follower := w.spawn("logs", second, "--follow")
	waiter := w.spawn("wait", second)
	open()
	equal(t, []any{follower.line(), decode[codec.WaitReply](t, waiter.line()).Consumed}, []any{"second", true})
	w.receives(first)
	equal(t, []any{w.start("true", "--request_id", "r"), w.get("two").ID, reply[codec.JobList](w, "list").Total}, []any{second, second, 2})
	contains(t, w.ok("run", "jobcar start --pool local --queue_timeout_ms 100 true nested"), `"cause":"timeout"`)
}

func TestHubPublishesToAPool(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	alice.ok("up")
	conn := f.dial("alice")
	publish := func(body string) {
		answer, err := conn.Request("jobcar.pool.gpu.alice", []byte(body), stepTimeout)
		check(t, err)
		contains(t, string(answer.Data), `"seq"`)
	}
	publish(`{"command":"echo earlier","description":"earlier"}`)
	alice.ok("session", "new")
	for range 2 {
		publish(fmt.Sprintf(`{"command":"echo ran | tee -a %s","description":"twice","request_id":"r"}`, alice.path("ran")))
	}
	publish(`{"command":"true","description":"bad","colour":"red"}`)
	publish(`{"command":"true","description":"late","queue_timeout_ms":1}`)
	publish(`{"comand":"true","description":"misspelt"}`)
	publish(`make test`)
	runner.ok("up", "--pool", "gpu")

	got := map[string]string{}
	for _, r := range alice.collect(5) {
		got[r.Label] = string(r.Cause) + " " + codec.OrZero(r.Detail)
	}
	contains(t, got["twice"]+got["bad"]+got["late"], "exited", `spawn_failed runner refused it: unknown parameter "colour"`, "timeout no runner")
	contains(t, got["misspelt"], "spawn_failed runner refused it")
	eventually(t, "the earlier conversation's job is dead", func() bool { return len(alice.dead()) == 1 })
	equal(t, readFile(t, alice.path("ran")), "ran\n")
	alice.inboxIsEmpty()
}

func TestUpTakesUpWiderCredentials(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	alice.fails(codec.PermissionDenied, "`jobcar up`", "start", "--pool", "gpu", "true", "not granted yet")
	before := alice.service("sidecar")
	alice.ok("up")
	equal(t, before.Alive(), true)
	f.member("alice", "--submit", "gpu")
	alice.ok("up")
	alice.start("true", "--pool", "gpu")
}

func TestDrainOfTheWrongSessionFails(t *testing.T) {
	w := newWorld(t)
	w.ok("drain") // nothing runs, so nothing is left undrained
	runner := w.as("runner")
	runner.ok("up", "--pool", "build")
	w.fails(codec.NotFound, "but serves runner", "drain")
	runner.ok("drain")
}

func TestDrainIsForOneHomeAndOutlastsACrash(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	runner := f.member("runner")
	runner.ok("up", "--allow", "alice")
	f.member("runner").fails(codec.Unavailable, "another home", "drain")

	g := alice.gate()
	id := alice.start(g.wait(), "--on", "runner")
	open := g.reached()
	drain := runner.spawn("drain")
	draining := func() bool {
		said, _ := alice.try("start", "--on", "runner", "true", "too late")
		return strings.Contains(said, "is draining")
	}
	eventually(t, "it drains", draining)
	runner.kill("sidecar")
	eventually(t, "it drains again", draining)
	open()
	equal(t, drain.exitStatus(), 0)
	equal(t, runner.service("sidecar").Alive(), false)
	equal(t, reply[codec.WaitReply](alice, "wait", id).Job.Status, codec.Completed)
	runner.ok("drain")
}

func TestNewSidecarReadsNoClaimOfAResultThatWasChecked(t *testing.T) {
	w := newWorld(t)
	w.as("runner").ok("up", "--pool", "gpu", "--allow", w.session)
	w.receives(w.start("true", "--pool", "gpu"))
	pending := w.start("true", "--pool", "gpu")
	w.inbox("--peek", "--wait_ms", "60000")

	operator := w.bus()
	reads, err := operator.SubscribeSync(subjects.ClaimStream.Get())
	check(t, err)
	check(t, operator.Flush())
	w.kill("sidecar")
	w.receives(pending)
	check(t, operator.Flush())
	count, _, err := reads.Pending()
	check(t, err)
	equal(t, count, 0)
}
