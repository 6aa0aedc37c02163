package main

import (
	"context"
	"errors"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/creack/pty"

	"github.com/jobcar/jobcar/internal/agenttest"
	"github.com/jobcar/jobcar/internal/marshal"
)

// taskTimeout is how long the model may go without the facts of its task.
const taskTimeout = time.Minute

// playInClaude runs one task in a new Claude Code, in a terminal, as a person has it.
func playInClaude(ctx context.Context, claude, jobcar string, t task, s style) (_ outcome, err error) {
	// The built-in's replies hold paths below this one, so a long name would count against it.
	dir, err := os.MkdirTemp("", "")
	if err != nil {
		return outcome{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	p := &player{project: filepath.Join(dir, "app"), facts: t.facts, steps: t.steps[s], needs: "Monitor", done: make(chan error, 1)}
	if err := writeProject(dir, p.project, t.program); err != nil {
		return outcome{}, err
	}
	model := httptest.NewServer(agenttest.Model(p.answer))
	defer model.Close()
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(name, args...)
		cmd.Dir = p.project
		cmd.Env = append([]string{
			"HOME=" + dir, "TMPDIR=" + dir, "JOBCAR_HOME=" + filepath.Join(dir, "jobcar"), "TERM=xterm-256color",
			"PATH=" + filepath.Dir(jobcar) + ":" + os.Getenv("PATH"), "ANTHROPIC_BASE_URL=" + model.URL,
			// With tool search, Monitor and jobcar's tools would each need a search first.
			"ENABLE_TOOL_SEARCH=false",
			"HTTPS_PROXY=" + model.URL, "HTTP_PROXY=" + model.URL, "NO_PROXY=127.0.0.1", // nothing leaves the machine
		}, agenttest.ClaudeEnv...)
		return cmd
	}
	if s == withJobcar {
		p.needs = jobcarTools
		if err := complete(command(jobcar, "install", "claude", "--local")); err != nil {
			return outcome{}, err
		}
		defer func() { err = errors.Join(err, complete(command(jobcar, "down"))) }()
	}

	agent := command(claude, "do the task", "--permission-mode", "default", "--allowedTools", "Bash,Monitor,mcp__jobcar")
	terminal, err := pty.StartWithSize(agent, &pty.Winsize{Rows: 40, Cols: 120})
	if err != nil {
		return outcome{}, err
	}
	go func() { _, _ = io.Copy(io.Discard, terminal) }() // it ends when the terminal is closed
	select {
	case err = <-p.done:
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(taskTimeout):
		err = errors.New("the model never got the facts; -transcripts shows what it read")
	}
	_ = agent.Process.Signal(syscall.SIGTERM) // it ends its own background commands
	_ = agent.Wait()
	return p.result(), errors.Join(err, terminal.Close())
}

// writeProject makes a project that has the script ./run, and a user who trusts it.
func writeProject(userHome, project, script string) error {
	state := arguments{
		"hasCompletedOnboarding": true,
		"customApiKeyResponses":  arguments{"approved": []string{agenttest.ClaudeKey}},
		"projects":               arguments{project: arguments{"hasTrustDialogAccepted": true}},
	}
	return errors.Join(
		os.Mkdir(project, 0o700),
		os.WriteFile(filepath.Join(project, "run"), []byte("#!/bin/sh\n"+script+"\n"), 0o700),
		os.WriteFile(filepath.Join(userHome, ".claude.json"), marshal.JSON.Encode(state), 0o600))
}
