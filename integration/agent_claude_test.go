//go:build harnesses && !race

package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/agenttest"
)

// claudeDriver drives Claude Code as its SDK does, with a stream of JSON each way.
type claudeDriver struct {
	dialogue
	stage         *stage
	program       []string
	conversations []string
}

func claudeStage(t *testing.T, where scopes) (s *stage, program string) {
	s = newStage(newWorld(t), "claude", where, "mcp__jobcar__", agenttest.ClaudeEnv...)
	s.world = s.with("ANTHROPIC_BASE_URL=" + s.model.url)
	program, err := agenttest.Claude()
	check(t, err)
	return s, program
}

func (s *stage) driveClaude(program string) *claudeDriver {
	d := &claudeDriver{stage: s, program: []string{program, "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json", "--allowedTools", "mcp__jobcar"}}
	d.dialogue = s.dialogue(d.program...)
	return d
}

func (d *claudeDriver) prompt(text string) {
	d.send(object{"type": "user", "message": object{"role": "user", "content": text}})
}

func (d *claudeDriver) awaitIdle() {
	d.t.Helper()
	id := decode[struct {
		ID string `json:"session_id"`
	}](d.t, d.until(`"type":"result"`)).ID
	if !slices.Contains(d.conversations, id) {
		d.conversations = append(d.conversations, id)
	}
}

func (d *claudeDriver) compact() {
	d.prompt("/compact")
	d.until("compact_boundary")
	d.awaitIdle()
}

func (d *claudeDriver) newConversation() {
	d.prompt("/clear")
	d.awaitIdle()
}

func (d *claudeDriver) restart(n int, meanwhile func()) {
	eventually(d.t, "the transcript has the last turn", func() bool {
		text := readFile(d.t, onlyMatch(d.t, d.stage.path("user/.claude/projects/*/"+d.conversations[len(d.conversations)-1]+".jsonl")))
		return strings.LastIndex(text, endOfTurn) > strings.LastIndex(text, `"type":"tool_result"`)
	})
	d.kill()
	meanwhile()
	d.dialogue = d.stage.dialogue(slices.Concat(d.program, []string{"--resume", d.conversations[n]})...)
}

func TestAgentClaude(t *testing.T) {
	s, program := claudeStage(t, forProject)
	s.play(s.driveClaude(program), traits{})
}

func TestAgentClaudeSubagent(t *testing.T) {
	s, program := claudeStage(t, forUser)
	d := s.driveClaude(program)
	m := s.model
	e := s.gatedJob()
	const order = "hand this to a subagent"
	ofRoot := func(body string) bool { return strings.Contains(body, order) }
	ofSubagent := func(body string) bool { return !ofRoot(body) }
	d.prompt(order)
	m.next().call(toolCall{"Agent", object{"description": "help", "prompt": "run an errand", "subagent_type": "general-purpose"}})
	m.nextThat(ofRoot).endTurn()
	m.nextThat(ofSubagent).call(e.start)
	m.nextThat(ofSubagent).endTurn()
	e.open()
	m.next().has(0, order).has(1, e.output).endTurn()
	m.next(order).has(0, e.output)
	e.awaitConsumed()
}

// TestAgentClaudeWithoutJobcar is a teammate who has the project's files, and not the program.
func TestAgentClaudeWithoutJobcar(t *testing.T) {
	s, program := claudeStage(t, forProject)
	s.world = s.with("PATH=/usr/bin:/bin")
	d := s.dialogue(program, "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json", "--include-hook-events")
	d.send(object{"type": "user", "message": object{"role": "user", "content": "hello"}})
	contains(t, d.until(`"subtype":"hook_response"`), `"outcome":"success"`)
	contains(t, d.until(`"subtype":"init"`), `{"name":"jobcar","status":"connected"`)
	s.model.next().has(0, "mcp__jobcar").endTurn()
}

// TestAgentClaudeOneShot also shows that the adapter approves nothing.
func TestAgentClaudeOneShot(t *testing.T) {
	s, program := claudeStage(t, forLocal)
	m := s.model
	e := s.gatedJob()
	refused := s.spawnProgram(program, "-p", "start a job", "--permission-mode", "default")
	m.next().call(e.start)
	m.next("haven't granted it").endTurn()
	equal(t, refused.exitStatus(), 0)
	if _, err := os.Stat(s.home); err == nil {
		t.Fatal("a conversation without jobs has made the home")
	}

	allowed := s.spawnProgram(program, "-p", "start a job", "--allowedTools", "mcp__jobcar")
	m.next().call(e.start)
	m.next("running").endTurn()
	e.open()
	m.next("A background job has news").endTurn()
	m.next().has(1, e.output).endTurn()
	equal(t, allowed.exitStatus(), 0)
	e.awaitConsumed()
}
