package harness

import (
	"context"

	"github.com/jobcar/jobcar/codec"
)

// ToolCall is a model's call of a tool that runs a command, or types into one.
type ToolCall struct {
	// Start is exactly what job_start or daemon_start will run. For daemon_restart
	// it has the daemon's command with its args appended, its directory, and the
	// new Env. It is nil for job_input.
	Start *codec.StartParams
	// Input is exactly what job_input will send.
	Input *codec.InputParams
	// Target is the job of job_input or daemon_restart.
	Target *codec.Job
	// TargetSandbox is the Grant.Sandbox with which this server started Target, if it did.
	TargetSandbox []string
	// Remote says that the command runs, or will run, under another sidecar.
	Remote bool
	// Meta is the request's _meta.
	Meta map[string]any
	// Home is jobcar's state directory, and From the calling conversation.
	Home string
	From Conversation
}

// Grant says how a command that the harness permits must be run.
type Grant struct {
	// Sandbox is the program and arguments that confine it, if the harness has a sandbox.
	Sandbox []string
	// Env is the environment of the harness's shell, if that is not this process's.
	Env []string
	// Ask, if set, is a question that the user must first answer with yes.
	Ask string
}

// Authorize returns an error unless the harness's own shell tool would run the command.
func (h *Harness) Authorize(ctx context.Context, call ToolCall) (Grant, error) {
	if h.mcp.authorize == nil {
		return Grant{}, nil
	}
	return h.mcp.authorize(ctx, call)
}
