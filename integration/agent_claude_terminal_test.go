//go:build harnesses && !race

package integration

import (
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
)

// TestAgentClaudeTerminal is Claude Code as a person has it, where a resumed conversation wakes too.
func TestAgentClaudeTerminal(t *testing.T) {
	s, program := claudeStage(t, forProject)
	s.write("user/.claude.json", object{
		"hasCompletedOnboarding": true, "customApiKeyResponses": object{"approved": []string{"made-up"}},
		"projects": object{s.dir: object{"hasTrustDialogAccepted": true}},
	})
	// In the user's settings, since on a busy machine Claude Code has asked despite an approval in the project's.
	s.write("user/.claude/settings.json", object{"enabledMcpjsonServers": []string{"jobcar"}, "permissions": object{"allow": []string{"mcp__jobcar"}}})
	open := func(args ...string) (quit func()) {
		cmd := s.with("TERM=xterm-256color").command(t.Context(), program, append(args, "--permission-mode", "default")...)
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 120})
		check(t, err)
		screen, err := os.Create(s.path("screen"))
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
	// Claude Code moves the cursor in place of writing spaces, so neither counts.
	spacing := regexp.MustCompile(`\x1b\[[0-9;?]*[a-zA-Z]|\s`)
	awaitShown := func(text string) {
		eventually(t, "the terminal shows "+text, func() bool {
			return strings.Contains(spacing.ReplaceAllString(readFile(t, s.path("screen")), ""), spacing.ReplaceAllString(text, ""))
		})
	}
	m := s.model
	first := s.gatedJob()
	second := s.gatedJob()
	quit := open("start two jobs")
	q := m.next()
	for !strings.Contains(q.body, "mcp__jobcar__job_start") { // it does not wait for its servers
		q.call(toolCall{"Read", object{"file_path": s.path(".mcp.json")}})
		q = m.next()
	}
	q.call(first.start, second.start)
	m.next("running").endTurn()
	awaitShown("running: a test job")
	first.open()
	m.next("A background job has news").has(1, first.output).has(0, "blocking error").endTurn()
	awaitShown("news from a background job")
	first.awaitConsumed()
	quit()
	second.finish()
	open("--continue")
	m.next().has(1, first.output, second.output).endTurn()
	second.awaitConsumed()
}
