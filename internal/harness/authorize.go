package harness

import (
	"context"
	"encoding/json"
)

// ToolCall is a model's call of a tool that runs a command, or types into one.
type ToolCall struct {
	// Tool is job_start, job_input, daemon_start or daemon_restart.
	Tool string
	// Args are the arguments as the model gave them, without the stamp.
	Args map[string]json.RawMessage
	// Stamp is the argument StampKey, which the adapter adds.
	Stamp json.RawMessage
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
}

// Authorize returns an error unless the harness's own shell would run the command.
func (h Harness) Authorize(ctx context.Context, call ToolCall) (Grant, error) {
	switch h {
	case Claude:
		return authorizeClaude(ctx, call)
	case Codex:
		return authorizeCodex(ctx, call)
	}
	return Grant{}, nil // a plugin checks the call inside its harness
}
