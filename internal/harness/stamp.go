package harness

import (
	"encoding/json"

	"github.com/jobcar/jobcar/codec"
)

// toolUseKey is where Claude Code puts the id of a call, in the request's _meta.
const toolUseKey = "claudecode/toolUseId"

// stamp is the value of StampKey that Claude Code's hook writes.
type stamp struct {
	Conversation
	// ToolUseID is given to a call after the model has written it.
	ToolUseID string `json:"tool_use_id,omitempty"`
	// Mode is for the mod, which is not told it otherwise.
	Mode string `json:"permission_mode,omitempty"`
}

// CheckStamp refuses a stamp that the model wrote itself, as it can where hooks are turned off.
func CheckStamp(value json.RawMessage, meta map[string]any) error {
	id, fromClaude := meta[toolUseKey].(string)
	var found stamp
	if fromClaude && (json.Unmarshal(value, &found) != nil || found.ToolUseID != id) {
		return codec.PermissionDenied.Errorf("jobcar's hook did not see this call, as with disableAllHooks; `jobcar doctor` checks it")
	}
	return nil
}
