//go:build harnesses && !race

package integration

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
)

// claudeTerminal is Claude Code as a person has it.
type claudeTerminal struct {
	*stage
	program string
}

// newClaudeTerminal puts the adapter and its approval in the user's scope, which needs no trust.
// On a busy machine, Claude Code has asked despite an approval in the project's settings.
func newClaudeTerminal(t *testing.T) claudeTerminal {
	s, program := claudeStage(t, 0)
	s.write("user/.claude.json", object{
		"hasCompletedOnboarding": true, "customApiKeyResponses": object{"approved": []string{"made-up"}},
		"projects": object{s.dir: object{"hasTrustDialogAccepted": true}},
	})
	s.write("user/.claude/settings.json", object{"permissions": object{"allow": []string{"mcp__jobcar"}}})
	s.ok("install", "claude", "--user")
	return claudeTerminal{s, program}
}

func (c claudeTerminal) open(args ...string) (quit func()) {
	t := c.t
	cmd := c.with("TERM=xterm-256color").command(t.Context(), c.program, append(args, "--permission-mode", "default")...)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 120})
	check(t, err)
	screen, err := os.Create(c.path("screen"))
	check(t, err)
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = io.Copy(screen, terminal) })
	quit = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		_ = terminal.Close()
		reading.Wait()
		_ = screen.Close()
		if t.Failed() {
			t.Logf("%q", readFile(t, screen.Name()))
		}
	})
	t.Cleanup(quit)
	return quit
}

func (c claudeTerminal) awaitShown(text string) {
	c.t.Helper()
	// Claude Code moves the cursor in place of writing spaces, so neither counts.
	spacing := regexp.MustCompile(`\x1b\[[0-9;?]*[a-zA-Z]|\s`)
	eventually(c.t, "the terminal shows "+text, func() bool {
		return strings.Contains(spacing.ReplaceAllString(readFile(c.t, c.path("screen")), ""), spacing.ReplaceAllString(text, ""))
	})
}

// startJobs has the model make these calls and end its turn. It returns once the status line shows a job.
func (c claudeTerminal) startJobs(starts ...toolCall) {
	c.t.Helper()
	c.write("notes", "something to read")
	q := c.model.next()
	for !strings.Contains(q.body, "mcp__jobcar__job_start") { // it does not wait for its servers
		q.call(toolCall{"Read", object{"file_path": c.path("notes")}})
		q = c.model.next()
	}
	q.call(starts...)
	c.model.next("running").endTurn()
	c.awaitShown("running: a test job")
}

// In a terminal, a resumed conversation wakes too.
func TestAgentClaudeTerminal(t *testing.T) {
	c := newClaudeTerminal(t)
	first := c.gatedJob()
	second := c.gatedJob()
	quit := c.open("start two jobs")
	c.startJobs(first.start, second.start)
	first.open()
	c.model.next("A background job has news").has(1, first.output).has(0, "blocking error").endTurn()
	c.awaitShown("news from a background job")
	first.awaitConsumed()
	quit()
	second.finish()
	c.open("--continue")
	c.model.next().has(1, first.output, second.output).endTurn()
	second.awaitConsumed()
}

func TestAgentClaudeStatusLineIgnoresALateAnswer(t *testing.T) {
	c := newClaudeTerminal(t)
	// The adapter prefers a jobcar at this path. This one holds back its first status, and counts the others.
	const wrapper = "user/.local/share/jobcar/bin/jobcar"
	late := c.gate()
	c.write("updates", "")
	c.write(wrapper, fmt.Sprintf(`#!/bin/sh
[ "$2" = claude-status ] || exec '%[1]s' "$@"
'%[1]s' "$@"
if mkdir '%[2]s/first'; then %[3]s; else echo >>'%[2]s/updates'; fi
`, binary(), c.dir, late.wait()))
	check(t, os.Chmod(c.path(wrapper), 0o700))

	c.open("start a job")
	answerThatNothingRuns := late.reached()
	c.startJobs(c.gatedJob().start)
	updates := func() int { return len(readFile(t, c.path("updates"))) }
	// The call and the end of the turn bring one update each, so the third is the timer's.
	eventually(t, "the timer updates the status line", func() bool { return updates() >= 3 })
	answerThatNothingRuns()
	before := updates()
	eventually(t, "the timer updates it again", func() bool { return updates() > before })
}
