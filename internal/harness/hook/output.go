package hook

import (
	"fmt"
	"io"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/marshal"
)

// wakeStatus is the exit status with which Claude Code gives a hook's stderr to the model.
const wakeStatus = 2

// show gives the harness a batch, in the way that the event allows.
func (h *Hook) show(batch *codec.Batch) error {
	content := &batch.Message.Content
	if !h.Harness.Hooks.Images {
		*content = codec.Content{Text: content.Text + imagePointers(content.Images)}
	}
	text := tag(batch.DeliveryID) + "\n" + content.Text
	switch {
	case h.Harness.Hooks.Plugin:
		return h.print(map[string]any{"delivery_id": batch.DeliveryID, "message": batch.Message})
	case h.Wake:
		return h.printWaking(text)
	case h.Harness.Hooks.BlockStop && (h.event.Name == harness.Stop || h.event.Name == harness.SubagentStop):
		return h.print(map[string]any{"decision": "block", "reason": text})
	}
	return h.printSpecific("additionalContext", text)
}

func imagePointers(images []codec.Image) (text string) {
	const maxPointers = 8
	for _, image := range images[:min(len(images), maxPointers)] {
		text += " " + image.DataURI
	}
	if text == "" {
		return ""
	}
	return fmt.Sprintf("\nImages made: %d. jobcar's read tool shows them:%s", len(images), text)
}

func (h *Hook) print(output any) error {
	_, err := h.Stdout.Write(append(marshal.JSON.Encode(output), '\n'))
	return err
}

func (h *Hook) printSpecific(name string, value any) error {
	return h.print(map[string]any{"hookSpecificOutput": map[string]any{"hookEventName": h.event.Name, name: value}})
}

func (h *Hook) printWaking(text string) error {
	h.status = wakeStatus
	_, err := io.WriteString(h.Stderr, text)
	return err
}
