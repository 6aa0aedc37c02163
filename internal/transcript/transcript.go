// Package transcript renders a subagent's transcript for reading. It knows JSON
// lines of messages with a role, as the common harnesses and model APIs write
// them. Any other line is shown as it is, so that nothing is hidden.
package transcript

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/structured"
)

type message struct {
	Role      string          `json:"role"`
	Content   json.RawMessage `json:"content"`
	Text      string          `json:"text"`
	ToolCalls json.RawMessage `json:"tool_calls"`
}

// entry is a message, or a harness's own record with the message inside.
type entry struct {
	message
	Message *message `json:"message"`
	Payload *message `json:"payload"`
}

type block struct {
	Type      string          `json:"type"`
	Text      string          `json:"text"`
	Thinking  string          `json:"thinking"`
	Name      string          `json:"name"`
	Input     json.RawMessage `json:"input"`
	Arguments json.RawMessage `json:"arguments"`
	Content   json.RawMessage `json:"content"`
}

// Render returns a transcript as Markdown, with a heading for each message.
func Render(file []byte) string {
	file = marshal.DecodeText(file)
	var b strings.Builder
	if isList(file) && json.Valid(file) {
		for item := range structured.Items(file) {
			render(&b, append(item, '\n'))
		}
	} else {
		for line := range bytes.Lines(file) {
			render(&b, line)
		}
	}
	return screen.Render([]byte(b.String()))
}

func isList(text []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(text), []byte("[")) }

func render(b *strings.Builder, line []byte) {
	if !bytes.HasPrefix(bytes.TrimSpace(line), []byte("{")) {
		b.Write(line)
		return
	}
	var outer entry
	err := json.Unmarshal(line, &outer)
	e := cmp.Or(outer.Message, outer.Payload, &outer.message)
	if err != nil || e.Role == "" {
		b.Write(line)
		return
	}
	fmt.Fprintf(b, "## %s\n\n", screen.Line(e.Role))
	paragraph(b, e.Text)
	content(b, e.Content, 0)
	for raw := range structured.Items(e.ToolCalls) {
		var call struct {
			Function block `json:"function"`
		}
		_ = json.Unmarshal(raw, &call) // one of another shape is shown as it is
		call.Function.render(b, raw, 0)
	}
}

func content(b *strings.Builder, raw json.RawMessage, depth int) {
	const maxDepth = 4
	var text string
	switch {
	case len(raw) == 0:
	case json.Unmarshal(raw, &text) == nil:
		paragraph(b, text)
	case depth < maxDepth && isList(raw):
		for each := range structured.Items(raw) {
			var parsed block
			_ = json.Unmarshal(each, &parsed) // one of another shape is shown as it is
			parsed.render(b, each, depth)
		}
	default:
		paragraph(b, string(raw))
	}
}

func (k block) render(b *strings.Builder, raw json.RawMessage, depth int) {
	switch {
	case k.Name != "":
		paragraph(b, fmt.Sprintf("→ %s %s%s", k.Name, k.Input, k.Arguments))
	case k.Type == "text" || k.Text != "":
		paragraph(b, k.Text)
	case k.Type == "thinking":
		paragraph(b, "(thinking) "+k.Thinking)
	case k.Type == "image":
		paragraph(b, "[image]")
	case len(k.Content) > 0:
		b.WriteString("← ")
		content(b, k.Content, depth+1)
	default:
		paragraph(b, string(raw))
	}
}

func paragraph(b *strings.Builder, text string) {
	if text = strings.TrimSpace(text); text != "" {
		b.WriteString(text + "\n\n")
	}
}
