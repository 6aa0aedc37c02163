package integration

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/marshal"
)

// chat calls the hook as Claude Code would, in one conversation.
type chat struct {
	w  *world // as the harness is run
	id string
	// shell starts jobs for the conversation.
	shell *world
}

func (w *world) chat(id string) chat {
	w.t.Helper()
	c := chat{w, id, w.as(harness.Conversation{ID: id}.Session(harness.Claude, w.session))}
	check(w.t, os.WriteFile(c.transcript(), nil, 0o600))
	return c
}

func (c chat) transcript() string { return c.w.path(c.id + ".jsonl") }

func (c chat) begin() chat {
	c.shell.ok("session", "new", "--conversation", c.id)
	return c
}

func (c chat) event(name string, more ...string) string {
	event := object{"session_id": c.id, "hook_event_name": name, "transcript_path": c.transcript(), "prompt_id": codec.RandomToken()}
	for i := 0; i < len(more); i += 2 {
		event[more[i]] = more[i+1]
	}
	return string(marshal.JSON.Encode(event))
}

// run gives a hook its stdin. It must exit 0, whatever it finds.
func (c chat) run(stdin string) (stdout, stderr string) {
	c.w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	var complaints bytes.Buffer
	cmd := c.w.command(ctx, binary(), "hook", "claude")
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	check(c.w.t, err)
	return string(out), complaints.String()
}

// hook tries again where a busy machine has made a hook give up.
func (c chat) hook(stdin string) (stdout string) {
	c.w.t.Helper()
	eventually(c.w.t, "a hook reaches jobcar", func() bool {
		out, complaints := c.run(stdin)
		stdout += out
		return complaints == ""
	})
	return stdout
}

func (c chat) on(name string, more ...string) string {
	c.w.t.Helper()
	return c.hook(c.event(name, more...))
}

func (c chat) record(text string) { check(c.w.t, os.WriteFile(c.transcript(), []byte(text), 0o600)) }

func TestHookAcknowledgesWhatTheTranscriptHas(t *testing.T) {
	c := newWorld(t).as("").chat("one").begin()
	id := c.shell.finished("seq 50000")
	given := c.on("PostToolBatch")
	contains(t, given, `"additionalContext":"[jobcar delivery dlv_`, id, "50000")

	t.Log("during the turn it may be on its way, and no tool gives it out again")
	equal(t, c.on("PostToolBatch"), "")
	lacks(t, c.w.mcp("--harness", "claude").call("inbox", object{"_jobcar": object{"session_id": c.id}}), id)

	t.Log("by the next turn the harness has lost it; of two installed hooks, one repeats it")
	prompt := c.event("UserPromptSubmit")
	again := c.hook(prompt)
	contains(t, again, regexp.MustCompile(`dlv_\w+`).FindString(given), "50000")
	equal(t, c.hook(prompt), "")
	lacks(t, strings.Join(c.shell.history(id), " "), "consumed")

	c.record(strings.Repeat("x", 32<<10-60) + again)
	equal(t, c.on("PostToolBatch"), "")
	c.shell.inboxIsEmpty()
}

func TestHookFitsClaudesLimit(t *testing.T) {
	c := newWorld(t).as("").chat("one").begin()
	for range 4 {
		c.shell.finished("seq 2000; for n in 1 2 3; do echo GIF89a >$JOBCAR_ARTIFACTS/$n.gif; done")
	}
	text := decode[struct {
		HookSpecificOutput struct{ AdditionalContext string }
	}](t, c.on("PostToolBatch")).HookSpecificOutput.AdditionalContext
	contains(t, text, "4 background jobs", "Images made: 12", "image://")
	equal(t, len([]rune(text)) <= 10_000, true)
}

func TestHookInANamedSession(t *testing.T) {
	w := newWorld(t)
	first := w.chat("one").begin()
	second := w.chat("two")
	id := w.finished("echo for the first")
	w.start("sleep 1000")
	reminder := first.on("SessionStart", "source", "compact")
	contains(t, reminder, "still running")
	lacks(t, reminder, "delivery")
	equal(t, w.dead(), map[string]codec.Reason{})
	equal(t, second.on("UserPromptSubmit"), "") // even if the first never said that it ended
	equal(t, w.dead(), map[string]codec.Reason{id: codec.StaleEpoch})

	t.Log("nor does the second wait for the first's job")
	equal(t, second.waiter().exitStatus(), 0)
	equal(t, first.on("PostToolBatch", "agent_id", "helper"), "")
	contains(t, first.on("UserPromptSubmit"), "for the first")
}

// Claude Code starts the waiter in the background, so a quick /clear can overtake it.
func TestLateWaiterDoesNotWakeTheNextConversation(t *testing.T) {
	c := newWorld(t).as("").chat("one").begin()
	id := c.shell.finished("echo for the first")
	c.on("SessionEnd", "reason", "clear")
	equal(t, c.waiter().exitStatus(), 0)
	equal(t, c.shell.dead(), map[string]codec.Reason{id: codec.StaleEpoch})

	c.on("SessionStart", "source", "resume")
	equal(t, c.waiter().exitStatus(), 2)
}

func TestHookTellsOfADaemon(t *testing.T) {
	c := newWorld(t).as("").chat("one").begin()
	g := c.w.gate()
	id := reply[codec.DaemonReply](c.shell, "daemon", "start", "echo up; "+g.wait(), "serve", "--ready_log", "up").ID
	equal(t, c.waiter().exitStatus(), 0) // it would hold up `claude -p` for good
	c.on("SessionEnd", "reason", "clear")
	g.open()
	eventually(t, "it has exited", func() bool { return c.shell.get(id).Status.Ended() })
	c.on("SessionStart", "source", "resume")
	contains(t, c.on("UserPromptSubmit"), id)
	equal(t, c.shell.dead(), map[string]codec.Reason{})
}

// TestHookInAJob runs a harness as a subagent, which may be told things before it is up.
func TestHookInAJob(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	c := w.chat("one")
	id := w.start(g.wait()+`; until jobcar hook claude <<<"$EVENT" | grep .; do :; done`, "--env", "EVENT="+c.event("UserPromptSubmit"), "--max_duration_ms", "60000")
	w.ok("hub", "send", "--to", id, "--message", "mind the gap")
	g.open()
	contains(t, w.receives(id).Results[0].Result, "mind the gap")
}

func (c chat) waiter() *process {
	return c.w.spawnProgram("sh", "-c", "exec jobcar hook claude --wake 2>&1 <<EOF\n"+c.event("Stop")+"\nEOF")
}

func TestHookKeepsOneWaiter(t *testing.T) {
	c := newWorld(t).as("").chat("one").begin()
	g := c.w.gate()
	id := c.shell.start(g.wait() + "; echo secret")
	waiters := []*process{c.waiter(), c.waiter()}
	select {
	case <-waiters[0].done:
	case <-time.After(stepTimeout):
		t.Fatal("both go on waiting")
	case <-waiters[1].done:
		waiters[0], waiters[1] = waiters[1], waiters[0]
	}
	equal(t, waiters[0].exitStatus(), 0)
	c.shell.kill("sidecar")
	g.open()
	equal(t, waiters[1].exitStatus(), 2)
	lacks(t, waiters[1].line(), "secret")
	c.shell.receives(id)
}

func TestHookInACopiedHomeLeavesTheWaiter(t *testing.T) {
	c := newWorld(t).as("").chat("one").begin()
	g := c.w.gate()
	c.shell.start(g.wait())
	waiter := c.waiter()
	var notes []string
	eventually(t, "the waiter has left its note", func() bool {
		notes, _ = filepath.Glob(c.w.home + "/*/*/hooks/*.waiter")
		return len(notes) == 1 && readFile(t, notes[0]) != ""
	})
	copied := anotherWorld(t).as("").chat("one").begin()
	note := copied.w.home + strings.TrimPrefix(notes[0], c.w.home)
	check(t, os.CopyFS(filepath.Dir(note), os.DirFS(filepath.Dir(notes[0]))))
	copied.on("PostToolBatch")
	g.open()
	equal(t, waiter.exitStatus(), 2)
}

func TestHookIsHarmless(t *testing.T) {
	w := newWorld(t).as("")
	c := w.chat("one")
	for _, event := range []string{"SessionStart", "UserPromptSubmit", "PostToolBatch", "SubagentStop", "SessionEnd", "SomethingNew"} {
		equal(t, c.hook("\ufeff"+c.event(event)+"\r\n"), "")
	}
	equal(t, c.waiter().exitStatus(), 0)
	stamped := c.hook(`{"session_id":"one","cwd":"/usr","hook_event_name":"PreToolUse","tool_name":"mcp__jobcar__job_start","tool_input":{"n":12345678901234567890}}`)
	equal(t, stamped, `{"hookSpecificOutput":{"hookEventName":"PreToolUse","updatedInput":{"_jobcar":{"session_id":"one","cwd":"/usr"},"n":12345678901234567890}}}`+"\n")
	if _, err := os.Stat(w.home); err == nil {
		t.Fatal("a conversation without jobs has made the home")
	}

	complains := func(c chat, stdin, mention string) {
		t.Helper()
		stdout, stderr := c.run(stdin)
		equal(t, stdout, "")
		contains(t, stderr, mention)
	}
	complains(c, "", "as JSON")
	complains(c, "{}", "session_id")
	complains(w.with("JOBCAR_MAX_JOBS=many").chat("one"), c.event("PostToolBatch"), "max_jobs")

	id := c.begin().shell.finished("true")
	sidecar := c.shell.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	defer sidecar.Signal(syscall.SIGCONT)
	complains(c, c.event("PostToolBatch"), "did not answer")
	sidecar.Signal(syscall.SIGCONT)
	contains(t, c.on("PostToolBatch"), id)
}

// TestHookThatCannotWriteGivesNothing has no transcript, so a later hook takes
// whatever was handed over as recorded.
func TestHookThatCannotWriteGivesNothing(t *testing.T) {
	for name, redirection := range map[string]string{
		"unwritable": `1<"$1"`,
		"closed":     ">&-",
		"no reader":  `3<>"$2" >"$2" 3<&-`,
	} {
		t.Run(name, func(t *testing.T) {
			c := newWorld(t).as("").chat("one").begin()
			check(t, os.Remove(c.transcript()))
			id := c.shell.finished("echo whole")
			cmd := c.w.command(t.Context(), "sh", "-c", `exec "$0" hook claude `+redirection, binary(), os.DevNull, c.w.gate().path)
			cmd.Stdin = strings.NewReader(c.event("PostToolBatch"))
			complaint, err := cmd.CombinedOutput()
			contains(t, c.on("PostToolBatch"), id, "whole")
			check(t, err)
			contains(t, string(complaint), "stdout")
		})
	}
}
