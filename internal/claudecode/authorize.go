package claudecode

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/srt"
)

// Call is a tool call that either starts a command or types into a job.
type Call struct {
	// ToolUseID is the id that Claude Code gave it.
	ToolUseID string
	Start     *codec.StartParams
	Input     *codec.InputParams
	Target    *codec.Job
	// Remote says that the command runs under another sidecar.
	Remote bool
	// Home is jobcar's state directory, and Dir the conversation's directory.
	Home string
	Dir  string
}

// question is what the server asks the mod.
type question struct {
	bashCall
	Remote bool `json:"remote"`
	// Probe is a program that the mod runs in Claude Code's sandbox, to see what that allows.
	Probe []string `json:"probe"`
	// Unchecked is a reason to refuse the call if Bash has any rule.
	Unchecked string `json:"unchecked"`
}

// answer is the mod's reply.
type answer struct {
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason"`
	// Probed is the output of the probe. It is nil if Claude Code has no sandbox to run it in.
	Probed     *string `json:"probed"`
	ProbeError string  `json:"probe_error"`
	// Settings are merged from all sources. User and Policy are two of those.
	Settings Settings `json:"settings"`
	User     Settings `json:"user"`
	Policy   Settings `json:"policy"`
}

// Command is the hidden subcommand of `jobcar hook` that serves the mod and the sandbox.
const Command = "claude-mod"

// Authorize returns an error unless the Bash tool would do the same as the call.
// It also returns how to confine the command, or nil if Bash has no sandbox.
func Authorize(ctx context.Context, call Call) (*srt.Confinement, error) {
	mod := dialMod(call.ToolUseID)
	if mod == nil {
		return nil, withoutMod(call)
	}
	defer func() { _ = mod.Close() }()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	self = strings.TrimSuffix(self, " (deleted)") // as Linux names a program that was since upgraded
	reply, err := ask(ctx, mod, call.question(self))
	if err != nil {
		return nil, codec.PermissionDenied.Errorf("jobcar's mod in Claude Code did not say whether this may run: %v", err)
	}
	if !reply.Allowed {
		return nil, codec.PermissionDenied.Errorf("Claude Code does not allow this to its Bash tool, and so not to a job: %s", reply.Reason)
	}
	if reply.Probed == nil && !reply.Settings.hasSandbox() {
		return nil, nil
	}
	if call.Input != nil {
		if !call.Target.Sandboxed {
			return nil, codec.PermissionDenied.Errorf("Claude Code's sandbox is on, and %s runs outside it, so it takes no input from here", call.Target.ID)
		}
		return nil, nil
	}
	confinement, err := reply.confinement(call.Home, []string{self, "hook", Command, "confine"})
	if err != nil {
		return nil, codec.PermissionDenied.Errorf("Claude Code's sandbox is on, and jobcar cannot confine a job as much: %v. The Bash tool still works", err)
	}
	return confinement, nil
}

// withoutMod allows a call only if Claude Code's settings put no limit on Bash.
func withoutMod(call Call) error {
	limit := findLimit(call.Dir)
	if limit == "" {
		return nil
	}
	return codec.PermissionDenied.Errorf("Claude Code has %s, which jobcar cannot follow because its mod is not loaded. "+
		"The user should run `jobcar install claude`, trust this project or add --user, and restart Claude Code; "+
		"`jobcar doctor` checks it. The Bash tool still works", limit)
}

func (c Call) question(self string) question {
	q := question{Remote: c.Remote, Probe: []string{self, "hook", Command, "probe"}}
	if c.Input != nil {
		q.bashCall = inputAsBash(c.Input, c.Target)
	} else {
		q.bashCall = startAsBash(c.Start)
		if name := uncheckedVariable(c.Start.Env); name != "" {
			q.Unchecked = fmt.Sprintf("env sets %.64q, with which a shell can run commands that no rule sees. Set it in the command instead", name)
		}
	}
	return q
}

func ask(ctx context.Context, mod *net.UnixConn, q question) (reply answer, err error) {
	defer context.AfterFunc(ctx, func() { _ = mod.Close() })()
	if err := json.NewEncoder(mod).Encode(q); err != nil {
		return reply, err
	}
	err = json.NewDecoder(mod).Decode(&reply)
	return reply, err
}
