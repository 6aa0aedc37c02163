package harness

import (
	"context"

	"github.com/jobcar/jobcar/internal/toolcall"
)

// ToolCall is what a model's call of a tool would do, and where the call is from.
type ToolCall struct {
	toolcall.Call
	// Meta is the request's _meta.
	Meta map[string]any
	// Home is jobcar's state directory, and From the calling conversation.
	Home string
	From Conversation
}

// Grant says how a call that the harness permits must be carried out.
type Grant struct {
	// Sandbox is the program and arguments that confine its commands, if the harness has a sandbox.
	Sandbox []string
	// Env is the environment of the harness's shell, if that is not this process's.
	Env []string
	// Ask, if set, is a question that the client must first answer with yes.
	Ask string
	// Check is set if that question is for a plugin, and not the user. It is what the plugin must judge.
	Check *toolcall.Call
}

// Authorize returns an error unless the harness's own tools would do all that the call does.
func (h *Harness) Authorize(ctx context.Context, call ToolCall) (Grant, error) {
	if h.Hooks.Plugin {
		return authorizePlugin(call)
	}
	return h.mcp.authorize(ctx, call)
}
