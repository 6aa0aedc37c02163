package integration

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// waitsFor asks `why` until it gives the reason, and checks its detail.
func (w *world) waitsFor(id string, reason codec.WaitReason, details ...string) {
	w.t.Helper()
	var waiting codec.Waiting
	defer func() {
		if w.t.Failed() {
			w.t.Logf("%s was last waiting for %+v", id, waiting)
		}
	}()
	eventually(w.t, id+" waits for "+string(reason), func() bool {
		waiting = codec.OrZero(reply[codec.History](w, "why", id).Waiting)
		return waiting.For == reason
	})
	contains(w.t, waiting.Detail, details...)
}

func TestWhySaysWhatALocalJobWaitsFor(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=1")
	retried := w.start("exit 1", "--max_attempts", "9", "--retry_on", "failed")
	w.waitsFor(retried, codec.ForBackoff, "exit code 1", "of 9, in ")
	w.ok("stop", retried)
	w.receives(retried)

	g := w.gate()
	first := w.start(g.wait())
	open := g.reached()
	second := w.start("true")
	third := w.start("true")
	last := w.start("true", "--after", third)
	w.waitsFor(first, codec.ForEnd, "running on alice")
	w.waitsFor(third, codec.ForSlot, "max_jobs", "ahead of it: 1")
	w.waitsFor(last, codec.ForAfter, third)
	open()
	w.awaitEnd(last)
	w.waitsFor(second, codec.ForCaller, "ahead of it: 1")

	batch := w.inbox("--manual_ack", "--limit", "1")
	w.waitsFor(first, codec.ForAck, batch.DeliveryID, "has gone")
	w.waitsFor(second, codec.ForBatch, batch.DeliveryID)
	w.ok("down")
	w.waitsFor(second, codec.ForBatch, batch.DeliveryID, "No sidecar serves alice")
	equal(t, w.service("sidecar").Alive(), false)
	w.ok("ack", batch.DeliveryID)
	equal(t, reply[codec.History](w, "why", first).Waiting, nil)

	raw(t, w.bus(), "alice.alice.inbox", `{"holder":"4242.secret","limit":1}`)
	w.waitsFor(third, codec.ForBatch, "process 4242")
	w.ok("session", "new")
	w.waitsFor(third, codec.ForAdoption, "stale_epoch")
}

func TestWhySaysWhatARemoteJobWaitsFor(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	operator := f.machine("admin", f.Operator)
	g := alice.gate()
	first := alice.start(g.wait(), "--pool", "gpu")
	task := reply[codec.StartReply](alice, "start", "--pool", "gpu", "--input", "1", "--background").JobID
	jobs := alice.write("jobs.jsonl", []byte(`{"command":"true"}`+"\n"+`{"command":"true","pool":"gpu"}`))
	members := reply[codec.GroupStartReply](alice, "group", "start", "pair", "--jobs", jobs).JobIDs
	for _, w := range []*world{alice, operator} { // the operator has no sidecar, and no record of these
		w.waitsFor(first, codec.ForRunners, "pool gpu has no runners")
		w.waitsFor(task, codec.ForWorkers, "pool gpu has no workers")
		w.waitsFor(members[0], codec.ForGroup, "group pair", "1 of its 2")
	}

	runner := f.member("runner", "--serve", "gpu")
	runner.ok("up", "--pool", "gpu", "--allow", "alice", "--max_jobs", "1")
	defer g.reached()()
	sent := alice.start("true", "--on", "runner")
	remoteJobsWait := func(w *world) {
		w.waitsFor(first, codec.ForEnd, "running on runner")
		w.waitsFor(members[1], codec.ForPool, "runners: 1, running: 1")
		w.waitsFor(sent, codec.ForSlot, "runner is full")
	}
	remoteJobsWait(alice)
	alice.loseMachine()
	remoteJobsWait(alice)
	remoteJobsWait(operator)
	runner.loseMachine()
	alice.waitsFor(first, codec.ForRunner, "runner has it, and does not answer")
	equal(t, alice.service("sidecar").Alive(), false)
}

func TestWhySaysThatTheServerIsFull(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	alice := s.machine("alice")
	s.machine("runner").ok("up", "--allow", "alice")
	js, err := jetstream.New(s.dial())
	check(t, err)
	config := streamInfo(t, js.Conn(), subjects.ResultStream).Config
	config.MaxBytes = 1
	config.Discard = jetstream.DiscardNew
	_, err = js.UpdateStream(t.Context(), config)
	check(t, err)

	id := alice.start("true", "--on", "runner")
	alice.waitsFor(id, codec.ForServer, "on the disk of runner")
	eventually(t, "it names the limit", func() bool { return strings.Contains(alice.ok("why", id), "room") })
	config.MaxBytes = -1
	_, err = js.UpdateStream(t.Context(), config)
	check(t, err)
	alice.receives(id)
}

func TestMicroStatsCountErrors(t *testing.T) {
	w := newWorld(t)
	w.ok("up")
	conn := w.bus()
	raw(t, conn, "alice.alice.list", `{}`)
	for _, op := range []string{"get", "wait"} {
		contains(t, raw(t, conn, "alice.alice."+op, `{"job_id":"job_aaaaaaaaaaaa1"}`), "not_found")
	}
	answer, err := conn.Request("$SRV.STATS.jobcar", nil, stepTimeout)
	check(t, err)
	var stats micro.Stats
	check(t, json.Unmarshal(answer.Data, &stats))
	counts := stats.Endpoints[0]
	equal(t, []any{counts.NumRequests, counts.NumErrors, counts.LastError}, []any{3, 2, `not_found: "wait"`})
	answer, err = conn.Request("$SRV.INFO.jobcar."+stats.ID, nil, stepTimeout)
	check(t, err)
	contains(t, string(answer.Data), "jobcar sidecar of session alice", "jobcar.req.alice.*.*")
}
