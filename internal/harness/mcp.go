package harness

import (
	"context"
	"encoding/json"

	"github.com/jobcar/jobcar/codec"
)

// mcpTraits says how a harness behaves as a client of `jobcar mcp`.
type mcpTraits struct {
	// authorize applies its rules and sandbox to a call. It is nil for a harness
	// whose plugin does that.
	authorize func(context.Context, ToolCall) (Grant, error)
	// checkStamp, if set, refuses a stamp that the adapter did not write.
	checkStamp func(stamp json.RawMessage, meta map[string]any) error
	// fromMeta is set for a harness that names the conversation in a request's _meta.
	// Its adapter stamps no call, so a stamp could only be the model's, and is ignored.
	fromMeta func(meta map[string]any) Conversation
	// capability, if set, is an experimental capability that the server must announce.
	// The harness then puts data under the same key in each request's _meta.
	capability string

	// clientName is the name that it gives itself, where the following needs it.
	clientName string
	// startsOthersServers means that it starts the MCP servers that it finds in other
	// harnesses' settings, without running their hooks.
	startsOthersServers bool
}

// StampKey is the tool argument in which an adapter says which Conversation a call is from.
const StampKey = "_jobcar"

// Stamp is the value of StampKey that a PreToolUse hook writes.
type Stamp struct {
	Conversation
	// ToolUseID is assigned after the model has written the call, so the model cannot forge it.
	ToolUseID string `json:"tool_use_id,omitempty"`
	// Mode is the permission mode. Claude Code's mod has no other way to learn it.
	Mode string `json:"permission_mode,omitempty"`
}

// Identify returns the conversation that a tool call is from. Stamp is the call's
// argument StampKey, or nil, and meta is the request's _meta.
func (h *Harness) Identify(stamp json.RawMessage, meta map[string]any) (Conversation, error) {
	if h.mcp.checkStamp != nil {
		if err := h.mcp.checkStamp(stamp, meta); err != nil {
			return Conversation{}, err
		}
	}
	from := conversationIn(meta)
	if stamp != nil && h.mcp.fromMeta == nil {
		from.ID = ""
		_ = json.Unmarshal(stamp, &from) // a malformed stamp leaves the id empty
	}
	if from.ID == "" {
		return Conversation{}, codec.Unavailable.Errorf("jobcar's %s adapter did not say which conversation this is; `jobcar doctor` checks it", h)
	}
	return from, nil
}

// conversationIn returns what a request's _meta says of its conversation, whichever harness sent it.
func conversationIn(meta map[string]any) Conversation {
	for _, h := range All {
		if h.mcp.fromMeta == nil {
			continue
		}
		if from := h.mcp.fromMeta(meta); from != (Conversation{}) {
			return from
		}
	}
	return Conversation{}
}

// ProjectDir returns the directory that a request's _meta names, or "".
func ProjectDir(meta map[string]any) string { return conversationIn(meta).Dir }

// Capabilities returns the experimental capabilities that the MCP server must announce.
func Capabilities() map[string]any {
	capabilities := map[string]any{}
	for _, h := range All {
		if h.mcp.capability != "" {
			capabilities[h.mcp.capability] = map[string]any{}
		}
	}
	return capabilities
}

// OfRequest returns the harness that a request's _meta shows it to be from, or nil.
// It is for a server that the user added to a harness's settings by hand.
func OfRequest(meta map[string]any) *Harness {
	return find(func(h *Harness) bool {
		_, found := meta[h.mcp.capability]
		return h.mcp.capability != "" && found
	})
}

// OfClient returns the harness that gives itself this name as an MCP client, or nil.
func OfClient(name string) *Harness {
	return find(func(h *Harness) bool { return name != "" && h.mcp.clientName == name })
}

// StartsOthersServers reports whether the harness, which may be nil, starts the MCP
// servers of other harnesses' adapters.
func (h *Harness) StartsOthersServers() bool { return h != nil && h.mcp.startsOthersServers }
