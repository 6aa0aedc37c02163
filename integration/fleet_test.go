package integration

import (
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

func TestEveryCommandWorksOnARemoteJob(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	runner.ok("up", "--allow", "alice", "--pool", "gpu", "--max_jobs", "1")
	for _, where := range [][]string{{"--on", "runner"}, {"--pool", "gpu"}} {
		first := alice.gate()
		second := alice.gate()
		blocker := alice.start(first.wait(), where...)
		open := first.reached()
		id := alice.start(`echo early; `+second.wait()+`; read line; echo "$line"; echo '{"n":7}' >"$JOBCAR_RESULT"; echo notes >"$JOBCAR_HISTORY"`, append(where, "--stdin")...)
		equal(t, alice.get(id).Status, codec.Queued)
		equal(t, reply[codec.Output](alice, "output", id).Content, "")
		follower := alice.spawn("logs", id, "--follow")
		open()
		equal(t, follower.line(), "early")
		eventually(t, "list shows it running", func() bool { return strings.Contains(alice.ok("list", "--status", "running"), id) })
		second.open()
		alice.ok("input", id, "--text", "late", "--keys", "Enter")
		equal(t, []any{follower.line(), follower.exitStatus()}, []any{"late", 0})

		waited := reply[codec.WaitReply](alice, "wait", id)
		equal(t, []any{waited.Consumed, *waited.Job.Runner, waited.Result.Result}, []any{true, "runner", "early\nlate\n"})
		equal(t, []string{alice.ok("read", "agent://"+id+"?q=.n"), alice.ok("read", "history://"+id), reply[codec.Result](alice, "result", id).Result}, []string{"7", "notes\n", "early\nlate\n"})
		contains(t, strings.Join(alice.history(id), " "), "ended published offered consumed")
		alice.ok("forget", id)
		alice.receives(blocker)

		third := alice.gate()
		stopped := alice.start(third.wait(), where...)
		third.reached()
		equal(t, reply[codec.StopReply](alice, "stop", stopped).Job.Status, codec.Cancelled)
		alice.receives(stopped)
	}

	quick := reply[codec.StartReply](alice, "start", "true", "x", "--pool", "gpu")
	equal(t, []bool{quick.PID != nil, quick.Seq != nil, len(quick.CommandArgv) > 0}, []bool{true, true, true})
	alice.terminal("get", quick.ID)(`runner +runner\s+pool +gpu`)

	// A runner that is only stalled does not run, later, what its caller was refused.
	sidecar := runner.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	defer sidecar.Signal(syscall.SIGCONT)
	alice.fails(codec.Unavailable, "no sidecar serves runner", "start", "--on", "runner", "true", "stalled")
	sidecar.Signal(syscall.SIGCONT)

	daemon := reply[codec.DaemonReply](alice, "daemon", "start", "echo up; sleep 600", "a daemon", "--ready_log", "up", "--on", "runner").ID
	id := alice.finished("seq 9000", "--on", "runner")
	runner.ok("drain")
	alice.fails(codec.Unavailable, "no sidecar serves runner; start one there with `jobcar --session runner up --allow alice`",
		"start", "--on", "runner", "true", "nobody there")
	equal(t, strings.HasPrefix(alice.ok("read", "agent://"+id), "1\n2\n3\n"), true)
	alice.fails(codec.Unavailable, "gone with its runner", "logs", daemon)
	results := alice.collect(2)
	contains(t, results[id].Result, "9000")
	equal(t, results[daemon].DaemonEvent, codec.DaemonExited)
	alice.inboxIsEmpty()
}

func TestSubagentsAcrossMachines(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	east := f.member("east")
	west := f.member("west", "--serve", "gpu")
	east.ok("up", "--allow", "alice")
	west.ok("up", "--allow", "east", "--pool", "gpu")
	listening := alice.gate()
	tester := alice.start(listening.wait()+`; m=$(jobcar inbox --wait_ms 60000); echo "$m"
		jobcar hub send --to critic --message seen --reply_to "$(echo "$m" | grep -o 'msg_[a-z0-9]*' | head -1)"`, "--pool", "gpu", "--agent_id", "tester")
	listening.open()
	critic := alice.start(`jobcar hub peers >&2
		jobcar run --on west 'echo "under $JOBCAR_PARENT"'
		jobcar hub send --to tester --message look --await | grep -o '"text":"seen"'
		jobcar hub send --to "$JOBCAR_PARENT" --message which --await >/dev/null
		jobcar yield --data '{"ok":true}'`, "--on", "east", "--type", "task", "--agent_id", "critic")

	contains(t, reply[codec.WaitReply](alice, "wait", tester).Result.Result, `"text":"look"`, `"from":"`+critic)
	asked := alice.receives().Messages[0]
	equal(t, []string{asked.From, *asked.AgentID, asked.Text}, []string{critic, "critic", "which"})
	alice.ok("hub", "send", "--to", "critic", "--message", "main", "--reply_to", asked.ID)
	result := alice.receives(critic).Results[0]
	contains(t, result.Result, `"agent_id":"tester","relation":"sibling"`, "under "+critic, `"text":"seen"`, `"state":"final"`)
	equal(t, result.Structured.Data, `{"ok":true}`)
	alice.inboxIsEmpty()
	east.inboxIsEmpty()
	west.inboxIsEmpty()
}

// receivesLost takes results from the inbox: one for each job, saying that its runner was not seen.
func (w *world) receivesLost(ids ...string) {
	w.t.Helper()
	results := w.collect(len(ids))
	equal(w.t, slices.Sorted(maps.Keys(results)), slices.Sorted(slices.Values(ids)))
	for _, r := range results {
		equal(w.t, r.Cause, codec.Lost)
		contains(w.t, *r.Detail, "lost_after")
	}
}

func TestRunnerThatDisappearsGivesOneLostResult(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	alice.ok("up", "--lost_after", "3s")
	runner.ok("up", "--allow", "alice", "--pool", "gpu")
	gates := []gate{alice.gate(), alice.gate()}
	ids := []string{alice.start(gates[0].wait()+"; echo real", "--on", "runner"), alice.start(gates[1].wait()+"; echo real", "--pool", "gpu")}
	daemon := reply[codec.DaemonReply](alice, "daemon", "start", "echo up; sleep 600", "a daemon", "--ready_log", "up", "--on", "runner").ID
	opens := []func(){gates[0].reached(), gates[1].reached()}

	sidecar := runner.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	defer sidecar.Signal(syscall.SIGCONT)
	alice.receivesLost(ids[0], ids[1], daemon)

	alice.kill("sidecar")
	sidecar.Signal(syscall.SIGCONT)
	for i, id := range ids {
		opens[i]()
		eventually(t, "the real outcome shows", func() bool { return alice.get(id).LateResult != nil })
		job := alice.get(id)
		equal(t, []any{job.Status, *job.Cause, job.LateResult.Status, job.LateResult.Result}, []any{codec.Failed, codec.Lost, codec.Completed, "real\n"})
	}
	contains(t, reply[codec.StopReply](alice, "daemon", "stop", daemon).Detail, "has stopped it")
	alice.inboxIsEmpty()
}

func TestRunnerThatComesBackEmptyLosesItsJobs(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	runner := f.member("runner")
	alice.ok("up", "--lost_after", "20s")
	runner.ok("up", "--allow", "alice")
	g := alice.gate()
	id := alice.start(g.wait(), "--on", "runner")
	defer g.reached()()
	runner.kill("keeper", "sidecar")
	f.member("runner").ok("up")
	contains(t, *alice.receives(id).Results[0].Detail, "no longer knows")
	alice.fails(codec.NotFound, "present home of its runner", "logs", id)
}

func TestSessionMovesAndItsOldSidecarIsFenced(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice")
	moved := f.member("alice")
	runner := f.member("runner")
	runner.ok("up", "--allow", "alice")
	old.receives(old.finished("echo consumed"))
	g := old.gate()
	pending := old.finished("echo pending")
	remote := old.start(g.wait(), "--on", "runner")
	old.inbox("--peek")
	moved.fails(codec.Unavailable, "is held by", "inbox")

	sidecar := old.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	defer sidecar.Signal(syscall.SIGCONT)
	moved.receives(pending)
	sidecar.Signal(syscall.SIGCONT)
	eventually(t, "the old sidecar leaves", func() bool { return !sidecar.Alive() })
	old.fails(codec.Unavailable, "is held by", "inbox")
	eventually(t, "it finds its remote job", func() bool { return strings.Contains(moved.ok("list"), remote) })
	equal(t, reply[codec.StopReply](moved, "stop", remote).Job.Status, codec.Cancelled)
	moved.receives(remote)
	moved.inboxIsEmpty()
}

// A cluster can lose a request or a job update while both ends stay connected.
func TestLostRequestAndLostFeedAreMadeUpFor(t *testing.T) {
	w := newWorld(t)
	w.as("runner").ok("up", "--allow", "alice")
	conn := w.bus()
	js, err := jetstream.New(conn)
	check(t, err)
	config := streamInfo(t, conn, subjects.ResultStream).Config
	config.RePublish = nil
	_, err = js.UpdateStream(t.Context(), config)
	check(t, err)

	// This subscriber takes a share of the runner's requests, and answers none.
	thief, err := conn.QueueSubscribeSync("jobcar.req.runner.alice.submit", "q")
	check(t, err)
	check(t, conn.Flush())
	for stolen := 0; stolen == 0; {
		w.receives(w.start("true", "--on", "runner"))
		stolen, _, err = thief.Pending()
		check(t, err)
	}
	w.inboxIsEmpty()
}

// A deposed leader can say that there is no claim when there is. Here the claim is late.
func TestResultWaitsForItsClaimOnACluster(t *testing.T) {
	f := newCluster(t)
	alice := f.member("alice", "--submit", "gpu")
	f.creds("runner", "--serve", "gpu")
	id := alice.start("true", "--pool", "gpu")
	conn := f.dial("runner")
	_, err := conn.Request(subjects.Result("alice", 1, "runner", "k"), marshal.Pack(map[string]any{"v": 1, "owner": "alice", "epoch": 1, "runner": "runner",
		"results": []codec.Result{{JobID: id, Runner: "runner", Pool: "gpu", Status: codec.Completed, Cause: codec.Exited, ExitCode: new(0)}}}), stepTimeout)
	check(t, err)
	eventually(t, "the owner has looked", func() bool { return strings.Contains(readFile(t, alice.sessionDir().Sidecar().Path("log")), "claim") })
	_, err = conn.Request(subjects.Claim("gpu", "alice", id, "runner"), marshal.Pack(map[string]any{"v": 1}), stepTimeout)
	check(t, err)
	alice.receives(id)
	equal(t, alice.dead(), map[string]codec.Reason{})
}

func TestOperatorSeesTheFleet(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	bob := f.member("bob")
	operator := f.machine("admin", f.Operator)
	first := alice.finished("echo one")
	second := bob.finished("echo two")
	alice.ok("session", "new")
	bob.ok("session", "close")
	equal(t, operator.dead("--all"), map[string]codec.Reason{first: codec.StaleEpoch, second: codec.OwnerClosed})
	sessions := reply[codec.SessionList](operator, "session", "list").Sessions
	equal(t, []any{len(sessions), sessions[0].Session, sessions[0].Live, sessions[1].Closed}, []any{2, "alice", true, true})
	contains(t, strings.Join(operator.history(second), " "), "published dead")
	equal(t, bob.dead(), map[string]codec.Reason{second: codec.OwnerClosed})

	operator.ok("adopt", second, "--from", "bob")
	equal(t, operator.receives(second).Results[0].Result, "two\n")
	equal(t, operator.dead("--all"), map[string]codec.Reason{first: codec.StaleEpoch})
}
