package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/codex"
	"github.com/jobcar/jobcar/internal/job"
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
	var verdict codex.Verdict
	if call.Input != nil {
		verdict, err = turn.JudgeInput(call.TargetSandbox)
	} else {
		verdict, err = turn.Judge(ctx, codexCommand(call.Start, call.Remote))
	}
	grant := Grant{Sandbox: verdict.Sandbox, Env: verdict.Env}
	if verdict.Ask != "" {
		grant.Ask = fmt.Sprintf("%s\nYou are asked because %s.", describeForApproval(call), verdict.Ask)
	}
	return grant, err
}

// typesText reports whether input could be a command. A signal or Ctrl-C does no more than job_stop.
func typesText(input *codec.InputParams) bool {
	return input.Text != "" || slices.ContainsFunc(input.Keys, func(key string) bool { return !strings.EqualFold(key, "Ctrl-C") })
}

func codexCommand(p *codec.StartParams, remote bool) codex.Command {
	return codex.Command{Script: job.Script(p.Command, p.Args), Altered: len(p.Env) > 0 || p.StdinFile != "", Remote: remote}
}

// describeForApproval shows all that decides what a call does. Each text is quoted,
// so that none can pass for a part of the question.
func describeForApproval(call ToolCall) string {
	if call.Input != nil {
		return fmt.Sprintf("Type %q and the keys %q into %s, which runs %q?", call.Input.Text, call.Input.Keys, call.Target.ID, call.Target.Command)
	}
	p := call.Start
	var text strings.Builder
	fmt.Fprintf(&text, "Run %q as a job?", job.Script(p.Command, p.Args))
	for _, detail := range [][2]string{{"directory", p.WorkingDir}, {"on", p.On}, {"pool", p.Pool}, {"stdin", p.StdinFile}} {
		if detail[1] != "" {
			fmt.Fprintf(&text, "\n%s: %q", detail[0], detail[1])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		fmt.Fprintf(&text, "\nenv: %q", name+"="+p.Env[name])
	}
	return text.String()
}

// codexAllows reports whether the user's own rules for Codex allow the command that a
// tool call would start. Codex then need not ask about the call.
func codexAllows(ctx context.Context, e Event) (bool, error) {
	var start codec.StartParams
	process, found := codex.FindProcess("")
	isStart := e.Tool == ToolPrefix+"job_start" || e.Tool == ToolPrefix+"daemon_start"
	isReadable := json.Unmarshal(e.ToolInput, &start) == nil
	if !found || !isStart || !isReadable {
		return false, nil
	}
	return process.Allows(ctx, e.Dir, codexCommand(&start, start.On != "" || start.Pool != ""))
}
