package codex

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// Command is something that a job is to run.
type Command struct {
	Script string
	// Altered says that it is given variables or input, which can make a command
	// that a rule allows do anything.
	Altered bool
	// Remote says that it runs under another sidecar.
	Remote bool
}

// Verdict says how a command may be run.
type Verdict struct {
	// Ask, if set, is why the user must approve it first.
	Ask string
	// Sandbox is the program and arguments that confine it, if any must.
	Sandbox []string
	Env     []string
}

// ruling is what Codex's rules make of a script.
type ruling struct {
	matches []match
	// allowed says that rules allow all of it.
	allowed bool
	// danger is why Codex would ask about it without a rule.
	danger string
	// unchecked, if set, says why some rules could not be checked.
	unchecked string
}

// Judge fails if Codex's shell tool would refuse the command.
func (t *Turn) Judge(ctx context.Context, c Command) (Verdict, error) {
	if !t.settings.feature("shell_tool", true) {
		return Verdict{}, codec.PermissionDenied.Errorf("Codex's shell tool is turned off, so no job may be started")
	}
	r, err := t.rule(ctx, c)
	if err != nil {
		return Verdict{}, cannotFollow(err)
	}
	if m, found := withDecision(r.matches, forbidden); found {
		return Verdict{}, codec.PermissionDenied.Errorf("a rule of Codex forbids %s", m)
	}
	hookReason, err := t.runHooks(ctx, preToolUse, c.Script)
	if err != nil {
		return Verdict{}, err
	}
	v := Verdict{Env: t.env}
	if v.Ask, err = t.question(c, r, hookReason); err != nil {
		return Verdict{}, err
	}
	if v.Ask != "" {
		if _, err := t.runHooks(ctx, permissionRequest, c.Script); err != nil {
			return Verdict{}, err
		}
	}
	// Codex runs what its rules allow outside the sandbox. With an automatic reviewer
	// or an administrator it may not, and gives no way to find out, so stay inside then.
	exempt := r.allowed && t.mayLeaveSandbox() && t.approval.byUser && t.settings.Requirements == nil
	if t.sandbox.confines() && !exempt && !c.Remote {
		v.Sandbox, err = t.confinement()
	}
	return v, err
}

func (t *Turn) mayLeaveSandbox() bool {
	return t.sandbox.confines() && !t.sandbox.hidesFiles() && !t.settings.filtersNetwork()
}

// question returns why the user must be asked, or "". It fails if Codex may not ask.
func (t *Turn) question(c Command, r ruling, hookReason string) (string, error) {
	var byRule, leaving string
	if m, found := withDecision(r.matches, prompt); found {
		byRule = fmt.Sprintf("a rule of Codex asks before %s", m)
	}
	if c.Remote && t.sandbox.kind() != "disabled" {
		leaving = "Codex's sandbox cannot follow a command to another runner"
		if !t.mayLeaveSandbox() || t.approval.asksForAll() {
			return "", codec.PermissionDenied.Errorf("%s; leave out on and pool", leaving)
		}
	}
	other := cmp.Or(leaving, r.danger, r.unchecked, hookReason)
	if byRule != "" && !t.canAsk(t.approval.forRules) {
		return "", t.cannotAsk(byRule)
	}
	if other != "" && !t.canAsk(t.approval.forOthers) {
		return "", t.cannotAsk(other)
	}
	if other == "" && !r.allowed && t.approval.asksForAll() {
		other = "Codex asks before every command that no rule allows"
		if t.approval.name == "" {
			other = "Codex has not recorded its approval policy for this turn"
		}
	}
	if byRule != "" && leaving != "" {
		return byRule + ", and " + leaving, nil
	}
	return cmp.Or(byRule, other), nil
}

// canAsk reports whether a question would really reach the user. With no sandbox and
// the policy "never", Codex answers an MCP server's question with yes by itself.
func (t *Turn) canAsk(byPolicy bool) bool {
	return byPolicy && (t.approval.name != "" || t.sandbox.confines() && text(t.sandbox.files(), "type") == "restricted")
}

func (t *Turn) cannotAsk(reason string) error {
	return codec.PermissionDenied.Errorf("%s, and its approval policy (%s) does not let the user be asked", reason, cmp.Or(t.approval.name, "unknown"))
}

// JudgeInput says whether text may be typed into a job. Codex checks no rule for
// that, but asks if the process may do more than a new command could.
func (t *Turn) JudgeInput(jobSandbox []string) (Verdict, error) {
	if !t.settings.feature("shell_tool", true) {
		return Verdict{}, codec.PermissionDenied.Errorf("Codex's shell tool is turned off, so nothing may be typed into a job")
	}
	if !t.sandbox.confines() {
		return Verdict{}, nil
	}
	current, err := t.confinement()
	if err != nil || slices.Equal(current, jobSandbox) {
		return Verdict{}, err
	}
	const reason = "the job is not known to be in Codex's present sandbox"
	if t.sandbox.hidesFiles() {
		return Verdict{}, codec.PermissionDenied.Errorf("%s; start it again", reason)
	}
	if !t.canAsk(t.approval.forOthers) {
		return Verdict{}, t.cannotAsk(reason)
	}
	return Verdict{Ask: reason}, nil
}

// Allows reports whether the user's rules allow all of a command in a directory.
func (p Process) Allows(ctx context.Context, dir string, c Command) (bool, error) {
	settings, err := p.readSettings(ctx, dir)
	if err != nil {
		return false, err
	}
	r, err := (&Turn{process: p, settings: settings}).rule(ctx, c)
	return r.allowed && !c.Remote, err
}

// rule checks every command in a script against the rules. Codex itself looks
// into plain scripts only, and takes any other as one call of the shell.
func (t *Turn) rule(ctx context.Context, c Command) (r ruling, err error) {
	p := t.process
	files, err := t.settings.ruleFiles(p.hasFlag("--ignore-rules"))
	if err != nil {
		return r, err
	}
	required, hasFile, err := readRequiredRules(requirementsFile)
	if err != nil {
		return r, err
	}
	if t.settings.Requirements != nil && !hasFile {
		r.unchecked = "an administrator manages Codex, and jobcar cannot read that administrator's rules"
	}
	s := parseScript(c.Script)
	own := s.commands
	if !s.plain || c.Altered {
		own = append(own, []string{p.shell(), "-lc", c.Script})
	}
	commands := slices.Concat(own, s.wrapped)
	matches, err := p.checkRules(ctx, files, commands)
	if err != nil {
		return r, err
	}
	r.matches = slices.Concat(matches...)
	for _, words := range commands {
		for _, rule := range required {
			if m, found := rule.match(words); found {
				r.matches = append(r.matches, m)
			}
		}
	}
	unruled := func(matched []match) bool { return len(matched) == 0 }
	switch {
	case c.Altered || r.unchecked != "" || slices.ContainsFunc(r.matches, func(m match) bool { return m.Decision != allow }):
	case s.plain:
		r.allowed = !slices.ContainsFunc(matches[:len(own)], unruled)
	default: // the user may have allowed exactly this script
		r.allowed = slices.ContainsFunc(matches[len(own)-1], func(m match) bool { return slices.Contains(m.Prefix, c.Script) })
	}
	for i, words := range commands {
		ruled := r.allowed || s.plain && !c.Altered && i < len(own) && !unruled(matches[i])
		if !ruled && (isForcedRemove(words) || s.tooDeep) {
			r.danger = "Codex does not run `rm -f`, or what may hide it, without approval"
		}
	}
	return r, nil
}
