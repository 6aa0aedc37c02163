package codex

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/internal/marshal"
)

// shellEnvironment returns the variables of Codex's shell. An MCP server gets only a few of them.
func (t *Turn) shellEnvironment(ctx context.Context) ([]string, error) {
	p := t.process
	// With no sandbox, `codex sandbox` only applies shell_environment_policy.
	state := marshal.JSON.Encode(map[string]any{"permissionProfile": map[string]string{"type": "disabled"}, "sandboxCwd": t.sandbox.dirURI()})
	args := p.overrides()
	if p.profile() != "" {
		args = append(args, "--profile", p.profile())
	}
	env, err := printedEnvironment(p.command(ctx, p.Program, append(args, "sandbox", "--sandbox-state-json", string(state), "--", envProgram, "-0")...))
	if err != nil {
		return nil, fmt.Errorf("codex sandbox: %w", err)
	}
	if snapshot := p.snapshot(t.Thread); snapshot != "" && t.settings.Config.AllowLoginShell {
		if env, err = p.withSnapshot(ctx, env, snapshot); err != nil {
			return nil, fmt.Errorf("%s: %w", snapshot, err)
		}
	}
	return append(env, "CODEX_THREAD_ID="+t.Thread), nil
}

const envProgram = "/usr/bin/env"

func printedEnvironment(cmd *exec.Cmd) ([]string, error) {
	stdout, err := output(cmd)
	env := strings.Split(string(stdout), "\x00")
	return slices.DeleteFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "" || name == "_" || name == "CODEX_THREAD_ID"
	}), err
}

// snapshot returns the script in which Codex saved a thread's login shell, or "".
// It has what the user's profile exports, under the thread's own policy.
func (p Process) snapshot(thread string) string {
	found, _ := fs.Glob(os.DirFS(p.home()), "shell_snapshots/"+thread+"*.sh") // a bad pattern matches nothing
	if len(found) == 0 {
		return ""
	}
	return filepath.Join(p.home(), found[len(found)-1])
}

// withSnapshot returns the snapshot's variables, and those of env that Codex set itself.
func (p Process) withSnapshot(ctx context.Context, env []string, snapshot string) ([]string, error) {
	cmd := p.command(ctx, p.shell(), "-c", `. "$1" >/dev/null 2>&1; exec `+envProgram+" -0", "sh", snapshot)
	cmd.Env = []string{"ZDOTDIR=/nonexistent"} // or zsh reads the user's .zshenv, past the policy
	saved, err := printedEnvironment(cmd)
	if err != nil {
		return nil, err
	}
	saved = slices.DeleteFunc(saved, func(entry string) bool { return entry == cmd.Env[0] })
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if slices.Contains(p.Env, entry) {
			continue // inherited, so the snapshot has it unless the thread's policy drops it
		}
		if inherited := lookup(p.Env, name); name == "PATH" && strings.HasSuffix(value, inherited) {
			// Codex has put the directories of its own tools in front.
			entry = "PATH=" + strings.TrimSuffix(value, inherited) + lookup(saved, name)
		}
		saved = slices.DeleteFunc(saved, func(other string) bool { return strings.HasPrefix(other, name+"=") })
		saved = append(saved, entry)
	}
	return saved, nil
}
