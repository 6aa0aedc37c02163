package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// jobsFile writes a line for each job, which is a command or an object, and returns the file's path.
func (w *world) jobsFile(jobs ...any) string {
	w.t.Helper()
	var text []byte
	for _, j := range jobs {
		if command, isCommand := j.(string); isCommand {
			j = object{"command": command}
		}
		text = append(append(text, marshal.JSON.Encode(j)...), '\n')
	}
	path := w.path("jobs-" + codec.RandomToken())
	check(w.t, os.WriteFile(path, text, 0o600))
	return path
}

func (w *world) startGroup(name, file string, flags ...string) []string {
	w.t.Helper()
	return reply[codec.GroupStartReply](w, append([]string{"group", "start", name, "--jobs", file}, flags...)...).JobIDs
}

// waitGroup waits for a group to be done, and takes all its results.
func (w *world) waitGroup(name string) (status codec.GroupStatus, results []codec.Result) {
	w.t.Helper()
	for {
		got := reply[codec.GroupWaitReply](w, "group", "wait", name, "--timeout", "80s")
		if !got.Done {
			w.t.Fatalf("the group is not done: %+v", got)
		}
		results = append(results, got.Results...)
		if !got.More {
			return got.GroupStatus, results
		}
	}
}

func idsOfResults(results []codec.Result) []string { return jobsOf(codec.Batch{Results: results}) }

func inAnyOrder(jobIDs []string) []string { return slices.Sorted(slices.Values(jobIDs)) }

// numberedJobs returns jobs that each add their number to the file ran.
func (w *world) numberedJobs(count int) (jobs []any, numbers []string) {
	for n := range count {
		numbers = append(numbers, fmt.Sprint(n))
		jobs = append(jobs, fmt.Sprintf("echo %d >>%s", n, w.path("ran")))
	}
	return jobs, numbers
}

func TestGroupIsHeldAndReleasedFailuresFirst(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	ids := w.startGroup("shards", w.jobsFile("echo $A$B", "echo taken", object{"command": "echo $A$B; exit 3", "env": object{"B": "own"}}, g.wait()), "--env", "A=a", "--env", "B=b")
	for _, id := range ids[:3] {
		w.awaitEnd(id)
	}
	equal(t, reply[codec.GroupStatus](w, "group", "show", "shards"), codec.GroupStatus{Group: "shards", Total: 4, Completed: 2, Failed: 1})
	w.inboxIsEmpty()
	equal(t, len(reply[codec.Snapshot](w, "hub", "jobs").Results), 0)
	equal(t, reply[codec.GroupWaitReply](w, "group", "wait", "shards", "--timeout_ms", "0").TimedOut, true)
	equal(t, reply[codec.Result](w, "result", ids[0]).Result, "ab\n")
	equal(t, reply[codec.WaitReply](w, "wait", ids[1]).Consumed, true)
	single := w.start("true")
	w.receives(single)
	equal(t, reply[codec.JobList](w, "list", "--group", "shards").Total, 4)
	equal(t, reply[codec.JobList](w, "list", "--group", "shards", "--status", "failed").Jobs[0].Group, "shards")

	w.ok("down") // so that the group is read back from a checkpoint
	w.fails(codec.InvalidArgument, "already has a group shards", "group", "start", "shards", "--jobs", w.jobsFile("true"))
	batch := w.receives(ids[2], ids[0], ids[3])
	equal(t, batch.Results[0].Result, "aown\n")
	equal(t, batch.Results[0].Group, "shards")
	contains(t, batch.Message.Content.Text, "Group shards is done: 2 completed, 1 failed, 1 cancelled, of 4.")
	_, rest := w.waitGroup("shards")
	equal(t, len(rest), 0)
	eventually(t, "its plan is removed", func() bool {
		plans, _ := filepath.Glob(filepath.Join(w.home, "sessions/*/groups/*"))
		return len(plans) == 0
	})
}

func TestGroupCancelsTheRest(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_jobs", "2", "--pool", "served")
	w.as("box").ok("up", "--allow", "alice")
	never := []any{"sleep 600", object{"command": "sleep 600", "on": "box"}, object{"command": "true", "pool": "unserved"}}

	ids := w.startGroup("race", w.jobsFile(slices.Concat([]any{"exit 1"}, never, []any{"echo won"})...), "--until", "first_success")
	status, results := w.waitGroup("race")
	equal(t, status, codec.GroupStatus{Group: "race", Done: true, Total: 5, Completed: 1, Failed: 1, Cancelled: 3})
	equal(t, idsOfResults(results[:2]), []string{ids[0], ids[4]})

	w.startGroup("strict", w.jobsFile(append([]any{"true", "exit 1"}, never...)...), "--until", "first_failure")
	status, results = w.waitGroup("strict")
	equal(t, status.Failed, 1)
	equal(t, results[0].Status, codec.Failed)

	ids = w.startGroup("stopped", w.jobsFile(append([]any{"sleep 600", "sleep 600"}, never...)...))
	equal(t, reply[codec.GroupStatus](w, "group", "stop", "stopped"), codec.GroupStatus{Group: "stopped", Done: true, Total: 5, Cancelled: 5})
	released := w.inbox()
	equal(t, inAnyOrder(jobsOf(released)), inAnyOrder(ids))
	for _, r := range released.Results {
		equal(t, r.Group, "stopped")
	}
}

func TestRefusedGroupStartsNothing(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_jobs", "1", "--max_queued", "2", "--max_group_jobs", "5", "--max_groups", "1")
	w.as("box").ok("up", "--allow", "alice")
	w.as("closed").ok("up")
	w.finished("true", "--agent_id", "taken")
	first := "echo >" + w.path("ran")
	for _, refusal := range []struct {
		code    codec.Code
		mention string
		rest    []any
	}{
		{codec.InvalidArgument, "line 2: unknown parameter", []any{object{"cmd": "true"}}},
		{codec.InvalidArgument, "line 2: working_dir", []any{object{"command": "true", "working_dir": "/no/such"}}},
		{codec.InvalidArgument, "line 2: working_dir", []any{object{"command": "true", "working_dir": "/no/such", "on": "box"}}},
		{codec.InvalidArgument, "line 2: agent_id taken", []any{object{"command": "true", "agent_id": "taken"}}},
		{codec.InvalidArgument, "line 2: schema", []any{object{"command": "true", "schema": object{"type": 7}}}},
		{codec.PermissionDenied, "closed", []any{object{"command": "true", "on": "closed"}}},
		{codec.ResourceExhausted, "max_queued", []any{"true", "true", "true"}},
		{codec.ResourceExhausted, "max_group_jobs", []any{"true", "true", "true", "true", "true"}},
	} {
		w.fails(refusal.code, refusal.mention, "group", "start", "g", "--jobs", w.jobsFile(append([]any{first}, refusal.rest...)...))
	}
	w.fails(codec.NotFound, "no group", "group", "show", "g")
	equal(t, reply[codec.JobList](w, "list").Total, 1)

	// A group makes room for the next once its results are taken.
	w.startGroup("g", w.jobsFile("true", "true", "true"))
	w.fails(codec.ResourceExhausted, "max_groups", "group", "start", "next", "--jobs", w.jobsFile("true"))
	w.waitGroup("g")
	w.startGroup("next", w.jobsFile("true"))
	w.fails(codec.NotFound, "no group", "group", "show", "g")
}

func TestGroupStartsWholeThroughACrash(t *testing.T) {
	t.Parallel()
	for _, point := range []fault.Point{fault.GroupPlanned, fault.GroupRecorded, fault.GroupHalfStarted} {
		t.Run(string(point), func(t *testing.T) {
			w := newWorld(t)
			w.ok("up")
			w.as("box").ok("up", "--allow", "alice", "--pool", "p")
			jobs, numbers := w.numberedJobs(12)
			for i := 0; i < len(jobs); i += 3 {
				jobs[i] = object{"command": jobs[i], "on": "box"}
				jobs[i+1] = object{"command": jobs[i+1], "pool": "p"}
			}
			file := w.jobsFile(jobs...)
			w.arm(point)
			ids := w.startGroup("g", file, "--request_id", "once")
			equal(t, w.fired(point), true)
			equal(t, w.startGroup("g", file, "--request_id", "once"), ids)
			status, results := w.waitGroup("g")
			equal(t, status.Completed, 12)
			equal(t, inAnyOrder(idsOfResults(results)), inAnyOrder(ids))
			equal(t, inAnyOrder(strings.Fields(readFile(t, w.path("ran")))), inAnyOrder(numbers))
			equal(t, w.get(ids[4]).Command, jobs[4].(object)["command"].(string))
		})
	}
}

func TestGroupRestoresUnsyncedInputAndKeepsItsOrder(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_jobs", "1", "--max_pending", "1")
	g := w.gate()
	jobs, numbers := w.numberedJobs(5)
	ids := w.startGroup("g", w.jobsFile(slices.Concat([]any{g.wait(), object{"command": "echo $A; cat", "stdin_file": "in"}}, jobs)...), "--env", "A=kept")
	open := g.reached()

	// A power cut may leave the files of queued members empty.
	files, err := filepath.Glob(filepath.Join(w.home, "sessions/*/jobs", ids[1]+".*"))
	check(t, err)
	equal(t, len(files), 2)
	for _, file := range files {
		check(t, os.Truncate(file, 0))
	}
	w.kill("sidecar")
	open()
	status, results := w.waitGroup("g")
	equal(t, status.Completed, 7)
	equal(t, results[1].Result, "kept\nin")
	equal(t, strings.Fields(readFile(t, w.path("ran"))), numbers)
}

func TestGroupSurvivesAMove(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	runner.ok("up", "--allow", "alice")
	g := old.gate()
	file := old.jobsFile(object{"command": "echo taken", "on": "runner"}, "exit 1", object{"command": g.wait(), "on": "runner"}, object{"command": "echo pooled", "pool": "gpu"})
	ids := old.startGroup("g", file, "--request_id", "once")
	equal(t, reply[codec.WaitReply](old, "wait", ids[0]).Consumed, true)
	old.awaitEnd(ids[1])
	equal(t, reply[codec.GroupStatus](old, "group", "show", "g").Failed, 1)
	old.loseMachine()

	moved := f.member("alice", "--submit", "gpu")
	equal(t, moved.startGroup("g", file, "--request_id", "once"), ids)
	moved.inboxIsEmpty()
	equal(t, moved.get(ids[3]).Group, "g")
	runner.kill("sidecar")
	runner.ok("up", "--pool", "gpu")
	g.open()
	status, results := moved.waitGroup("g")
	equal(t, status, codec.GroupStatus{Group: "g", Done: true, Total: 4, Completed: 3, Failed: 1})
	equal(t, results[0].JobID, ids[1])
	equal(t, inAnyOrder(idsOfResults(results)), inAnyOrder(ids[1:]))
}

func TestRepeatInANewHomeFinishesAGroupsStart(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice", "--submit", "gpu")
	f.member("runner", "--serve", "gpu").ok("up", "--allow", "alice", "--pool", "gpu")
	old.ok("up")
	jobs, numbers := old.numberedJobs(8)
	for i := 0; i < len(jobs); i += 2 {
		jobs[i] = object{"command": jobs[i], "on": "runner"}
		jobs[i+1] = object{"command": jobs[i+1], "pool": "gpu"}
	}

	// The keeper is held, or it would replace the sidecar.
	keeper, sidecar := old.service("keeper"), old.service("sidecar")
	keeper.Signal(syscall.SIGSTOP)
	defer keeper.Signal(syscall.SIGKILL)
	old.arm(fault.GroupHalfStarted)
	body := marshal.JSON.Encode(object{"name": "g", "request_id": "once", "jobs": jobs})
	conn := f.dial("alice")
	check(t, conn.PublishRequest(subjects.Request("alice", "alice", "group_start"), subjects.ReplyPrefix("alice")+".unread", body))
	eventually(t, "the sidecar dies", func() bool { return !sidecar.Alive() })
	keeper.Signal(syscall.SIGKILL)

	moved := f.member("alice", "--submit", "gpu")
	ids := moved.startGroup("g", moved.jobsFile(jobs...), "--request_id", "once")
	status, results := moved.waitGroup("g")
	equal(t, status.Completed, 8)
	equal(t, inAnyOrder(idsOfResults(results)), inAnyOrder(ids))
	equal(t, inAnyOrder(strings.Fields(readFile(t, old.path("ran")))), numbers)
}

func TestGroupIsNotHeldUpByALostMachine(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice")
	g := old.gate()
	ids := old.startGroup("g", old.jobsFile("true", g.wait()))
	defer g.reached()()
	old.awaitEnd(ids[0])
	equal(t, reply[codec.GroupStatus](old, "group", "show", "g").Completed, 1)
	old.loseMachine()

	moved := f.member("alice")
	moved.ok("up", "--lost_after", "1s")
	_, results := moved.waitGroup("g")
	equal(t, idsOfResults(results), []string{ids[1], ids[0]})
	equal(t, results[0].Cause, codec.Lost)
}

func TestNewConversationMakesHeldResultsDeadLetters(t *testing.T) {
	w := newWorld(t)
	w.ok("session", "new", "--conversation", "first")
	g := w.gate()
	ids := w.startGroup("g", w.jobsFile("true", "true", g.wait()))
	w.awaitEnd(ids[0])
	w.awaitEnd(ids[1])
	w.ok("session", "new")
	equal(t, w.dead(), map[string]codec.Reason{ids[0]: codec.StaleEpoch, ids[1]: codec.StaleEpoch})
	w.fails(codec.NotFound, "no group", "group", "wait", "g")
	w.ok("adopt", ids[0])
	w.receives(ids[0])

	w.ok("session", "new", "--conversation", "first")
	w.inboxIsEmpty()
	g.open()
	status, results := w.waitGroup("g")
	equal(t, status.Completed, 3)
	equal(t, idsOfResults(results), ids[1:])
}

func TestGroupWakesAHarnessOnce(t *testing.T) {
	c := newWorld(t).chat("one").begin()
	jobs := append(slices.Repeat([]any{"true"}, 69), "echo broken; exit 1")
	c.shell.startGroup("many", c.shell.jobsFile(jobs...))
	c.shell.inbox("--peek", "--wait_ms", "60000")

	shown := c.on("PostToolUse")
	contains(t, shown, "Group many is done: 69 completed, 1 failed", "broken", "`jobcar group wait many`")
	check(t, os.WriteFile(c.transcript(), []byte(shown), 0o600))
	equal(t, c.on("PostToolUse"), "")
	equal(t, c.on("PostToolUse"), "")
	session := reply[codec.Session](c.shell, "session", "show")
	equal(t, session.Announced, session.Pending)

	_, rest := c.shell.waitGroup("many")
	contains(t, shown, fmt.Sprintf("the other %d ", len(rest)))
	equal(t, strings.Count(shown, "── Job ")+len(rest), 70)
}

func TestLargeGroupGoesInPieces(t *testing.T) {
	w := newWorld(t)
	w.ok("up")
	c := w.client()
	jobs := slices.Repeat([]codec.StartParams{{StdinFile: strings.Repeat("x", 100<<10)}}, 8)
	p := codec.GroupStartParams{GroupRef: codec.GroupRef{Name: "big"}, StartParams: codec.StartParams{Command: "wc -c"}}
	started, err := c.StartGroup(context.Background(), p, jobs...)
	check(t, err)
	var got []string
	status, err := c.WaitGroup(context.Background(), "big", stepTimeout, func(reply *codec.GroupWaitReply) error {
		for _, r := range reply.Results {
			equal(t, strings.TrimSpace(r.Result), "102400")
			got = append(got, r.JobID)
		}
		return nil
	})
	check(t, err)
	equal(t, status.Completed, 8)
	equal(t, inAnyOrder(got), inAnyOrder(started.JobIDs))
}

func TestGroupMembersTakeFilesAndSecrets(t *testing.T) {
	w := newWorld(t)
	w.as("box").ok("up", "--allow", "alice", "--pool", "p")
	check(t, os.WriteFile(w.path("shared"), []byte(strings.Repeat("s", 100<<10)), 0o600))
	check(t, os.WriteFile(w.path("own"), []byte("o"), 0o600))
	file := w.jobsFile(object{}, object{"on": "box"}, object{"pool": "p"}, object{"file": []string{"own"}, "pool": "p"})
	ids := w.startGroup("g", file, "--command", "echo $TOKEN ${#TOKEN} $(cat $JOBCAR_INPUTS/* | wc -c)", "--file", "shared", "--secret", "TOKEN=hunter2hunter2")
	_, results := w.waitGroup("g")
	equal(t, len(results), 4)
	for _, r := range results {
		lacks(t, r.Result, "hunter2")
		if r.JobID == ids[3] {
			contains(t, r.Result, " 14 1\n")
		} else {
			contains(t, r.Result, " 14 102400\n")
		}
	}
}
