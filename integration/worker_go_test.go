package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// goWorker serves the pool p over NATS. drain returns once the worker has.
func goWorker(f *testFleet, o client.WorkOptions, handle client.Handler) (drain func()) {
	t := f.t
	c, err := client.OverNATS(f.dial("worker"), "worker", "worker")
	check(t, err)
	draining := make(chan struct{})
	o.Pool = "p"
	o.Drain = draining
	returned := make(chan error, 1)
	go func() { returned <- c.Work(t.Context(), o, handle) }()
	return func() {
		t.Helper()
		close(draining)
		check(t, <-returned)
	}
}

func TestGoWorker(t *testing.T) {
	f, hub, worker := workerFleet(t)
	worker.ok("up", "--stop_grace", "1m")
	reached := make(chan struct{})
	release := make(chan struct{})
	drain := goWorker(f, client.WorkOptions{Concurrency: 4, Lease: time.Minute}, func(ctx context.Context, task *client.Task) (any, error) {
		switch task.Input {
		case `"panic"`:
			panic("out of range")
		case `"fail"`:
			return nil, errors.New("no such user")
		case `"large"`:
			_, err := fmt.Fprint(task, strings.Repeat("line\n", 200_000))
			return strings.Repeat("x", 2<<20), err
		case `"hang"`:
			_, _ = fmt.Fprintln(task, "waiting")
			<-ctx.Done()
			return nil, context.Cause(ctx)
		}
		reached <- struct{}{}
		<-release
		return map[string]int{"attempt": task.Attempt}, ctx.Err()
	})
	panics, fails, large := hub.submitTask(`"panic"`), hub.submitTask(`"fail"`), hub.submitTask(`"large"`)
	results := hub.collect(3)
	contains(t, results[panics].Result, "panic: out of range", "worker_go_test.go")
	equal(t, []any{results[panics].Status, *results[fails].Detail}, []any{codec.Failed, "no such user"})
	equal(t, []int{len(results[large].Structured.Data), len(hub.ok("logs", large))}, []int{2<<20 + 2, 1_000_000})

	hangs := hub.submitTask(`"hang"`)
	hub.ok("wait", hangs, "--pattern", "waiting")
	hub.ok("stop", hangs)
	result := hub.receives(hangs).Results[0]
	equal(t, result.Status, codec.Cancelled)
	contains(t, result.Result, client.ErrTaskStopped.Error())

	lasts := hub.submitTask(`"last"`)
	<-reached
	worker.kill("sidecar")
	close(release)
	equal(t, hub.receives(lasts).Results[0].Structured.Data, codec.RawJSON(`{"attempt":1}`))
	drain()
}

func TestGoWorkerDoesEachTaskOnceWithinItsLimit(t *testing.T) {
	const count, limit = 120, 8
	f, hub, worker := workerFleet(t)
	worker.ok("up")
	hub.ok("up")
	submitter, err := client.OverNATS(f.dial("hub"), "hub", "hub")
	check(t, err)
	inputs := map[string]codec.RawJSON{}
	for i := range count {
		input := codec.RawJSON(strconv.Itoa(i))
		started, err := submitter.Start(t.Context(), codec.StartParams{Pool: "p", Input: input, Background: true})
		check(t, err)
		inputs[started.JobID] = input
	}
	var calls, running, over atomic.Int32
	full := make(chan struct{})
	release := make(chan struct{})
	drain := goWorker(f, client.WorkOptions{Concurrency: limit, Lease: time.Minute}, func(_ context.Context, task *client.Task) (any, error) {
		if running.Add(1) > limit {
			over.Add(1)
		}
		defer running.Add(-1)
		if calls.Add(1) == limit {
			close(full)
		}
		<-release
		return task.Input, nil
	})
	<-full
	eventually(t, "the hub sees them run", func() bool { return reply[codec.JobList](hub, "list", "--status", "running").Total == limit })
	close(release)
	worker.kill("sidecar")
	hub.kill("sidecar")
	for id, result := range hub.collect(count) {
		equal(t, result.Structured.Data, inputs[id])
	}
	drain()
	equal(t, []int32{calls.Load(), over.Load()}, []int32{count, 0})
}

func TestTaskWithFiles(t *testing.T) {
	f, hub, worker := workerFleet(t)
	content := bytes.Repeat([]byte("0123456789"), 200_000)
	check(t, os.Mkdir(hub.path("in"), 0o700))
	hub.write("in/large", content)

	byHand := hub.submitTask("1", "--file", hub.path("in"))
	task := worker.takeTask("--lease", "2m")
	equal(t, task.Files, []codec.TaskFile{{Name: "in/large", Size: int64(len(content))}})
	worker.kill("sidecar")
	equal(t, worker.ok("work", "read", byHand, "in/large") == string(content), true)
	worker.fails(codec.InvalidArgument, "relative path", "work", "read", byHand, "../x")
	worker.ok("work", "finish", byHand, "--file", filepath.Join(task.InputsDir, "in"))
	hub.receives(byHand)
	equal(t, hub.ok("read", "artifact://"+byHand+"/in/large") == string(content), true)
	eventually(t, "its inputs are removed", func() bool {
		_, err := os.Stat(task.InputsDir)
		return os.IsNotExist(err)
	})

	drain := goWorker(f, client.WorkOptions{}, func(ctx context.Context, task *client.Task) (any, error) {
		var input bytes.Buffer
		if err := task.ReadFile(ctx, task.Files[0].Name, &input); err != nil {
			return nil, err
		}
		return nil, task.ReturnFile(ctx, "out/copy", &input)
	})
	overNATS := hub.submitTask("2", "--file", hub.path("in/large"))
	equal(t, hub.receives(overNATS).Results[0].Status, codec.Completed)
	equal(t, hub.ok("read", "artifact://"+overNATS+"/out/copy") == string(content), true)
	drain()
}

func TestLostTaskIsTriedAgain(t *testing.T) {
	t.Run("in another session", func(t *testing.T) {
		_, hub, worker := workerFleet(t)
		loseAndRetryTask(t, hub, worker)
	})
	t.Run("in its owner's session", func(t *testing.T) {
		w := newWorld(t)
		loseAndRetryTask(t, w, w)
	})
}

func loseAndRetryTask(t *testing.T, hub, worker *world) {
	id := hub.submitTask("1", "--max_attempts", "2")
	equal(t, worker.takeTask("--lease_ms", "200").Attempt, 1)
	equal(t, worker.takeTask("--lease", "2m").Attempt, 2)
	equal(t, worker.tasksToStop(id, "--attempt", "1"), []string{id})
	worker.fails(codec.NotFound, "attempt 1 is over", "work", "finish", id, "--attempt", "1", "--data", `"first"`)
	worker.ok("work", "finish", id, "--attempt", "2", "--data", `"second"`)
	result := hub.receives(id).Results[0]
	equal(t, []any{result.Structured.Data, result.Attempts}, []any{codec.RawJSON(`"second"`), 2})
}

// A take that is left waiting would claim the next task, which would be lost with its lease.
func TestWorkerThatHasLeftIsGivenNothing(t *testing.T) {
	f, hub, worker := workerFleet(t)
	worker.ok("up")
	local, err := client.Connect(t.Context(), client.Options{Session: "worker", Home: worker.home, NoStart: true})
	check(t, err)
	defer local.Close()
	ctx, cancel := context.WithCancel(t.Context())
	returned := make(chan error, 1)
	go func() {
		returned <- local.Work(ctx, client.WorkOptions{Pool: "p", Concurrency: 2}, func(context.Context, *client.Task) (any, error) { return 1, nil })
	}()
	hub.receives(hub.submitTask("1"))
	cancel()
	equal(t, errors.Is(<-returned, context.Canceled), true)

	conn := f.dial("worker")
	answers, err := conn.SubscribeSync(conn.NewInbox())
	check(t, err)
	take := fmt.Appendf(nil, `{"pool":"p","wait_ms":60000,"presence":%q}`, conn.NewInbox())
	check(t, conn.PublishRequest(subjects.Request("worker", "worker", "work_take"), answers.Subject, take))
	id := hub.submitTask("2")
	answer, err := answers.NextMsg(time.Minute)
	check(t, err)
	wantFailure(t, string(answer.Data), codec.Unavailable, "nobody is subscribed")
	equal(t, f.member("other", "--serve", "p").takeTask().JobID, id)
}

func TestEachAttemptIsLostWithItsMachine(t *testing.T) {
	f, hub, first := workerFleet(t)
	id := hub.submitTask("1", "--max_attempts", "2", "--file", hub.write("in", []byte("text")))
	for i, worker := range []*world{first, f.member("second", "--serve", "p")} {
		task := worker.takeTask("--lease", "2s")
		worker.kill("sidecar", "keeper")
		equal(t, []any{task.Attempt, task.Files}, []any{i + 1, []codec.TaskFile{{Name: "in", Size: 4}}})
	}
	result := hub.receives(id).Results[0]
	equal(t, []any{result.Cause, result.Attempts}, []any{codec.Lost, 2})
}
