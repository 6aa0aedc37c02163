package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

func TestJobsRemovedFromANewPoolAreQueuedAgain(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu").with("JOBCAR_LOST_AFTER=5s")
	command := alice.start(`echo "$WORD"`, "--pool", "gpu", "--env", "WORD=sealed")
	task := reply[codec.StartReply](alice, "start", "--pool", "gpu", "--input", `{"n":1}`, "--background").JobID

	// The other pool's consumer must have passed those two, or the server ignores what follows.
	other := f.member("other", "--submit", "cpu", "--serve", "cpu")
	other.ok("up", "--pool", "cpu")
	other.receives(other.start("true", "--pool", "cpu"))
	conn := f.dial("other")
	for sequence := 1; sequence <= 2; sequence++ {
		_, err := conn.Request(fmt.Sprintf("$JS.ACK.JOBCAR_QUEUED.cpu.1.%d.1.1.0", sequence), nil, stepTimeout)
		check(t, err)
	}
	operator := f.dial("operator")
	eventually(t, "both are removed, and queued again", func() bool {
		state := streamInfo(t, operator, subjects.QueuedStream).State
		return state.FirstSeq > 2 && state.Msgs == 2 && state.LastSeq >= 7
	})

	runner := f.member("runner", "--serve", "gpu")
	runner.ok("up", "--pool", "gpu")
	equal(t, alice.receives(command).Results[0].Result, "sealed\n")
	contains(t, runner.ok("work", "take", "--pool", "gpu", "--wait_ms", "60000"), task)
}

func TestOverwrittenSessionInfoIsReadFromItsCopy(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	alice.ok("session", "new")
	alice.ok("down")
	f.creds("other")
	check(t, f.dial("other").PublishRequest(subjects.SessionStream.Get(), subjects.SessionInfo("alice"), []byte(`{"seq":1}`)))
	operator := f.dial("operator")
	eventually(t, "it is overwritten", func() bool {
		return storedMentions(t, operator, subjects.SessionStream, "io.nats.jetstream") == 1
	})

	bob := f.member("bob")
	equal(t, reply[codec.SessionList](bob, "session", "list").Sessions[0], codec.SessionSummary{Session: "alice", Epoch: 2})
	bob.ok("hub", "send", "alice", "still there")
	equal(t, alice.inbox("--wait_ms", "60000").Messages[0].Text, "still there")
}

func TestRevokedSessionsQueuedJobsDoNotRun(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	bob := f.member("bob", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	runner.ok("up", "--allow", "alice", "--max_jobs", "1")
	g := alice.gate()
	running := alice.start(g.wait(), "--on", "runner")
	open := g.reached()
	mark := "touch " + alice.path("ran")
	onRunner := alice.start(mark, "--on", "runner")
	inPool := alice.start(mark, "--pool", "gpu")
	_, err := f.dial("alice").Request(subjects.Pool("gpu", "alice"), fmt.Appendf(nil, `{"command":%q,"description":"x"}`, mark), stepTimeout)
	check(t, err)
	bobs := bob.start("true", "--pool", "gpu")

	equal(t, reply[struct{ Stopped int }](f.world, "fleet", "revoke", "fleet", "alice").Stopped, 3)
	open()
	runner.ok("up", "--pool", "gpu")
	bob.receives(bobs)
	results := f.member("alice", "--submit", "gpu").collect(3)
	equal(t, []codec.Status{results[running].Status, results[onRunner].Status, results[inPool].Status},
		[]codec.Status{codec.Completed, codec.Cancelled, codec.Cancelled})
	_, err = os.Stat(alice.path("ran"))
	equal(t, os.IsNotExist(err), true)
}

func TestRepeatAfterAMoveRunsNothingTwice(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice", "--submit", "gpu")
	f.member("runner", "--serve", "gpu").ok("up", "--pool", "gpu", "--allow", "alice")
	runs := old.path("runs")
	start := func(w *world, name, rest string, flags ...string) string {
		return w.start("echo "+name+" >>"+runs+"; "+rest, append(flags, "--request_id", name)...)
	}
	places := map[string][]string{"local": nil, "on": {"--on", "runner"}, "pool": {"--pool", "gpu"}}
	first := map[string]string{}
	for name, flags := range places {
		first[name] = start(old, name, "echo said; exit 3", flags...)
		old.receives(first[name])
	}
	jobs := old.write("jobs.jsonl", fmt.Appendf(nil, `{"command":"echo member1 >>%s"}`+"\n"+`{"command":"echo member2 >>%[1]s","pool":"gpu"}`, runs))
	startGroup := func(w *world) []string {
		return reply[codec.GroupStartReply](w, "group", "start", "both", "--jobs", jobs, "--request_id", "group").JobIDs
	}
	members := startGroup(old)
	old.collect(2)
	operator := f.dial("operator")
	purgeResults(t, operator)

	pending := start(old, "pending", "echo kept")
	old.awaitEnd(pending)
	g := old.gate()
	running := start(old, "running", g.wait())
	defer g.reached()()
	eventually(t, "the ledger has it", func() bool { return storedMentions(t, operator, subjects.LedgerStream, running) > 0 })
	old.loseMachine()

	moved := f.member("alice", "--submit", "gpu")
	for name, flags := range places {
		equal(t, start(moved, name, "echo said; exit 3", flags...), first[name])
		equal(t, *moved.get(first[name]).ExitCode, 3)
	}
	equal(t, startGroup(moved), members)
	equal(t, start(moved, "pending", "echo kept"), pending)
	equal(t, start(moved, "running", g.wait()), running)
	equal(t, len(strings.Fields(readFile(t, runs))), 7)

	equal(t, moved.receives(pending).Results[0].Result, "kept\n")
	equal(t, reply[codec.Session](moved, "session", "show").Quiescent, true)
	contains(t, *moved.get(running).Detail, "a home that the session has left")
	moved.fails(codec.NotFound, "a home that the session has left", "logs", first["local"])
	for _, name := range []string{"on", "pool"} { // their runner still has these
		equal(t, reply[codec.Result](moved, "result", first[name]).Result, "said\n")
		contains(t, moved.ok("logs", first[name]), "said")
	}
}

// purgeResults does at once what a sidecar does in time to the results that are consumed.
func purgeResults(t *testing.T, operator *nats.Conn) {
	t.Helper()
	js, err := jetstream.New(operator)
	check(t, err)
	stream, err := js.Stream(t.Context(), string(subjects.ResultStream))
	check(t, err)
	check(t, stream.Purge(t.Context()))
}

func TestConsumedJobsFilesAreFoundAfterAMove(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice")
	runner := f.member("runner")
	runner.ok("up", "--allow", "alice")
	large := old.start(`seq 100000; seq 50000 >"$JOBCAR_ARTIFACTS/numbers"; echo '{"k":1}' >$JOBCAR_RESULT`, "--on", "runner", "--type", "task", "--agent_id", "critic")
	old.receives(large)
	small := old.start(`echo noted; echo 7 >"$JOBCAR_ARTIFACTS/n"`, "--on", "runner")
	old.receives(small)
	retried := old.start(`echo $JOBCAR_ATTEMPT >"$JOBCAR_ARTIFACTS/n"; test $JOBCAR_ATTEMPT = 2`, "--on", "runner", "--max_attempts", "3", "--retry_on", "failed")
	old.receives(retried)
	plain := old.start("echo plain", "--on", "runner")
	old.receives(plain)
	// A closed session removes all that it can from the stream, as any other does in time.
	old.receives(old.start("echo small", "--on", "runner"))
	old.ok("session", "close")
	runner.loseMachine()
	equal(t, storedMentions(t, f.dial("operator"), subjects.ResultStream, "small"), 0)

	moved := f.member("alice")
	moved.ok("up")
	equal(t, reply[codec.Result](moved, "result", large).Status, codec.Completed)
	contains(t, moved.ok("logs", large), "\n99999")
	equal(t, strings.TrimSpace(moved.ok("read", "agent://"+large+"/k")), "1")
	moved.ok("fetch", large, "--to", moved.path("out"))
	contains(t, readFile(t, moved.path("out/numbers")), "\n49999\n50000\n")
	equal(t, moved.ok("read", "artifact://"+small+"/n"), "7\n")
	equal(t, moved.ok("logs", small), "noted\n")
	equal(t, moved.ok("read", "artifact://"+retried+"/n"), "2\n")
	contains(t, reply[codec.Result](moved, "result", plain).Omitted, "no longer on the server")
}

func TestRequestIDCostsNoLedgerWrite(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	operator := f.dial("operator")
	alice.ok("up")
	const jobs = 4
	before := streamInfo(t, operator, subjects.LedgerStream).State.LastSeq
	began := time.Now()
	c, err := client.OverNATS(f.dial("alice"), "alice", "alice")
	check(t, err)
	defer c.Close()
	var last string
	for i := range jobs {
		started, err := client.Call(t.Context(), c, codec.OpStart, codec.StartParams{Command: "true", Description: "x", Background: true, RequestID: strconv.Itoa(i)})
		check(t, err)
		last = started.JobID
	}
	seconds := uint64(time.Since(began) / time.Second)
	eventually(t, "the ledger has the last", func() bool { return storedMentions(t, operator, subjects.LedgerStream, last) > 0 })
	if writes := streamInfo(t, operator, subjects.LedgerStream).State.LastSeq - before; writes > seconds+1 {
		t.Errorf("%d jobs took %d writes", jobs, writes)
	}
}
