package integration

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/subjects"
)

// withScriptedAgent starts the sidecar with the agent "scripted", and any other settings.
func (w *world) withScriptedAgent(settings ...string) *world {
	w.t.Helper()
	w.ok(append([]string{"up", "--agent", "scripted=" + helper("scripted-acp") + " an, argument"}, settings...)...)
	return w
}

// startAgent starts the scripted agent in the background.
func (w *world) startAgent(prompt string, flags ...string) string {
	w.t.Helper()
	return reply[codec.StartReply](w, append([]string{"start", "--background", "--agent", "scripted", "--prompt", prompt}, flags...)...).JobID
}

// runAgent returns the result of a job in the foreground. Its flags can name another agent.
func (w *world) runAgent(prompt string, flags ...string) codec.Result {
	w.t.Helper()
	return *reply[codec.StartReply](w, append([]string{"start", "--agent", "scripted", "--prompt", prompt}, flags...)...).Result
}

func (w *world) resumeAgent(id, prompt string, flags ...string) codec.Result {
	w.t.Helper()
	return *reply[codec.StartReply](w, append([]string{"start", "--resume", id, "--prompt", prompt}, flags...)...).Result
}

// question waits for an agent's request for permission.
func (w *world) question() codec.Message {
	w.t.Helper()
	messages := w.inbox("--wait_ms", "60000").Messages
	equal(w.t, len(messages), 1)
	return messages[0]
}

func (w *world) hasFile(name string) bool {
	_, err := os.Stat(w.path(name))
	return err == nil
}

func TestAgentsResultIsItsFinalAnswer(t *testing.T) {
	w := newWorld(t).withScriptedAgent()
	id := w.startAgent("say Let me look.\nthink hmm\nrun touch ran\ncost\nsay In mode \nmode")
	batch := w.receives(id)
	r := batch.Results[0]
	equal(t, []any{r.Status, r.Type, r.Agent, r.Result, r.StopReason, r.Detail == nil}, []any{codec.Completed, "task", "scripted", "In mode default", "end_turn", true})
	equal(t, *r.Usage, codec.Usage{InputTokens: 10, OutputTokens: 2, TotalTokens: 12, ContextUsed: 12, ContextSize: 1000, Cost: 0.25, Currency: "USD"})
	equal(t, r.Refused, []codec.Refusal{{Kind: "execute", Title: "touch ran", Reason: "its permit is none"}})
	equal(t, w.hasFile("ran"), false)
	contains(t, batch.Message.Content.Text, "Permission refused: execute: touch ran (its permit is none)")
	contains(t, w.ok("logs", id), "message: Let me look.\nthinking\ntool execute: touch ran\nrefused execute: touch ran", "turn ended: end_turn\n")
	contains(t, w.ok("read", "history://"+id), "## user", "Let me look.", "(thinking) hmm", "answered reject_once", "In mode default")
	contains(t, w.ok("doctor"), "coding agents for --agent: ", "scripted")

	// Far more updates than the SDK can queue, and an answer that needs a pointer.
	long := w.runAgent("repeat 5000 10")
	equal(t, w.ok("read", "agent://"+long.JobID), strings.Repeat("x", 50000))
}

func TestAgentIsAskedOnceMoreForItsSchema(t *testing.T) {
	w := newWorld(t).withScriptedAgent()
	check(t, os.WriteFile(w.path("schema.json"), []byte(`{"type":"object","required":["count"]}`), 0o600))
	turns := func(r codec.Result) int { return strings.Count(w.ok("logs", r.JobID), "turn ended") }

	r := w.runAgent(`say {"count":1}`, "--schema", "schema.json")
	equal(t, []any{r.Structured.Status, r.Structured.Data, turns(r)}, []any{codec.Valid, codec.RawJSON(`{"count":1}`), 1})
	r = w.runAgent("say {}\n"+`next {"count":2}`, "--schema", "schema.json")
	equal(t, []any{r.Structured.Data, turns(r), r.Usage.TotalTokens}, []any{codec.RawJSON(`{"count":2}`), 2, int64(24)})
	contains(t, w.ok("read", "history://"+r.JobID), "could not be used", "missing property")
	r = w.runAgent("say no\nnext never", "--schema", "schema.json", "--schema_mode", "strict")
	equal(t, []any{r.Cause, r.Structured.Status, turns(r)}, []any{codec.Schema, codec.Invalid, 2})
}

func TestAgentTakesTurnsFromItsOwnerThroughCrashes(t *testing.T) {
	w := newWorld(t).withScriptedAgent()
	first, second := w.gate(), w.gate()
	id := w.startAgent("say so far\nwait "+first.path, "--agent_id", "coder")
	open := first.reached()
	eventually(t, "its history has the unfinished message", func() bool { return strings.Contains(w.ok("read", "history://coder"), "so far\n") })
	w.ok("hub", "send", "coder", "wait "+second.path)
	w.as("bob").fails(codec.PermissionDenied, "only from its owner", "hub", "send", id, "say bob")
	w.kill("sidecar", "broker")
	open()

	open = second.reached()
	w.ok("hub", "send", "coder", "recall")
	w.ok("up", "--max_jobs", "7") // as for an upgrade
	open()
	equal(t, w.receives(id).Results[0].Result, "say so far\nwait "+first.path+"\nwait "+second.path+"\n")
	w.inboxIsEmpty()

	id = w.startAgent("wait " + first.path)
	w.ok("session", "new")
	w.fails(codec.PermissionDenied, "conversation", "hub", "send", id, "say later")
	w.fails(codec.PermissionDenied, "conversation", "start", "--resume", id, "--prompt", "say later")
}

func TestAgentsTurnIsCancelledBeforeItsTreeIsEnded(t *testing.T) {
	w := newWorld(t).withScriptedAgent("--stop_grace", "30s")
	const leave = "run detach sleep 600 >/dev/null 2>&1 & echo $! >pid\n"
	leftover := func() proc.ID {
		pid, err := strconv.Atoi(strings.TrimSpace(readFile(t, w.path("pid"))))
		check(t, err)
		return proc.Identify(pid)
	}
	g, windingDown := w.gate(), w.gate()
	id := w.startAgent(leave+"say began\nwait "+g.path+"\t"+windingDown.path, "--permit", "all")
	g.reached()
	child := leftover()
	equal(t, child.Alive(), true)
	stop := w.spawn("stop", id)
	finish := windingDown.reached()
	equal(t, []any{w.get(id).Status, child.Alive()}, []any{codec.Stopping, true})
	finish()
	equal(t, stop.exitStatus(), 0)
	r := reply[codec.Result](w, "result", id)
	equal(t, []any{r.Status, r.StopReason, r.Result, child.Alive()}, []any{codec.Cancelled, "cancelled", "began and wound down", false})

	equal(t, w.runAgent("wait "+w.gate().path, "--max_duration_ms", "1000").Cause, codec.Timeout)
	r = w.runAgent(leave, "--permit", "all")
	equal(t, []any{r.Status, r.Detail == nil, leftover().Alive()}, []any{codec.Completed, true, false})
}

func TestAgentsPermit(t *testing.T) {
	w := newWorld(t).withScriptedAgent()
	check(t, os.MkdirAll(w.path("project/.git"), 0o700))
	check(t, os.Symlink(w.dir, w.path("project/link")))
	r := w.runAgent("edit inside\nedit ../up\nedit link/linked\nedit .git/config\nrun touch ran", "--permit", "edits", "--working_dir", "project")
	equal(t, len(r.Refused), 4)
	for name, want := range map[string]bool{"project/inside": true, "up": false, "linked": false, "project/.git/config": false, "project/ran": false} {
		equal(t, []any{name, w.hasFile(name)}, []any{name, want})
	}

	id := w.startAgent("run touch one\nrun touch two\nrun touch three", "--permit", "ask")
	first := w.question()
	contains(t, first.Text, "allow or deny", "execute: touch one")
	w.kill("sidecar")
	w.ok("hub", "send", id, "Allow\r\n")
	second := w.question()
	w.ok("hub", "send", id, "allow", "--reply_to", first.ID) // a repeat answers no later question
	w.ok("hub", "send", id, "deny", "--reply_to", second.ID)
	w.ok("hub", "send", id, "say not that", "--reply_to", w.question().ID)
	r = w.receives(id).Results[0]
	equal(t, []any{w.hasFile("one"), w.hasFile("two"), w.hasFile("three"), len(r.Refused), r.Result}, []any{true, false, false, 2, "not that"})

	w.ok("up", "--max_permit", "ask", "--ask_timeout", "300ms")
	r = w.runAgent("run touch four", "--permit", "all")
	contains(t, r.Refused[0].Reason, "ask_timeout")
	contains(t, *r.Detail, "its permit was ask, not all")
}

func TestAgentThatFailsGivesOneClearResult(t *testing.T) {
	w := newWorld(t)
	program := helper("scripted-acp")
	w.withScriptedAgent("--max_transcript", "100KB", "--agent", "absent=no-such-program", "--agent", "locked="+program+" logged-out",
		"--agent", "silent="+program+" silent", "--agent", "claude="+program+" no-asking-mode", "--agent", "pi="+program)
	fails := func(prompt, cause string, flags ...string) codec.Result {
		t.Helper()
		r := w.runAgent(prompt, flags...)
		equal(t, []any{r.Status, r.Cause}, []any{codec.Failed, codec.AgentFailed})
		contains(t, *r.Detail, cause)
		return r
	}
	for command, cause := range map[string]string{
		"die out of memory":   "died before it had answered (exit status 3), and its stderr ends: out of memory",
		"print Welcome!":      `not the Agent Client Protocol: "Welcome!"`,
		"repeat 1000000 1000": "(max_transcript)",
		"repeat 1 11000000":   "one line has over 10 MiB",
		"stop max_tokens":     "token limit",
		"stop refusal":        "refused to go on",
	} {
		r := fails("say so far\n"+command, cause)
		contains(t, w.ok("read", "history://"+r.JobID), "## assistant\n\nso far")
	}
	fails("hello", "was not found", "--agent", "absent")
	fails("hello", "not logged in", "--agent", "locked")
	fails("hello", "cannot be made to ask", "--agent", "claude")
	w.fails(codec.PermissionDenied, "--permit all", "start", "--agent", "pi", "--prompt", "say hello")
	equal(t, w.runAgent("say hello", "--agent", "pi", "--permit", "all").Result, "hello")
	w.ok("up", "--agent_start_timeout", "200ms")
	fails("hello", "silent at start-up", "--agent", "silent")

	w.with("PATH=/nowhere").fails(codec.NotFound, "npm install -g @agentclientprotocol/codex-acp", "start", "--agent", "codex", "--prompt", "hello")
	w.fails(codec.InvalidArgument, "up --agent", "start", "--agent", "nobody", "--prompt", "hello")
	w.fails(codec.InvalidArgument, "prompt is required", "start", "--agent", "scripted")
	w.fails(codec.InvalidArgument, "no command", "start", "--agent", "scripted", "--prompt", "hello", "--command", "true")
	w.fails(codec.InvalidArgument, "needs --agent", "start", "true", "--permit", "all")
	w.fails(codec.InvalidArgument, "NAME=COMMAND", "up", "--agent", "nameless")
	w.inboxIsEmpty()
}

func TestAgentIsResumed(t *testing.T) {
	w := newWorld(t).withScriptedAgent()
	check(t, os.Mkdir(w.path("project"), 0o700))
	first := w.runAgent("say one", "--agent_id", "coder", "--working_dir", "project")
	second := w.resumeAgent("coder", "edit there\nrecall", "--permit", "edits")
	equal(t, []any{second.Result, second.AgentSession, w.hasFile("project/there")}, []any{"say one\n", first.AgentSession, true})
	lacks(t, w.ok("read", "history://"+second.JobID), "replay")

	running := w.startAgent("wait "+w.gate().path, "--resume", second.JobID)
	w.fails(codec.InvalidArgument, running+" still has that conversation", "start", "--resume", first.JobID, "--prompt", "say three")
	w.fails(codec.InvalidArgument, "ran no agent", "start", "--resume", w.finished("true"), "--prompt", "say three")
	w.as("bob").fails(codec.NotFound, "no job", "start", "--resume", first.JobID, "--prompt", "say three")
}

func TestAgentOnAFleet(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "build").with("MODEL_KEY=alice's")
	bob := f.member("bob")
	runner := f.member("runner", "--serve", "build").with("MODEL_KEY=runner's")
	runner.withScriptedAgent("--pool", "build", "--pass_env", "MODEL_KEY", "--allow", "bob")

	id := alice.startAgent("run true\nrun false", "--pool", "build", "--permit", "ask")
	question := alice.question()
	bob.fails(codec.PermissionDenied, "only from its owner", "hub", "send", id, "allow", "--reply_to", question.ID)
	runner.fails(codec.PermissionDenied, "only from its owner", "hub", "send", id, "allow")
	runner.kill("sidecar")
	alice.ok("hub", "send", id, "spell MODEL_KEY")
	alice.ok("hub", "send", id, "allow", "--reply_to", question.ID)
	alice.ok("hub", "send", id, "deny", "--reply_to", alice.question().ID)
	r := alice.receives(id).Results[0]
	equal(t, []any{r.Result, r.Type, r.StopReason, len(r.Refused)}, []any{"runner's", "task", "end_turn", 1})
	equal(t, reply[codec.Result](alice, "result", id).AgentReport, r.AgentReport)

	// The runner does not allow alice, who may still resume what she ran through its pool.
	alice.fails(codec.PermissionDenied, "--allow", "start", "--agent", "scripted", "--prompt", "say hello", "--on", "runner")
	resumed := alice.resumeAgent(alice.resumeAgent(id, "say again").JobID, "recall")
	contains(t, resumed.Result, "run true", "say again")
	raw, err := f.dial("bob").Request(subjects.Request("runner", "bob", "start"), []byte(`{"agent":"scripted","prompt":"say hello","background":true}`), stepTimeout)
	check(t, err)
	equal(t, bob.receives(decode[codec.StartReply](t, string(raw.Data)).JobID).Results[0].Result, "hello")

	runner.ok("down")
	alice.fails(codec.Unavailable, "runner", "start", "--resume", id, "--prompt", "say hello")
}
