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
	"github.com/jobcar/jobcar/internal/toolcall"
)

// Call is a tool call of jobcar's in Claude Code.
type Call struct {
	toolcall.Call
	// ToolUseID is the id that Claude Code gave it.
	ToolUseID string
	// Home is jobcar's state directory, and Dir the conversation's directory.
	Home string
	Dir  string
}

// question is what the server asks the mod.
type question struct {
	bashCall
	// More are the commands of a group that follow the first.
	More   []bashCall `json:"more,omitempty"`
	Remote bool       `json:"remote"`
	// Reads and Writes are judged as files of the Read and Edit tools.
	Reads  []string        `json:"reads,omitempty"`
	Writes []string        `json:"writes,omitempty"`
	Agents toolcall.Powers `json:"agents"`
	// Probe is a program that the mod runs in Claude Code's sandbox, to see what that allows.
	Probe []string `json:"probe"`
	// Unchecked is a reason to refuse the call if Bash has any rule.
	Unchecked string `json:"unchecked"`
}

// answer is the mod's reply.
type answer struct {
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason"`
	// JudgedAll is not set by a mod that knows only of a question's first command.
	JudgedAll bool `json:"judged_all"`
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

// Authorize returns an error unless Claude Code's own tools would do the same as the call.
// It also returns how to confine its commands, or nil if Bash has no sandbox.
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
	q := call.question(self)
	reply, err := ask(ctx, mod, q)
	if err != nil {
		return nil, codec.PermissionDenied.Errorf("jobcar's mod in Claude Code did not say whether this may run: %v", err)
	}
	if !reply.Allowed {
		return nil, codec.PermissionDenied.Errorf("Claude Code does not allow this to its own tools, and so not to jobcar's: %s", reply.Reason)
	}
	if !reply.JudgedAll && (len(q.More)+len(q.Reads)+len(q.Writes) > 0 || q.Agents.Read) {
		return nil, codec.PermissionDenied.Errorf("jobcar's mod in Claude Code is too old to check such a call; the user should run `jobcar install claude`, and restart Claude Code")
	}
	if reply.Probed == nil && !reply.Settings.hasSandbox() {
		return nil, nil
	}
	if !call.Starts() {
		for _, target := range call.Targets {
			if !target.Sandboxed {
				return nil, codec.PermissionDenied.Errorf("Claude Code's sandbox is on, and %s runs outside it, so it takes no input from here", target.ID)
			}
		}
		return nil, nil // the Edit tool is not in the sandbox either
	}
	confinement, err := reply.confinement(call.Home, call.Reads, []string{self, "hook", Command, "confine"})
	if err != nil {
		return nil, codec.PermissionDenied.Errorf("Claude Code's sandbox is on, and jobcar cannot confine a job as much: %v. The Bash tool still works", err)
	}
	return confinement, nil
}

// withoutMod allows a call only if Claude Code's settings put no limit on Bash.
func withoutMod(call Call) error {
	var fileTools []string
	if len(call.Reads)+len(call.Writes) > 0 || call.Agents.Read {
		fileTools = []string{"Read", "Edit", "Write"}
	}
	limit := findLimit(call.Dir, fileTools...)
	if limit == "" && !call.Starts() && (len(call.Writes) > 0 || call.Agents.Run) { // approving this tool is not approving any command
		limit = "a permission mode"
	}
	if limit == "" {
		return nil
	}
	return codec.PermissionDenied.Errorf("Claude Code has %s, which jobcar cannot follow because its mod is not loaded. "+
		"The user should run `jobcar install claude`, trust this project or add --user, and restart Claude Code; "+
		"`jobcar doctor` checks it. The Bash tool still works", limit)
}

func (c Call) question(self string) question {
	q := question{Remote: c.Remote(), Reads: c.Reads, Writes: c.Writes, Agents: c.Agents, Probe: []string{self, "hook", Command, "probe"}}
	if c.Input != nil {
		q.bashCall = inputAsBash(c.Input, &c.Targets[0].Job)
	}
	for i, command := range c.Commands {
		if i == 0 {
			q.bashCall = startAsBash(command)
		} else {
			q.More = append(q.More, startAsBash(command))
		}
		if name := uncheckedVariable(command.Env); name != "" {
			q.Unchecked = fmt.Sprintf("env or secret sets %.64q, with which a shell can run commands that no rule sees. Set it in the command instead", name)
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
