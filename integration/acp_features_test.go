package integration

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

func TestAgentsSecretsAreMasked(t *testing.T) {
	const secret = "s3cret  value-1234"
	w := newWorld(t).withScriptedAgent()
	id := w.startAgent("run echo $KEY\nsay It is \nspell KEY", "--secret", "KEY="+secret, "--permit", "ask")
	question := w.question().Text
	w.ok("hub", "send", id, "deny")
	r := w.receives(id).Results[0]
	for _, text := range []string{question, r.Refused[0].Title, r.Result, w.ok("logs", id), w.ok("read", "history://"+id)} {
		contains(t, text, "***")
		lacks(t, text, "s3cret", "1234")
	}
}

func TestAgentRunsInsideItsWrapper(t *testing.T) {
	w := newWorld(t)
	w.as("runner").withScriptedAgent("--allow", "alice", "--wrap", "env -i HOME="+w.dir+" PLACE=wrapped", "--agent", "opencode="+helper("scripted-acp"))
	g := w.gate()
	id := w.startAgent("wait "+g.path, "--on", "runner", "--agent", "opencode")
	open := g.reached()
	w.ok("hub", "send", id, "spell PLACE\nspell OPENCODE_PERMISSION")
	open()
	contains(t, w.receives(id).Results[0].Result, `wrapped{"**":"deny"}`)
}

func TestAgentsWorktreeStaysForItsLastJob(t *testing.T) {
	f := newFleet(t)
	runner := f.member("runner", "--serve", "build").withScriptedAgent("--pool", "build")
	alice := f.member("alice", "--submit", "build")
	alice.dir = t.TempDir()
	check(t, alice.command(t.Context(), "sh", "-ec", "git init -q; mkdir sub; echo one >sub/a; git add -A; git -c user.name=Tester -c user.email=tester@example.com commit -qm first").Run())
	first := alice.runAgent("edit a\nedit ../above", "--worktree", "--working_dir", "sub", "--pool", "build", "--permit", "edits")
	equal(t, []int{first.Patch.Files, len(first.Refused)}, []int{1, 1})
	second := alice.resumeAgent(first.JobID, "edit b", "--permit", "edits")
	equal(t, reply[codec.ApplyReply](alice, "apply", second.JobID).Files, []string{"sub/b"})

	alice.ok("forget", first.JobID)
	third := alice.resumeAgent(second.JobID, "run cat b $JOBCAR_INPUTS/a >c && test $KEY", "--permit", "all", "--file", "sub/a", "--secret", "KEY=value-1234")
	equal(t, *third.Patch, codec.Patch{Files: 1, Insertions: 2})
	contains(t, alice.ok("logs", third.JobID), "(completed)")
	alice.ok("forget", second.JobID)
	alice.ok("forget", third.JobID)
	left, err := filepath.Glob(runner.home + "/sessions/*/jobs/" + first.JobID + "*")
	check(t, err)
	equal(t, left, nil)

	plain := alice.runAgent("say hello", "--pool", "build")
	alice.fails(codec.InvalidArgument, "had no worktree", "start", "--resume", plain.JobID, "--prompt", "say again", "--worktree")
}

func TestAgentsInAGroup(t *testing.T) {
	w := newWorld(t).withScriptedAgent()
	check(t, os.WriteFile(w.path("jobs"), []byte(`{"prompt":"say one"}`+"\n"+`{"prompt":"stop refusal"}`+"\n"), 0o600))
	w.ok("group", "start", "pair", "--jobs", "jobs", "--agent", "scripted")
	results := w.inbox("--wait_ms", "60000").Results
	equal(t, []string{results[0].StopReason, results[1].Result, results[1].Type}, []string{"refusal", "one", "task"})
}

func TestAgentWaitsForAnotherJobAndIsRunAgain(t *testing.T) {
	w := newWorld(t).withScriptedAgent()
	g := w.gate()
	before := w.start(g.wait())
	id := w.startAgent("say attempt \nspell JOBCAR_ATTEMPT\nstop max_tokens", "--after", before, "--max_attempts", "2", "--retry_on", "failed")
	g.open()
	r := w.collect(2)[id]
	equal(t, []any{r.Result, r.Attempts, r.Cause, r.Type}, []any{"attempt 2", 2, codec.AgentFailed, "task"})

	r = w.resumeAgent(id, "spell JOBCAR_ATTEMPT\nstop max_tokens", "--max_attempts", "2", "--retry_on", "failed")
	equal(t, r.Result, "2")
}

func TestAgentIsResumedAfterItsDriverIsKilled(t *testing.T) {
	w := newWorld(t).withScriptedAgent()
	g := w.gate()
	id := w.startAgent("run true\nwait " + g.path)
	g.reached()
	proc.Identify(*w.get(id).PID).Signal(syscall.SIGKILL)
	r := w.receives(id).Results[0]
	equal(t, []any{r.Cause, len(r.Refused), strings.Contains(r.Result, "tool execute: true")}, []any{codec.Signalled, 1, true})
	equal(t, w.resumeAgent(id, "say again").AgentSession, r.AgentSession)
}
