package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/codex"
	"github.com/jobcar/jobcar/internal/toolcall"
)

func authorizeCodex(ctx context.Context, call ToolCall) (Grant, error) {
	if call.Input != nil && !typesText(call.Input) {
		return Grant{}, nil
	}
	turn, err := codex.TurnOf(ctx, call.Meta, call.Home)
	if errors.Is(err, codex.ErrNoCodex) {
		return Grant{}, nil // so there is no rule or sandbox to follow
	}
	if err != nil {
		return Grant{}, err
	}
	verdict, err := turn.JudgeCall(ctx, call.Call)
	grant := Grant{Sandbox: verdict.Sandbox, Env: verdict.Env}
	if verdict.Ask != "" {
		grant.Ask = fmt.Sprintf("%s\nYou are asked because %s.", call.Describe(), verdict.Ask)
	}
	return grant, err
}

// typesText reports whether input could be a command. A signal or Ctrl-C does no more than job_stop.
func typesText(input *codec.InputParams) bool {
	return input.Text != "" || slices.ContainsFunc(input.Keys, func(key string) bool { return !strings.EqualFold(key, "Ctrl-C") })
}

// codexAllows reports whether the user's own rules for Codex allow the command that a
// tool call would start, and it does nothing else. Codex then need not ask about the call.
func codexAllows(ctx context.Context, e Event) (bool, error) {
	var start struct {
		codec.StartParams
		Jobs json.RawMessage `json:"jobs"`
	}
	process, found := codex.FindProcess("")
	isStart := e.Tool == ToolPrefix+"job_start" || e.Tool == ToolPrefix+"daemon_start"
	isReadable := json.Unmarshal(e.ToolInput, &start) == nil
	if !found || !isStart || !isReadable {
		return false, nil
	}
	if start.Command == "" || start.Jobs != nil || len(start.File) > 0 || start.Worktree {
		return false, nil
	}
	var call toolcall.Call
	call.AddStart(&start.StartParams, start.On != "" || start.Pool != "")
	return process.Allows(ctx, e.Dir, codex.CommandOf(call.Commands[0]))
}
