//go:build harnesses && !race

package integration

import (
	"regexp"
	"testing"

	"github.com/jobcar/jobcar/internal/agenttest"
)

// TestRealAgentHandsATaskToAnother has Claude Code give work to Codex on another machine.
// Each request that Claude Code's model gets is accounted for, so a second wake fails it.
func TestRealAgentHandsATaskToAnother(t *testing.T) {
	f := newFleet(t)
	runner := realCodex.stage(f.member("runner", "--serve", "build"))
	runner.ok("up", "--pool", "build", "--pass_env", "SCRIPTED_KEY", "--pass_env", "HTTPS_PROXY", "--pass_env", "HTTP_PROXY", "--pass_env", "NO_PROXY")

	s := newStage(f.machine("", f.path("fleet/operator.creds")), "claude", forUser, "mcp__jobcar__", agenttest.ClaudeEnv...)
	s.write("project/.claude/settings.json", object{"permissions": object{"defaultMode": "acceptEdits"}}) // job_apply asks when Edit would
	s.commitProject()
	s.world = s.with("ANTHROPIC_BASE_URL=" + s.model.url)
	s.dir = s.path("project")
	program, err := agenttest.Claude()
	check(t, err)
	claude := s.driveClaude(program)

	claude.prompt("have Codex fix it")
	s.model.next().call(toolCall{s.tools + "job_start", object{
		"agent": "codex", "prompt": "write the fix", "permit": "edits", "worktree": true, "pool": "build", "background": true,
	}})
	q := s.model.next(`\"job_id\"`)
	id := regexp.MustCompile(`\\"job_id\\":\\"(\w+)`).FindStringSubmatch(q.body)[1]
	q.endTurn()
	claude.awaitIdle()

	const answer = "The fix is written."
	runner.model.next("write the fix").call(realCodex.write("fix", "fixed"))
	runner.model.next().call(says(answer))

	s.model.next("has completed").has(1, answer).call(toolCall{s.tools + "job_apply", object{"job_id": id}})
	s.model.next().has(1, answer).endTurn()
	claude.awaitIdle()
	equal(t, readFile(t, s.path("fix")), "fixed\n")

	claude.prompt("anything else?")
	s.model.next("anything else?").has(1, answer)
}
