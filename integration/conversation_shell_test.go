package integration

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func sessionOf(w *world, flags ...string) string {
	w.t.Helper()
	return reply[codec.Session](w, append([]string{"session", "show"}, flags...)...).Session
}

func TestShellActsAsItsConversation(t *testing.T) {
	w := newWorld(t).as("")
	first := w.with("CLAUDE_CODE_SESSION_ID=one")
	second := w.with("CLAUDE_CODE_SESSION_ID=two")
	id := first.finished("echo for the first")
	second.inboxIsEmpty()
	w.inboxIsEmpty()

	// The hook knows the conversation from its event, whatever its variables say.
	hook := second.command(t.Context(), "/bin/sh", "-c", `echo '{"session_id":"one","hook_event_name":"PostToolBatch"}' | jobcar hook claude`)
	out, err := hook.Output()
	check(t, err)
	contains(t, string(out), id, "for the first")
	equal(t, first.dead(), map[string]codec.Reason{})
}

func TestWhichSessionACommandActsAs(t *testing.T) {
	w := newWorld(t).as("")
	claude := w.with("CLAUDE_CODE_SESSION_ID=one")
	equal(t, sessionOf(w), "default")
	equal(t, sessionOf(claude.as("named"), "--session", "flagged"), "flagged")
	equal(t, sessionOf(claude.as("named")), "named")
	for variable, session := range map[string]string{
		"CLAUDE_CODE_SESSION_ID=a": "claude-a", "CODEX_THREAD_ID=b": "codex-b", "PI_SESSION_ID=c": "pi-c",
		"JOBCAR_CONVERSATION=opencode:d": "opencode-d", "JOBCAR_CONVERSATION=oh-my-pi:e:f": "oh-my-pi-e-f", "CODEX_THREAD_ID=": "default",
	} {
		equal(t, sessionOf(w.with(variable)), session)
	}
	w.with("JOBCAR_CONVERSATION=nonsense").fails(codec.InvalidArgument, "HARNESS:ID", "list")
	claude.with("CODEX_THREAD_ID=two").fails(codec.InvalidArgument, "--session", "list")

	// Each shell stands for a harness, which has the variable of the one that ran it.
	for _, nested := range []struct{ outer, inner, session string }{
		{"CLAUDE_CODE_SESSION_ID=a", "CODEX_THREAD_ID=b", "codex-b"},
		{"CODEX_THREAD_ID=b", "CLAUDE_CODE_SESSION_ID=a", "claude-a"},
	} {
		out, err := w.with(nested.outer).command(t.Context(), "/bin/sh", "-c", nested.inner+` sh -c 'jobcar session show; true'; true`).Output()
		check(t, err)
		equal(t, decode[codec.Session](t, string(out)).Session, nested.session)
	}
}

func TestShellDoesNotRepeatWhatAHookHandedOver(t *testing.T) {
	c := newWorld(t).as("").chat("one")
	shell := c.w.with("CLAUDE_CODE_SESSION_ID=one")
	first := shell.finished("echo first")
	given := c.on("PostToolBatch")
	contains(t, given, first)
	equal(t, jobsOf(shell.inbox("--wait_ms", "600000")), nil)
	lacks(t, strings.Join(shell.history(first), " "), "consumed")

	c.record(given)
	shell.receives(shell.finished("echo second"))
	contains(t, strings.Join(shell.history(first), " "), "consumed")
}
