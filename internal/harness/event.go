package harness

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jobcar/jobcar/internal/harness/install"
)

// The events of hooks, by the names that Claude Code and Codex use. The plugins use the same.
const (
	SessionStart      = "SessionStart"
	SessionEnd        = "SessionEnd"
	PromptSubmit      = "UserPromptSubmit"
	PermissionRequest = "PermissionRequest"
	PreToolUse        = "PreToolUse"
	PostToolUse       = "PostToolUse"
	PostToolBatch     = "PostToolBatch"
	Stop              = "Stop"
	SubagentStop      = "SubagentStop"
)

// ToolPrefix is what Claude Code and Codex put before the names of jobcar's tools.
const ToolPrefix = "mcp__" + install.ServerName + "__"

// Event is what a harness writes to a hook's stdin.
type Event struct {
	Conversation
	Name            string          `json:"hook_event_name"`
	Source          string          `json:"source"`
	Reason          string          `json:"reason"`
	Transcript      string          `json:"transcript_path"`
	AgentTranscript string          `json:"agent_transcript_path"`
	Tool            string          `json:"tool_name"`
	ToolUseID       string          `json:"tool_use_id"`
	Mode            string          `json:"permission_mode"`
	ToolInput       json.RawMessage `json:"tool_input"`
	// Recorded lists the deliveries that the conversation already has. Only plugins send it.
	Recorded []string `json:"recorded"`
}

// HookTraits says how a harness takes results from `jobcar hook`.
type HookTraits struct {
	// Plugin means that the adapter is code which the harness loads, and which runs
	// the hook itself. The plugin gets each batch as JSON, reports which batches the
	// conversation has recorded, and wakes an idle agent.
	Plugin bool
	// Images means that a message to the model can hold images.
	Images bool
	// BlockStop means that a result at Stop or SubagentStop must be given as a reason
	// not to stop. Claude Code would show such a reason twice.
	BlockStop bool

	// QueueMessage, if set, wakes an idle conversation by sending it a message.
	QueueMessage func(ctx context.Context, conversationID, text string) error
	// Attended is set for a harness that is woken by a hook's exit status instead. It
	// reports whether a person is at the session. If not, the harness may be waiting
	// for the hook to exit.
	Attended func() bool

	// Subagent, if set, corrects the conversation or transcript in a subagent's event.
	Subagent func(*Event)
	// Allows, if set, answers PermissionRequest: it reports whether the user's own
	// rules already allow the tool call.
	Allows func(context.Context, Event) (bool, error)
}

// Limits of a hook that the harness's settings must allow for.
const (
	// HookChars is the longest notice that a hook prints. It leaves room for the delivery's
	// tag and the pointers to images within Claude Code's limit of 10,000 characters.
	HookChars = 9_500
	// MaxBlock is how long a hook may keep its harness waiting for jobs.
	MaxBlock = time.Hour
	// StartTimeout bounds a waiting hook's first call, which may have to start the sidecar.
	StartTimeout = 10 * time.Second
)

// blocking returns a hook that has time to keep the harness waiting for MaxBlock.
func blocking(hook install.Hook) install.Hook {
	hook.Timeout = int((MaxBlock + 3*StartTimeout).Seconds())
	return hook
}

// waking returns a hook that waits for results, for up to a week.
func waking(hook install.Hook) install.Hook {
	hook.Command += install.WakeFlag
	hook.Timeout = int((7 * 24 * time.Hour).Seconds())
	return hook
}
