package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

// submitTask queues a task in the pool p.
func (w *world) submitTask(input string, flags ...string) string {
	w.t.Helper()
	return reply[codec.StartReply](w, append([]string{"start", "--background", "--pool", "p", "--input", input}, flags...)...).JobID
}

// takeTask waits for one task of the pool p.
func (w *world) takeTask(flags ...string) codec.Task {
	w.t.Helper()
	tasks := reply[codec.WorkTakeReply](w, append([]string{"work", "take", "--pool", "p", "--wait", "1m"}, flags...)...).Tasks
	equal(w.t, len(tasks), 1)
	return tasks[0]
}

func (w *world) tasksToStop(args ...string) []string {
	w.t.Helper()
	return reply[codec.WorkBeatReply](w, append([]string{"work", "beat"}, args...)...).Stop
}

// workerFleet returns the machines of a hub and of a worker, which share the pool p.
func workerFleet(t *testing.T) (f *testFleet, hub, worker *world) {
	f = newFleet(t)
	return f, f.member("hub", "--submit", "p"), f.member("worker", "--serve", "p")
}

func workRequest[R any](t *testing.T, conn *nats.Conn, op, body string) R {
	t.Helper()
	answer, err := conn.Request(subjects.Request("worker", "worker", op), []byte(body), time.Minute)
	check(t, err)
	lacks(t, string(answer.Data), `{"error":`)
	return decode[R](t, string(answer.Data))
}

func TestWorkerDoesATask(t *testing.T) {
	hub := newWorld(t).as("hub")
	worker := hub.as("worker")
	schema := hub.write("schema.json", []byte(`{"required":["sum"]}`))
	good := hub.submitTask(`{"a":12345678901234567890}`, "--schema", schema, "--notify_on", "half")
	task := worker.takeTask()
	equal(t, []any{task.JobID, task.Input, task.Attempt, task.Description}, []any{good, codec.RawJSON(`{"a":12345678901234567890}`), 1, "a task for pool p"})
	for range 2 {
		equal(t, worker.tasksToStop(good, "job_other1", "--output", "half done\n", "--request_id", "b"), []string{"job_other1"})
	}
	equal(t, []any{hub.ok("logs", good), hub.get(good).Status}, []any{"half done\n", codec.Running})
	equal(t, hub.inbox("--wait_ms", "60000").Events[0].Text, "half done")
	for range 2 {
		equal(t, reply[codec.WorkFinishReply](worker, "work", "finish", good, "--data", `{"sum":3}`).Finished, []string{good})
	}
	result := hub.receives(good).Results[0]
	equal(t, []any{result.Status, result.Structured.Status, result.Structured.Data}, []any{codec.Completed, codec.Valid, codec.RawJSON(`{"sum":3}`)})
	equal(t, strings.TrimSpace(hub.ok("read", "agent://"+good+"?q=.sum")), "3")
	contains(t, hub.ok("read", "agent://"+good), `"sum"`)

	unfit := hub.submitTask("1", "--schema", schema, "--schema_mode", "strict")
	failing := hub.submitTask("2")
	eventually(t, "both are taken", func() bool {
		worker.ok("work", "take", "--pool", "p", "--max", "5")
		return hub.get(unfit).Status == codec.Running && hub.get(failing).Status == codec.Running
	})
	lines := fmt.Sprintf("\ufeff{\"job_id\":%q,\"data\":{}}\r\n\r\n{\"job_id\":%q,\"error\":\"no such user\"}\r\n", unfit, failing)
	worker.ok("work", "finish", "--tasks", hub.write("finished.jsonl", []byte(lines)))
	results := hub.collect(2)
	equal(t, []any{results[unfit].Cause, results[failing].Status, *results[failing].Detail}, []any{codec.Schema, codec.Failed, "no such user"})
	contains(t, results[failing].Result, "no such user")

	hub.fails(codec.InvalidArgument, "needs a pool", "start", "--input", "1")
	hub.fails(codec.InvalidArgument, "must be JSON", "start", "--pool", "p", "--input", "{")
	hub.fails(codec.InvalidArgument, "no command", "start", "--pool", "p", "--input", "1", "--command", "true")
	hub.fails(codec.InvalidArgument, "mean nothing to a worker", "start", "--pool", "p", "--input", "1", "--env", "A=b")
	worker.fails(codec.InvalidArgument, "not both", "work", "finish", good, "--data", "1", "--error", "x")
	worker.fails(codec.InvalidArgument, "at least 100", "work", "take", "--pool", "p", "--lease_ms", "1")
}

func TestWorkersAndRunnersKeepToTheirOwnJobs(t *testing.T) {
	f, hub, worker := workerFleet(t)
	ran := hub.path("ran")
	command := hub.start("touch "+ran, "--pool", "p")
	hub.ok("up")
	_, err := f.dial("hub").Request(subjects.Pool(subjects.WorkerQueue("p"), "hub"), fmt.Appendf(nil, `{"command":"touch %s","description":"x"}`, ran), time.Minute)
	check(t, err)
	first := hub.submitTask("1")
	equal(t, worker.takeTask().JobID, first)
	refused := hub.inbox("--wait_ms", "60000").Results[0]
	equal(t, refused.Cause, codec.SpawnFailed)
	contains(t, *refused.Detail, "workers run no commands")
	_, err = os.Stat(ran)
	equal(t, []any{os.IsNotExist(err), hub.get(command).Status}, []any{true, codec.Queued})

	second := hub.submitTask("2")
	f.member("runner", "--serve", "p").ok("up", "--pool", "p")
	hub.receives(command)
	equal(t, hub.get(second).Status, codec.Queued)
	equal(t, reply[codec.StopReply](hub, "stop", second).Job.Status, codec.Cancelled)
	equal(t, reply[codec.WorkTakeReply](worker, "work", "take", "--pool", "p").Tasks, []codec.Task{})
	hub.fails(codec.PermissionDenied, "--serve p", "work", "take", "--pool", "p")
}

func TestTaskIsStoppedTimesOutOrLosesItsLease(t *testing.T) {
	hub := newWorld(t).as("hub")
	worker := hub.as("worker")
	worker.ok("up", "--stop_grace", "1m")
	stopped := hub.submitTask("1")
	worker.takeTask("--lease", "2m")
	stopping := hub.spawn("stop", stopped)
	eventually(t, "the worker is told", func() bool { return len(worker.tasksToStop(stopped)) == 1 })
	worker.ok("work", "finish", stopped, "--data", "1")
	equal(t, stopping.exitStatus(), 0)
	result := hub.receives(stopped).Results[0]
	equal(t, []any{result.Status, result.Structured == nil}, []any{codec.Cancelled, true})

	worker.ok("up", "--stop_grace", "100ms")
	slow := hub.submitTask("2", "--max_duration_ms", "100")
	worker.ok("work", "take", "--pool", "p", "--wait", "3s", "--lease", "2m")
	equal(t, hub.receives(slow).Results[0].Cause, codec.Timeout)
	equal(t, worker.tasksToStop(slow), []string{slow})

	silent := hub.submitTask("3")
	worker.takeTask("--lease_ms", "200")
	equal(t, hub.receives(silent).Results[0].Cause, codec.Lost)
	worker.fails(codec.NotFound, "lease of 200ms ran out", "work", "finish", silent, "--data", "1")
	hub.inboxIsEmpty()
}

func TestLeaseRunsOutWhenTheWorkersMachineIsGone(t *testing.T) {
	_, hub, worker := workerFleet(t)
	id := hub.submitTask("1")
	hub.ok("down") // so it does not hear of the take
	worker.takeTask("--lease", "3s")
	worker.kill("sidecar", "keeper")
	result := hub.receives(id).Results[0]
	equal(t, result.Cause, codec.Lost)
	contains(t, *result.Detail, "no sign of its worker's sidecar")
	worker.fails(codec.NotFound, "too late", "work", "finish", id, "--data", "1")
	hub.inboxIsEmpty()
}

func TestTaskOutlastsDeathAtEveryStep(t *testing.T) {
	_, hub, worker := workerFleet(t)
	for _, point := range []fault.Point{
		fault.PoolJobClaimed, fault.TaskTaken, fault.TaskFinishReceived, fault.EndRecorded, fault.BatchPublished, fault.TaskFinished,
	} {
		id := hub.submitTask(`"` + string(point) + `"`)
		worker.arm(point)
		task := worker.takeTask("--lease", "2m")
		equal(t, task.JobID, id)
		if point == fault.TaskTaken {
			hub.kill("sidecar")
			worker.kill("sidecar")
		}
		worker.ok("work", "finish", id, "--data", string(task.Input))
		equal(t, hub.receives(id).Results[0].Structured.Data, task.Input)
		equal(t, worker.fired(point), true)
	}
	hub.inboxIsEmpty()
	equal(t, reply[codec.WorkTakeReply](worker, "work", "take", "--pool", "p").Tasks, []codec.Task{})

	// The machine may go as soon as a finish is answered.
	id := hub.submitTask("1")
	worker.takeTask()
	worker.ok("work", "finish", id, "--data", "[7]", "--output", "done")
	worker.kill("sidecar", "keeper")
	hub.receives(id)
	equal(t, []string{strings.TrimSpace(hub.ok("read", "agent://"+id)), hub.ok("logs", id)}, []string{"[7]", "done"})
}

func TestWorkerOverNATS(t *testing.T) {
	f, hub, worker := workerFleet(t)
	conn := f.dial("worker")
	worker.ok("up", "--idle_after", "2s")
	workRequest[codec.JobList](t, conn, "list", "")
	sidecar := worker.service("sidecar")

	// A worker dies while its take waits. The next one gets the task that is claimed for it.
	dead := f.dial("worker")
	check(t, dead.PublishRequest(subjects.Request("worker", "worker", "work_take"), dead.NewInbox(), []byte(`{"pool":"p","wait_ms":60000,"lease_ms":120000}`)))
	check(t, dead.Flush())
	dead.Close()
	first := hub.submitTask("1")
	eventually(t, "it is claimed", func() bool { return hub.get(first).Status == codec.Running })
	const take = `{"pool":"p","wait_ms":60000,"lease_ms":120000,"max":9,"request_id":"t"}`
	for range 2 {
		equal(t, workRequest[codec.WorkTakeReply](t, conn, "work_take", take).Tasks[0].JobID, first)
	}
	finished := workRequest[codec.WorkFinishReply](t, conn, "work_finish", fmt.Sprintf(`{"tasks":[{"job_id":"job_other1"},{"job_id":%q,"data":[1]}]}`, first))
	equal(t, []any{finished.Finished, finished.Refused[0].Code}, []any{[]string{first}, codec.NotFound})
	equal(t, hub.receives(first).Results[0].Structured.Data, codec.RawJSON("[1]"))

	// Tasks that do not fit one reply come in several.
	const count = 4
	large, err := json.Marshal(codec.StartParams{Pool: "p", Background: true, Input: codec.RawJSON(`"` + strings.Repeat("x", 400_000) + `"`)})
	check(t, err)
	hubConn := f.dial("hub")
	for range count {
		answer, err := hubConn.Request(subjects.Request("hub", "hub", "start"), large, time.Minute)
		check(t, err)
		contains(t, string(answer.Data), `"queued"`)
	}
	for taken := 0; taken < count; taken++ {
		tasks := workRequest[codec.WorkTakeReply](t, conn, "work_take", `{"pool":"p","wait_ms":30000,"max":9}`).Tasks
		equal(t, len(tasks) > 0, true)
		for _, task := range tasks {
			workRequest[codec.WorkFinishReply](t, conn, "work_finish", fmt.Sprintf(`{"job_id":%q}`, task.JobID))
		}
		taken += len(tasks) - 1
	}
	hub.collect(count)

	// A sidecar with a longer idle_after, started later and not called over NATS, is the clock.
	other := f.member("other")
	other.ok("up", "--idle_after", "3s")
	clock := other.service("sidecar")
	eventually(t, "the other sidecar leaves", func() bool { return !clock.Alive() })
	equal(t, sidecar.Alive(), true)
}

// The worker has the first reply, so it is not the copy's loss that frees the task.
func TestLostCopyOfATakeGivesItsTaskToNobodyElse(t *testing.T) {
	f, hub, worker := workerFleet(t)
	worker.ok("up")
	conn := f.dial("worker")
	id := hub.submitTask("1")
	const take = `{"pool":"p","wait_ms":60000,"lease_ms":120000,"request_id":"t"}`
	equal(t, workRequest[codec.WorkTakeReply](t, conn, "work_take", take).Tasks[0].JobID, id)
	check(t, conn.PublishRequest(subjects.Request("worker", "worker", "work_take"), conn.NewInbox(), []byte(take)))
	equal(t, workRequest[codec.WorkTakeReply](t, conn, "work_take", `{"pool":"p","wait_ms":1000,"lease_ms":120000}`).Tasks, []codec.Task{})
	workRequest[codec.WorkFinishReply](t, conn, "work_finish", fmt.Sprintf(`{"job_id":%q}`, id))
}
