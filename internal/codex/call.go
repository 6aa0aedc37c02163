package codex

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/internal/toolcall"
)

// CommandOf returns one of a call's commands as Codex's rules see it.
func CommandOf(c toolcall.Command) Command {
	return Command{Script: c.Script, Altered: len(c.Env) > 0 || c.Stdin != "", Remote: c.Remote}
}

// JudgeCall fails if Codex would refuse any part of a call. All its commands share one
// verdict, so if one must run in the sandbox, all do.
func (t *Turn) JudgeCall(ctx context.Context, call toolcall.Call) (Verdict, error) {
	whole := Verdict{Env: t.env}
	var reasons []string
	for _, command := range call.Commands {
		v, err := t.Judge(ctx, CommandOf(command))
		if err != nil {
			return Verdict{}, err
		}
		reasons = append(reasons, v.Ask)
		if v.Sandbox != nil && call.Starts() {
			whole.Sandbox = v.Sandbox
		}
	}
	if call.Input != nil || call.Instructs {
		for _, target := range call.Targets {
			v, err := t.JudgeInput(target.Sandbox)
			if err != nil {
				return Verdict{}, err
			}
			reasons = append(reasons, v.Ask)
		}
	}
	ofFiles, err := t.judgeFiles(ctx, call.Reads, call.Writes)
	if err != nil {
		return Verdict{}, err
	}
	ofAgents, err := t.judgeAgents(call.Agents)
	if err != nil {
		return Verdict{}, err
	}
	reasons = append(reasons, ofFiles, ofAgents)
	slices.Sort(reasons)
	whole.Ask = strings.Join(slices.DeleteFunc(slices.Compact(reasons), func(reason string) bool { return reason == "" }), ", and ")
	return whole, nil
}

// judgeAgents returns why the user must approve what a coding agent may do, or "". The
// sandbox holds inside the agent too, but rules and hooks do not.
func (t *Turn) judgeAgents(powers toolcall.Powers) (string, error) {
	if !powers.Run {
		return "", nil
	}
	restricted, err := t.restrictsCommands()
	if err != nil {
		return "", cannotFollow(err)
	}
	if !restricted {
		return "", nil
	}
	return t.askIfPossible("the agent could run commands that Codex's rules, hooks or approval policy would stop")
}

// restrictsCommands reports whether anything but the sandbox can keep a command from running.
func (t *Turn) restrictsCommands() (bool, error) {
	if t.approval.asksForAll() || t.settings.Requirements != nil || t.hasHookFor(shellTool) {
		return true, nil
	}
	files, err := t.settings.ruleFiles(t.process.hasFlag("--ignore-rules"))
	for _, file := range files {
		// Rules are programs, which Codex cannot list. A file that names neither decision can only allow.
		text, err := os.ReadFile(file)
		if err != nil || strings.Contains(string(text), prompt) || strings.Contains(string(text), forbidden) {
			return true, err
		}
	}
	return false, err
}

// hasHookFor reports whether a hook can stop a tool that has one of these names.
func (t *Turn) hasHookFor(tools ...string) bool {
	for _, directory := range t.settings.Directories {
		for _, h := range directory.Hooks {
			if slices.ContainsFunc(tools, func(tool string) bool { return h.guards(preToolUse, tool) }) {
				return true
			}
		}
	}
	return false
}

// askIfPossible returns a reason to ask the user, or an error if Codex may not ask.
func (t *Turn) askIfPossible(reason string) (string, error) {
	if !t.canAsk(t.approval.forOthers) {
		return "", t.cannotAsk(reason)
	}
	return reason, nil
}
