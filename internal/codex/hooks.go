package codex

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// The events at which a hook can stop a shell command.
const (
	preToolUse        = "PreToolUse"
	permissionRequest = "PermissionRequest"
)

// shellTool is what hooks call Codex's shell tool.
const shellTool = "Bash"

// hook is one of the user's hooks, as app-server lists it.
type hook struct {
	Event      string `json:"eventName"`
	Type       string `json:"handlerType"`
	Command    string `json:"command"`
	Matcher    string `json:"matcher"`
	Async      bool   `json:"async"`
	Enabled    bool   `json:"enabled"`
	TimeoutSec int    `json:"timeoutSec"`
	Source     string `json:"source"`
	SourcePath string `json:"sourcePath"`
	Trust      string `json:"trustStatus"`
}

// guards reports whether the hook can stop a tool at an event.
func (h hook) guards(event, tool string) bool {
	if !h.Enabled || h.Async || !strings.EqualFold(h.Event, event) {
		return false
	}
	matcher, err := regexp.Compile(h.Matcher)
	return err != nil || matcher.MatchString(tool) // `*` is no pattern, and matches all
}

// runHooks shows a command to the hooks that would see it in the shell tool. It
// fails if one refuses. If one asks for approval, changes the command or cannot be run,
// it returns that as a reason to ask the user.
func (t *Turn) runHooks(ctx context.Context, event, command string) (askReason string, err error) {
	for _, directory := range t.settings.Directories {
		for _, h := range directory.Hooks {
			trusted := h.Trust == "trusted" || h.Trust == "managed" || t.process.hasFlag("--dangerously-bypass-hook-trust")
			switch {
			case !h.guards(event, shellTool):
			case !trusted && h.Source != "sessionFlags": // Codex skips it; but a profile's hook has that source, and its trust is unknown
			case !trusted || h.Type != "command" || h.Source == "plugin":
				askReason = fmt.Sprintf("a %s hook in %s guards the shell, and jobcar cannot run it", event, h.SourcePath)
			default:
				reason, err := t.runHook(ctx, h, event, command)
				if err != nil {
					return "", err
				}
				askReason = cmp.Or(askReason, reason)
			}
		}
	}
	return askReason, nil
}

// hookReply has the ways in which a hook's stdout can stop or change a command.
type hookReply struct {
	Decision string `json:"decision"`
	Reason   string `json:"reason"`
	Specific struct {
		Decision     string `json:"permissionDecision"`
		Reason       string `json:"permissionDecisionReason"`
		UpdatedInput struct {
			Command string `json:"command"`
		} `json:"updatedInput"`
		Request struct {
			Behavior string `json:"behavior"`
			Message  string `json:"message"`
		} `json:"decision"`
	} `json:"hookSpecificOutput"`
}

func (t *Turn) runHook(ctx context.Context, h hook, event, command string) (askReason string, err error) {
	hookCtx, cancel := context.WithTimeout(ctx, time.Duration(h.TimeoutSec)*time.Second)
	defer cancel()
	mode := "default"
	if t.approval.name == "never" {
		mode = "bypassPermissions"
	}
	var stdout, stderr bytes.Buffer
	cmd := t.process.command(hookCtx, t.process.shell(), "-c", h.Command)
	cmd.Dir = t.Dir
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.Stdin = bytes.NewReader(marshal.JSON.Encode(map[string]any{
		"hook_event_name": event, "session_id": t.Thread, "turn_id": t.ID, "transcript_path": protocol.OrNil(t.transcript), "cwd": t.Dir, "model": t.Model,
		"permission_mode": mode, "tool_name": shellTool, "tool_input": map[string]string{"command": command}, "tool_use_id": codec.RandomToken(),
	}))
	runErr := cmd.Run()
	var reply hookReply
	_ = json.Unmarshal(stdout.Bytes(), &reply) // most hooks print nothing
	const (
		blocks   = 2 // the exit status with which a hook refuses
		notFound = 127
	)
	status := cmd.ProcessState.ExitCode()
	specific := reply.Specific
	switch {
	case status == blocks || reply.Decision == "block" || specific.Decision == "deny" || specific.Request.Behavior == "deny":
		reason := cmp.Or(specific.Reason, specific.Request.Message, reply.Reason, strings.TrimSpace(stderr.String()))
		return "", codec.PermissionDenied.Errorf("a %s hook of Codex refuses this command: %.1000s", event, reason)
	case status < 0 || status == notFound:
		return fmt.Sprintf("a %s hook in %s guards the shell, and did not answer: %v", event, h.SourcePath, runErr), nil
	case specific.Decision == "ask":
		return fmt.Sprintf("a %s hook asks for approval: %.1000s", event, specific.Reason), nil
	case specific.UpdatedInput.Command != "" && specific.UpdatedInput.Command != command:
		return fmt.Sprintf("a %s hook would change it to `%.1000s`", event, specific.UpdatedInput.Command), nil
	}
	return "", nil
}
