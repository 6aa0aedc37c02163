package driver

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// toolCall is all that the agent has said of one use of a tool.
type toolCall struct {
	kind      acp.ToolKind
	title     string
	status    acp.ToolCallStatus
	input     json.RawMessage
	output    json.RawMessage
	content   []acp.ToolCallContent
	locations []acp.ToolCallLocation
}

func (t toolCall) ended() bool {
	return t.status == acp.ToolCallStatusCompleted || t.status == acp.ToolCallStatusFailed
}

// label names the call in one line.
func (t toolCall) label() string { return screen.Line(masked(string(t.kind) + ": " + t.title)) }

// paths returns every file that the call names: in its locations, its diffs and its input.
func (t toolCall) paths() (paths []string) {
	for _, location := range t.locations {
		paths = append(paths, location.Path)
	}
	for _, part := range t.content {
		if part.Diff != nil {
			paths = append(paths, part.Diff.Path)
		}
	}
	var input any
	_ = json.Unmarshal(t.input, &input) // there may be none
	paths = append(paths, pathsIn("", input)...)
	slices.Sort(paths)
	return slices.Compact(paths)
}

// pathsIn finds the strings in a tool's input whose keys say that they are paths. The input
// has no standard form, but may name a file that the locations leave out, such as where one
// is moved to.
func pathsIn(key string, value any) (paths []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			paths = append(paths, pathsIn(strings.ToLower(key), member)...)
		}
	case []any:
		for _, item := range value {
			paths = append(paths, pathsIn(key, item)...)
		}
	case string:
		if value != "" && (strings.HasSuffix(key, "path") || slices.Contains([]string{"paths", "file", "destination"}, key)) {
			paths = append(paths, value)
		}
	}
	return paths
}

// toolCalls holds the calls that have not ended. An update names only what has changed.
type toolCalls struct {
	mu   sync.Mutex
	open map[acp.ToolCallId]toolCall
}

// update applies a change. It returns the call as it was, which is zero for a new one, and as it is.
func (c *toolCalls) update(change acp.ToolCallUpdate) (before, after toolCall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before = c.open[change.ToolCallId]
	after = toolCall{
		kind:      cmp.Or(patched(before.kind, change.Kind), acp.ToolKindOther),
		title:     patched(before.title, change.Title),
		status:    patched(before.status, change.Status),
		input:     patched(before.input, change.RawInput),
		output:    patched(before.output, change.RawOutput),
		content:   patched(before.content, change.Content),
		locations: patched(before.locations, change.Locations),
	}
	if c.open == nil {
		c.open = map[acp.ToolCallId]toolCall{}
	}
	c.open[change.ToolCallId] = after
	if after.ended() {
		delete(c.open, change.ToolCallId)
	}
	return before, after
}

func patched[T any](old T, patch acp.Patch[T]) T {
	if value, set := patch.Value(); set {
		return value
	}
	return old
}

// The protocol has three types for a tool call. These two functions turn the others into the third.

func newCallChange(u *acp.SessionUpdateToolCall) acp.ToolCallUpdate {
	change := acp.ToolCallUpdate{
		ToolCallId: u.ToolCallId, Kind: acp.PatchSet(u.Kind), Title: acp.PatchSet(u.Title), Status: acp.PatchSet(u.Status),
		Content: acp.PatchSet(u.Content), Locations: acp.PatchSet(u.Locations),
	}
	if u.RawInput != nil {
		change.RawInput = acp.PatchSet(u.RawInput)
	}
	if u.RawOutput != nil {
		change.RawOutput = acp.PatchSet(u.RawOutput)
	}
	return change
}

func callChange(u *acp.SessionToolCallUpdate) acp.ToolCallUpdate {
	return acp.ToolCallUpdate{
		ToolCallId: u.ToolCallId, Kind: u.Kind, Title: u.Title, Status: u.Status,
		Content: u.Content, Locations: u.Locations, RawInput: u.RawInput, RawOutput: u.RawOutput,
	}
}

// outcome returns what an ended call has produced, as text.
func (t toolCall) outcome() string {
	var parts []string
	for _, part := range t.content {
		switch {
		case part.Content != nil:
			parts = append(parts, textOf(part.Content.Content))
		case part.Diff != nil:
			parts = append(parts, part.Diff.Path+"\n"+prefixLines("-", codec.OrZero(part.Diff.OldText))+prefixLines("+", part.Diff.NewText))
		}
	}
	return cmp.Or(strings.Join(parts, "\n"), string(t.output))
}

func prefixLines(prefix, text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(prefix + strings.TrimSuffix(line, "\n") + "\n")
	}
	return b.String()
}
