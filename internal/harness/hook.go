package harness

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/sidecar/client"
)

// Events, by the names that Claude Code and Codex use. The plugins use the same.
const (
	sessionStart  = "SessionStart"
	sessionEnd    = "SessionEnd"
	promptSubmit  = "UserPromptSubmit"
	preToolUse    = "PreToolUse"
	postToolUse   = "PostToolUse"
	postToolBatch = "PostToolBatch"
	stop          = "Stop"
	subagentStop  = "SubagentStop"
)

// toolPrefix is what Claude Code puts before the names of jobcar's tools.
const toolPrefix = "mcp__" + serverName + "__"

// event is what a harness writes to a hook's stdin.
type event struct {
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
	// Recorded is a plugin's word for which deliveries the conversation has.
	Recorded []string `json:"recorded"`
}

// Hook is one run of `jobcar hook`.
type Hook struct {
	Harness Harness
	// Client reaches the sidecar. Its Session is empty unless the user named one.
	Client client.Options
	// Wake waits for a result, and then wakes the agent.
	Wake           bool
	Stdout, Stderr io.Writer
	// Waiting derives the context of a long wait, which SIGTERM must end.
	Waiting func(context.Context) (context.Context, context.CancelFunc)

	event
	input   []byte
	desk    HookState
	sidecar *client.Client
	epoch   uint64 // once the conversation has been entered
	status  int
}

// patience is how long a hook waits for jobcar, while its harness waits for the hook.
const patience = 2 * time.Second

// Run answers an event, and returns the exit status. An error leaves results for
// a later hook, and is no reason for another status.
func (h *Hook) Run(ctx context.Context, input []byte) (status int, err error) {
	if err := h.read(input); err != nil {
		return 0, err
	}
	if h.Name == permissionRequest && h.Harness == Codex {
		return 0, h.codexAllows(ctx)
	}
	if h.Name == preToolUse {
		return 0, h.stamp()
	}
	h.Client.Session = h.Session(h.Harness, h.Client.Session)
	if h.desk, err = HookStateOf(h.Client.Home, h.Client.Session); err != nil || !h.desk.used {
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
	case h.Name == subagentStop: // nothing can wake a subagent, so it waits for its jobs here
		err = h.await(ctx, false, h.deliver)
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
	} else if h.ID == "" || h.Name == "" {
		return codec.InvalidArgument.Errorf("the event needs session_id and hook_event_name")
	}
	switch {
	case h.Agent == "":
	case h.Harness == Codex: // a subagent is a thread, and its tool calls name only that
		h.ID = h.Agent
		h.Agent = ""
	case h.Harness == Claude:
		h.Transcript = filepath.Join(strings.TrimSuffix(h.Transcript, ".jsonl"), "subagents", "agent-"+h.Agent+".jsonl")
	}
	h.Transcript = cmp.Or(h.AgentTranscript, h.Transcript)
	return nil
}

// digest is the same for the hooks of one event. There are two where an adapter
// is installed for both the user and the project.
func (h *Hook) digest() string { return fmt.Sprintf("%x", sha256.Sum256(h.input)) }

// stamp tells the MCP server which conversation a call is from. It gives no
// permissionDecision, so the harness asks as it would have.
func (h *Hook) stamp() error {
	var args map[string]json.RawMessage
	if !strings.HasPrefix(h.Tool, toolPrefix) {
		return nil
	} else if err := json.Unmarshal(h.ToolInput, &args); err != nil || args == nil {
		return codec.InvalidArgument.Errorf("tool_input must be an object")
	}
	args[StampKey] = marshal.JSON.Encode(stamp{Conversation: h.Conversation, ToolUseID: h.ToolUseID, Mode: h.Mode})
	return h.printSpecific("updatedInput", args)
}

// answer deals with an event that the harness waits on.
func (h *Hook) answer(ctx context.Context) error {
	if h.Name != sessionStart && h.Name != stop { // beside those, a new waiter starts
		h.desk.dismissWaiter()
	}
	limit := patience
	if !h.midTurn() {
		limit += recordPatience
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := h.connect(ctx); err != nil {
		return err
	}
	switch h.Name {
	case sessionStart:
		return h.resume(ctx)
	case sessionEnd:
		return h.leave(ctx)
	case postToolUse, postToolBatch, stop:
		return h.deliver(ctx)
	case promptSubmit:
		if err := h.deliver(ctx); err != nil {
			return err
		}
		h.desk.remove(bellNote)
	}
	return nil
}

func (h *Hook) midTurn() bool { return h.Name == postToolUse || h.Name == postToolBatch }

func (h *Hook) connect(ctx context.Context) (err error) {
	h.sidecar, err = client.Connect(ctx, h.Client)
	return err
}

func (h *Hook) enter(ctx context.Context) (err error) {
	if h.epoch == 0 {
		h.epoch, err = h.Enter(ctx, h.sidecar)
	}
	return err
}

// resume also brings back what was sent to a conversation's own session while it
// had been left, such as the news of a daemon's exit.
func (h *Hook) resume(ctx context.Context) error {
	if err := h.enter(ctx); err != nil || h.Client.Session != h.Session(h.Harness, "") {
		return err
	}
	return adoptDead(ctx, h.sidecar, func(codec.Result) bool { return true })
}

// leave ends the epoch of a conversation that gives way to another. Its results
// are dead letters until it is entered again. Quitting ends nothing.
func (h *Hook) leave(ctx context.Context) error {
	h.desk.remove(bellNote)
	if _, err := h.owed(ctx, 0); err != nil && !isUnderWay(err) {
		return err
	}
	if !slices.Contains([]string{"clear", "new", "resume", "fork"}, h.Reason) {
		return nil
	}
	_, err := h.sidecar.NewEpoch(ctx, codec.SessionNewParams{Reason: "switch"})
	return err
}
