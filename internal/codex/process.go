package codex

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jobcar/jobcar/internal/proc"
)

// Process is the running Codex that started this MCP server or hook.
type Process struct{ proc.Invocation }

// FindProcess looks among this process's nearest ancestors, since a shell or a
// version manager's shim may stand in between. Program is the path that Codex
// gave for itself, if it gave one.
func FindProcess(program string) (Process, bool) {
	const maxAncestors = 4
	pid := os.Getppid()
	for range maxAncestors {
		ancestor, err := proc.InvocationOf(pid)
		if err == nil && (ancestor.Program == program || strings.HasPrefix(filepath.Base(ancestor.Program), "codex")) {
			ancestor.Program = cmp.Or(program, ancestor.Program)
			return Process{ancestor}, true
		}
		pid = ancestor.Parent
	}
	return Process{}, false
}

func lookup(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// home returns Codex's state directory.
func (p Process) home() string {
	userHome, _ := os.UserHomeDir() // Codex could not have started without one
	return cmp.Or(lookup(p.Env, "CODEX_HOME"), filepath.Join(cmp.Or(lookup(p.Env, "HOME"), userHome), ".codex"))
}

// shell returns the shell that Codex runs commands in.
func (p Process) shell() string {
	if shell := lookup(p.Env, "SHELL"); filepath.Base(shell) == "bash" || filepath.Base(shell) == "zsh" {
		return shell
	}
	return "/bin/bash"
}

func (p Process) hasFlag(name string) bool { return slices.Contains(p.Args, name) }

// flagValues returns the values that Codex was given for a flag with these names.
func (p Process) flagValues(names ...string) (values []string) {
	for i, arg := range p.Args {
		if arg == "--" {
			break
		}
		for _, name := range names {
			rest, found := strings.CutPrefix(arg, name)
			isShort := len(name) == 2
			switch {
			case !found:
			case rest == "" && i+1 < len(p.Args):
				values = append(values, p.Args[i+1])
			case strings.HasPrefix(rest, "=") || isShort && rest != "":
				values = append(values, strings.TrimPrefix(rest, "="))
			}
		}
	}
	return values
}

// overrides returns the flags with which Codex's command line changes its settings.
func (p Process) overrides() (flags []string) {
	for _, names := range [][]string{{"--config", "-c"}, {"--enable"}, {"--disable"}} {
		for _, value := range p.flagValues(names...) {
			flags = append(flags, names[0]+"="+value)
		}
	}
	return flags
}

// profile returns the name given to --profile, or "".
func (p Process) profile() string { return cmp.Or(p.flagValues("--profile", "-p")...) }

// command prepares a program to run with Codex's own environment.
func (p Process) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = p.Env
	cmd.WaitDelay = time.Second
	return cmd
}

// output runs a command. Its error has the start of the command's stderr.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %.500s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, nil
}
