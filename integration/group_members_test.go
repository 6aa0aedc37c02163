package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

func TestGroupMembersRetryAndFollowEachOther(t *testing.T) {
	w := newWorld(t)
	w.as("box").ok("up", "--allow", "alice")
	flaky := object{"command": `[ $JOBCAR_ATTEMPT = 2 ] && echo built >` + w.path("built"), "agent_id": "build", "on": "box", "max_attempts": 2, "retry_on": "failed"}
	w.fails(codec.NotFound, "line 2", "group", "start", "g", "--jobs", w.jobsFile(flaky, object{"command": "true", "after": []string{"nobody"}}))
	ids := w.startGroup("g", w.jobsFile(flaky, object{"command": "cat built", "after": []string{"build"}}), "--until", "first_failure")
	status, results := w.waitGroup("g")
	equal(t, status.Completed, 2)
	equal(t, idsOfResults(results), ids)
	equal(t, results[0].Attempts, 2)
	equal(t, results[0].Group, "g")
	equal(t, results[1].Result, "built\n")
}

func TestGroupOfTasksOverNATS(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	w.ok("up")
	request := func(op, body string) string {
		t.Helper()
		answer, err := conn.Request(subjects.Request("alice", "alice", op), []byte(body), time.Minute)
		check(t, err)
		return string(answer.Data)
	}
	wantFailure(t, request("start", `{"command":"true","description":"x","group":"g"}`), codec.InvalidArgument, "cannot join")
	wantFailure(t, request("group_start", `{"name":"g","jobs":[{"command":"true"},{}]}`), codec.InvalidArgument, "line 2: command is required")
	ids := decode[codec.GroupStartReply](t, request("group_start", `{"name":"g","pool":"p","jobs":[{"input":1},{"input":2},{"input":3}]}`)).JobIDs
	worker := w.as("worker")
	for range ids {
		task := worker.takeTask()
		worker.ok("work", "finish", task.JobID, "--data", string(task.Input))
	}

	first := decode[codec.GroupWaitReply](t, request("group_wait", `{"name":"g","limit":2}`))
	equal(t, []any{first.Done, first.More, len(first.Results), first.Results[0].Group}, []any{true, true, 2, "g"})
	equal(t, decode[codec.GroupWaitReply](t, request("group_wait", `{"name":"g"}`)).DeliveryID, first.DeliveryID)
	rejected := first.Results[0].JobID
	contains(t, request("ack", fmt.Sprintf(`{"delivery_id":%q,"reject":%q}`, first.DeliveryID, rejected)), `"consumed":true`)
	_, rest := w.waitGroup("g")
	equal(t, inAnyOrder(idsOfResults(slices.Concat(first.Results, rest))), inAnyOrder(ids))
	equal(t, w.dead(), map[string]codec.Reason{rejected: codec.Rejected})
}

func TestJobRunsAGroupOfItsOwn(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_jobs", "1")
	g := w.gate()
	file := w.jobsFile("true", g.wait(), "exit 1")
	id := w.start("jobcar group start inner --until first_failure --jobs " + file + " >/dev/null && jobcar group wait inner")
	open := g.reached()
	w.kill("sidecar")
	open()
	contains(t, w.receives(id).Results[0].Result, `"done":true,"total":3,"completed":2,"failed":1`)
}

func TestGroupsOwnOutputDoesNotBlockIt(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_jobs", "1", "--max_disk", "4MB")
	w.startGroup("g", w.jobsFile(slices.Repeat([]any{"yes " + strings.Repeat("x", 200) + " | head -c 3000000"}, 4)...))
	status, _ := w.waitGroup("g")
	equal(t, status.Completed, 4)
	w.fails(codec.ResourceExhausted, "max_disk", "group", "start", "next", "--jobs", w.jobsFile("true"))
}
