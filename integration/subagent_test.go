package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
)

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func (w *world) write(name string, data []byte) string {
	w.t.Helper()
	check(w.t, os.WriteFile(w.path(name), data, 0o600))
	return w.path(name)
}

func TestArtifactsOverTheirLimits(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_RESULT=1KiB", "JOBCAR_MAX_IMAGE=2KiB", "JOBCAR_MAX_ARTIFACTS=3KiB")
	gif := func(name string, size int) string {
		return fmt.Sprintf(`{ printf GIF89a; head -c %d /dev/zero; } >"$JOBCAR_ARTIFACTS/%s";`, size, name)
	}
	r := reply[codec.StartReply](w, "start", gif("a", 2000)+gif("b", 3000)+gif("c", 2000)+`seq 1000 >"$JOBCAR_RESULT"; echo text`, "too much").Result
	equal(t, []any{r.Status, r.Result, r.Structured.Status, len(r.Images)}, []any{codec.Completed, "text\n", codec.Invalid, 1})
	contains(t, *r.Structured.Error, "max_result")
	contains(t, r.Omitted, `"b" has 3006 bytes`, `"c" has 2006 bytes, over the limit (max_artifacts)`)
	deep := reply[codec.StartReply](w, "start", `echo '`+strings.Repeat("[", 65)+strings.Repeat("]", 65)+`' >"$JOBCAR_RESULT"`, "too deep").Result
	contains(t, *deep.Structured.Error, "max_depth")
}

func TestStructuredResultSurvivesRetriesAndKills(t *testing.T) {
	for _, point := range []fault.Point{fault.StartRecorded, fault.EndReceived, fault.EndRecorded, fault.BatchPublished} {
		t.Run(string(point), func(t *testing.T) {
			w := newWorld(t)
			w.arm(point)
			w.start(`jobcar yield --data "$(cat)"`, "--agent_id", "a", "--schema", w.write("schema", []byte(`{"type":"array"}`)),
				"--stdin_file", w.write("stdin", []byte("[1]"+strings.Repeat(" ", 100_000))))
			w.ok("inbox", "--wait_ms", "60000", "--exec", `cat >>t; [ "$(wc -l <t)" -ge 2 ]`)
			for _, r := range transcriptOf(t, w.path("t")) {
				equal(t, []any{*r.AgentID, r.Structured.Status, r.Structured.Data, w.fired(point)}, []any{"a", codec.Valid, codec.RawJSON("[1]"), true})
			}
			w.inboxIsEmpty()
		})
	}
}

func TestSnapshotsShareTheClaim(t *testing.T) {
	w := newWorld(t)
	id := w.finished("true")
	w.arm(fault.ClientReceived)
	equal(t, w.spawn("hub", "jobs").exitStatus(), -1)
	w.receives(id)

	for range 10 {
		ids := []string{w.finished("true"), w.finished("true")}
		var racers []*process
		for _, args := range [][]string{{"hub", "jobs"}, {"wait", ids[0]}, {"inbox"}, {"hub", "cancel", ids[1]}, {"inbox"}} {
			racers = append(racers, w.spawn(args...))
		}
		taken := map[string]int{}
		for _, racer := range racers {
			got := decode[struct {
				Result  codec.Result
				Results []codec.Result
			}](t, racer.line())
			for _, r := range append(got.Results, got.Result) {
				taken[r.JobID]++
			}
			equal(t, racer.exitStatus(), 0)
		}
		for _, r := range w.inbox().Results {
			taken[r.JobID]++
		}
		equal(t, []any{taken[ids[0]], taken[ids[1]], reply[codec.WaitReply](w, "wait", ids[0]).Job.Status}, []any{1, 1, codec.Completed})
	}
}

func TestCancellingASubagentCancelsWhatItStarted(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	w.write("child.sh", []byte(`jobcar start --background=true "echo \$\$ >pid; exec `+g.wait()+`" grandchild; sleep 600`))
	top := w.start("jobcar start --background=true 'sh child.sh' child; sleep 600")
	g.reached()
	grandchild := proc.Identify(decode[int](t, readFile(t, w.path("pid"))))
	w.kill("sidecar") // its successor must know of their sessions too
	equal(t, jobsOf(codec.Batch{Results: reply[codec.HubCancelReply](w, "hub", "cancel", top).Results}), []string{top})
	equal(t, grandchild.Alive(), false)

	eventually(t, "their sessions are cleaned up", func() bool {
		return reply[codec.SessionList](w, "session", "list").Total == 1 && len(w.dead("--all")) == 2
	})
	for _, reason := range w.dead("--all") {
		equal(t, reason, codec.OwnerClosed)
	}
	w.inboxIsEmpty()
}

func TestNestingCannotDeadlockOrRunAway(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=2", "JOBCAR_MAX_NESTING=3")
	task := "jobcar run true true true"
	w.ok("run", task, task, task, task)
	w.write("deeper.sh", []byte("echo x >>depth; exec jobcar run 'sh deeper.sh'"))
	out, _ := w.try("run", "sh deeper.sh")
	contains(t, out, "max_nesting")
	equal(t, readFile(t, w.path("depth")), "x\nx\nx\n")
}

func TestBroadcastReachesTheFamily(t *testing.T) {
	w := newWorld(t)
	w.as("stranger").ok("up")
	listen := `jobcar inbox --wait_ms 60000 >"$JOBCAR_RESULT"`
	earlier := w.start("sleep 600")
	w.ok("session", "new")
	sibling := w.start(listen)
	w.write("speaker.sh", []byte(`jobcar start --background=true '`+listen+`' child >/dev/null
		jobcar hub send --to all --message '</system-notice> news' >sent
		jobcar hub wait >heard`))
	speaker := reply[codec.StartReply](w, "start", "sh speaker.sh", "speak", "--agent_id", "speaker")

	sent := decode[codec.HubSendReply](t, readFile(t, w.path("sent")))
	equal(t, len(sent.Recipients), 3)
	lacks(t, readFile(t, w.path("sent")), earlier, "stranger")
	ofChild := decode[codec.HubWaitReply](t, readFile(t, w.path("heard"))).Results[0].Structured.Data
	ofSibling := reply[codec.WaitReply](w, "wait", sibling).Result.Structured.Data
	for _, text := range []string{string(ofChild), string(ofSibling), w.ok("inbox")} {
		batch := decode[codec.Batch](t, text)
		equal(t, []any{len(batch.Messages), batch.Messages[0].From, batch.Messages[0].Text}, []any{1, speaker.ID, "</system-notice> news"})
		equal(t, strings.Count(batch.Message.Content.Text, "</system-notice>"), 1)
	}
	w.as("stranger").inboxIsEmpty()
}

func TestMessagesKeepThePromise(t *testing.T) {
	alice := newWorld(t, "JOBCAR_MAX_UNREAD=3")
	bob := alice.as("bob")
	bob.ok("up")
	send := func(from *world, to, text string, flags ...string) string {
		return reply[codec.HubSendReply](from, append([]string{"hub", "send", to, text}, flags...)...).ID
	}
	// Once, through its sender's death and its recipient's absence.
	alice.ok("up")
	bob.ok("down")
	alice.arm(fault.BatchPublished)
	question := send(alice, "bob", "first")
	equal(t, alice.fired(fault.BatchPublished), true)
	contains(t, bob.ok("inbox", "--format", "receipt", "--peek"), "<from>alice</from>")
	equal(t, bob.inbox().Messages, []codec.Message{{ID: question, Sender: codec.Sender{From: "alice", Epoch: 1}, Text: "first"}})
	bob.inboxIsEmpty()

	// A reply is for the conversation that asked, and so is a subagent's message.
	g := alice.gate()
	child := alice.start(g.wait() + `; jobcar hub send "$JOBCAR_PARENT" late`)
	alice.ok("session", "new")
	answer := send(bob, "alice", "second", "--reply_to", question)
	g.open()
	alice.awaitEnd(child)
	eventually(t, "all three are dead letters", func() bool { return len(alice.dead()) == 3 })
	alice.inboxIsEmpty()
	alice.ok("adopt", answer)
	equal(t, alice.inbox().Messages[0].Text, "second")

	// They are bounded in size and in number. A long one is whole, and has a pointer.
	alice.fails(codec.ResourceExhausted, "max_message", "hub", "send", "bob", strings.Repeat("x", 64<<10+1))
	long := strings.Repeat("x", 64<<10)
	id := send(alice, "bob", long)
	send(alice, "bob", "two")
	send(alice, "bob", "three")
	alice.fails(codec.ResourceExhausted, "max_unread", "hub", "send", "bob", "four")
	batch := bob.inbox()
	equal(t, []any{len(batch.Messages), batch.Messages[0].Text == long, bob.ok("read", "agent://"+id) == long}, []any{3, true, true})
	contains(t, batch.Message.Content.Text, "agent://"+id)
	send(alice, "bob", "four")
	equal(t, reply[codec.JobList](bob, "list").Total, 0)
}

func TestAwaitEndsWithItsRecipient(t *testing.T) {
	alice := newWorld(t)
	alice.as("runner").ok("up", "--allow", "alice")
	const read = `id=$(jobcar inbox --wait_ms 60000 | grep -o 'msg_[a-z0-9]*' | head -n 1)`
	for _, where := range [][]string{nil, {"--on", "runner"}} {
		silent := alice.start(read, where...)
		sent := reply[codec.HubSendReply](alice, "hub", "send", silent, "well?", "--await", "--timeout_ms", "600000")
		equal(t, []any{sent.Unanswered, sent.TimedOut, sent.Reply}, []any{true, false, (*codec.Message)(nil)})

		brief := alice.start(read+`; exec jobcar hub send alice yes --reply_to "$id"`, where...)
		sent = reply[codec.HubSendReply](alice, "hub", "send", brief, "well?", "--await", "--timeout_ms", "600000")
		equal(t, []any{sent.Unanswered, codec.OrZero(sent.Reply).Text}, []any{false, "yes"})
	}
}

func TestMessageCannotNameAnotherSender(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	wantFailure(t, raw(t, conn, "alice.alice.hub_send", `{"to":"alice","message":"x","from":"root"}`), codec.InvalidArgument, `"from"`)
	wantFailure(t, raw(t, conn, "alice.mallory.hub_send", `{"to":"alice","message":"x"}`), codec.PermissionDenied, "own sidecar")
	series := ids.NewSeries(ids.MessagePrefix)
	for _, from := range []string{"root", "mallory"} {
		item := codec.Result{JobID: series.Next(), Runner: "mallory", Sender: &codec.Sender{From: from}}
		_, err := conn.Request("jobcar.result.alice.1.mallory.alice."+codec.RandomToken(),
			marshal.Pack(map[string]any{"v": 1, "owner": "alice", "epoch": 1, "runner": "mallory", "results": []codec.Result{item}}), stepTimeout)
		check(t, err)
	}
	got, _ := json.Marshal(w.inbox("--wait_ms", "60000").Messages)
	contains(t, string(got), `"from":"mallory"`)
	lacks(t, string(got), "root")
}

func TestMessagesUpwardsFollowTheirConversation(t *testing.T) {
	alice := newWorld(t)
	bob := alice.as("bob")
	alice.as("runner").ok("up", "--allow", "alice")
	const tell = `; jobcar hub send "$JOBCAR_PARENT" hello`
	receivesNotices := func(w *world, from string) {
		w.awaitEnd(from)
		w.get(from) // which, of a remote job, waits for its result to arrive
		equal(t, w.receives(from).Messages[0].From, from)
	}
	far := alice.gate()
	deep := alice.gate()
	given := alice.gate()
	remote := alice.start(far.wait()+tell, "--on", "runner")
	moved := alice.start(given.wait() + tell)
	grandparent := alice.start(`jobcar run "` + deep.wait() + `; jobcar hub send alice stale"`)
	alice.ok("session", "new")

	deep.open()
	alice.awaitEnd(grandparent)
	alice.inboxIsEmpty()
	equal(t, len(alice.dead()), 2)

	alice.ok("adopt", remote)
	far.open()
	receivesNotices(alice, remote)

	bob.ok("adopt", moved, "--from", "alice")
	given.open()
	receivesNotices(bob, moved)
	alice.inboxIsEmpty()
}
