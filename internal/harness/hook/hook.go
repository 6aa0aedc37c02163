package hook

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/sidecar/client"
)

// Hook is one run of `jobcar hook`.
type Hook struct {
	Harness *harness.Harness
	// Client reaches the sidecar. Its Session is empty unless the user named one.
	Client client.Options
	// Wake makes the hook wait for a result, and then wake the agent.
	Wake           bool
	Stdout, Stderr io.Writer
	// WaitContext derives the context of a long wait, which SIGTERM must end.
	WaitContext func(context.Context) (context.Context, context.CancelFunc)

	event   harness.Event
	input   []byte // the event as it was read
	state   state
	sidecar *client.Client
	epoch   uint64 // 0 until the conversation has been entered
	status  int    // to exit with
}

// answerTimeout is how long a hook waits for the sidecar, while the harness waits for the hook.
const answerTimeout = 2 * time.Second

// Run answers an event, and returns the exit status. After an error the results stay
// for a later hook, and the returned status is still the one to exit with.
func (h *Hook) Run(ctx context.Context, input []byte) (status int, err error) {
	if err := h.read(input); err != nil {
		return 0, err
	}
	if h.event.Name == harness.PermissionRequest && h.Harness.Hooks.Allows != nil {
		return 0, h.allow(ctx)
	}
	if h.event.Name == harness.PreToolUse {
		return 0, h.stamp()
	}
	h.Client.Session = h.event.Session(h.Harness, h.Client.Session)
	if h.state, err = stateOf(h.Client.Home, h.Client.Session); err != nil {
		return 0, err
	}
	if !h.state.used {
		if h.event.Name == harness.SessionStart && !h.Wake {
			err = h.remind(ctx)
		}
		return 0, err
	}
	defer func() {
		if h.sidecar != nil {
			h.sidecar.Close()
		}
	}()
	switch {
	case h.Wake:
		err = h.wake(ctx)
	case h.event.Name == harness.SubagentStop: // nothing can wake a subagent, so it waits for its jobs here
		err = h.waitForBatch(ctx, foreground, h.deliver)
	case h.event.Name == harness.SessionStart:
		err = h.answer(ctx)
		err = cmp.Or(err, h.remind(ctx))
	default:
		err = h.answer(ctx)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = codec.Unavailable.Errorf("the sidecar did not answer in time; results are kept, and `jobcar --session %s doctor` checks it", h.Client.Session)
	}
	return h.status, err
}

func (h *Hook) read(input []byte) error {
	h.input = marshal.DecodeText(input)
	if err := json.Unmarshal(h.input, &h.event); err != nil {
		return codec.InvalidArgument.Errorf("stdin must be the harness's event, as JSON: %v", err)
	}
	if h.event.ID == "" || h.event.Name == "" {
		return codec.InvalidArgument.Errorf("the event needs session_id and hook_event_name")
	}
	if h.event.Agent != "" && h.Harness.Hooks.Subagent != nil {
		h.Harness.Hooks.Subagent(&h.event)
	}
	h.event.Transcript = cmp.Or(h.event.AgentTranscript, h.event.Transcript)
	return nil
}

// digest identifies the event. Two hooks run for one event, and get the same digest,
// when an adapter is installed for both the user and the project.
func (h *Hook) digest() string { return fmt.Sprintf("%x", sha256.Sum256(h.input)) }

// allow spares the user a question about a call that their own rules already allow.
// About any other call it says nothing, and the harness asks.
func (h *Hook) allow(ctx context.Context) error {
	allowed, err := h.Harness.Hooks.Allows(ctx, h.event)
	if err != nil || !allowed {
		return err
	}
	return h.printSpecific("decision", map[string]string{"behavior": "allow"})
}

// stamp adds an argument to a call of one of jobcar's tools, which tells the MCP server
// which conversation the call is from. It gives no permissionDecision, so the harness
// asks the user as usual.
func (h *Hook) stamp() error {
	var args map[string]json.RawMessage
	if !harness.IsOwnTool(h.event.Tool) {
		return nil
	}
	if err := json.Unmarshal(h.event.ToolInput, &args); err != nil || args == nil {
		return codec.InvalidArgument.Errorf("tool_input must be an object")
	}
	args[harness.StampKey] = marshal.JSON.Encode(harness.Stamp{Conversation: h.event.Conversation, ToolUseID: h.event.ToolUseID, Mode: h.event.Mode})
	return h.printSpecific("updatedInput", args)
}

// answer handles an event for which the harness is waiting.
func (h *Hook) answer(ctx context.Context) error {
	if h.event.Name != harness.SessionStart && h.event.Name != harness.Stop { // at those, a new waiter starts and replaces the old one
		h.state.stopWaiter()
	}
	limit := answerTimeout
	if !h.midTurn() {
		limit += recordTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := h.connect(ctx); err != nil {
		return err
	}
	switch h.event.Name {
	case harness.SessionStart:
		return h.resume(ctx)
	case harness.SessionEnd:
		return h.leave(ctx)
	case harness.PostToolUse, harness.PostToolBatch, harness.Stop:
		return h.deliver(ctx)
	case harness.PromptSubmit:
		if err := h.deliver(ctx); err != nil {
			return err
		}
		h.state.remove(wokenFile)
	}
	return nil
}

// midTurn reports whether the agent is between tool calls.
func (h *Hook) midTurn() bool {
	return h.event.Name == harness.PostToolUse || h.event.Name == harness.PostToolBatch
}

func (h *Hook) connect(ctx context.Context) (err error) {
	h.sidecar, err = client.Connect(ctx, h.Client)
	return err
}

func (h *Hook) enter(ctx context.Context) (err error) {
	if h.epoch != 0 {
		return nil
	}
	if !h.Wake && h.wasLeft() {
		h.state.remove(leftFile)
	}
	h.epoch, err = h.event.Enter(ctx, h.sidecar)
	return err
}

func (h *Hook) wasLeft() bool { return h.state.read(leftFile) == h.event.ID }

// resume enters the conversation. If the session is the conversation's own, it also
// brings back what arrived while the conversation was left, such as the notice of a
// daemon's exit.
func (h *Hook) resume(ctx context.Context) error {
	if err := h.enter(ctx); err != nil || h.Client.Session != h.event.Session(h.Harness, "") {
		return err
	}
	return harness.AdoptDead(ctx, h.sidecar, func(codec.Result) bool { return true })
}

// leave ends the epoch of a conversation that another one replaces. Its results are
// dead letters until it is entered again. Quitting the harness does not end the epoch.
func (h *Hook) leave(ctx context.Context) error {
	h.state.remove(wokenFile)
	if _, err := h.nextBatch(ctx, 0); err != nil && !isInFlight(err) {
		return err
	}
	if !slices.Contains([]string{"clear", "new", "resume", "fork"}, h.event.Reason) {
		return nil
	}
	// A waiter that is just starting either finds this file, or is stopped here.
	writeErr := h.state.write(leftFile, h.event.ID)
	h.state.stopWaiter()
	_, err := h.sidecar.NewEpoch(ctx, codec.SessionNewParams{Reason: "switch"})
	return cmp.Or(err, writeErr)
}
