package codex

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
)

// approval is Codex's approval policy: what it may ask the user.
type approval struct {
	// name is untrusted, on-request, never or granular, and "" if it is not known.
	name string
	// Whether it may ask for a prompt rule, and for anything else.
	forRules, forOthers bool
	// byUser says that the user answers, and not Codex's automatic reviewer.
	byUser bool
}

// turnContext is what Codex records in the transcript as a turn begins.
type turnContext struct {
	TurnID   string          `json:"turn_id"`
	Policy   json.RawMessage `json:"approval_policy"`
	Reviewer string          `json:"approvals_reviewer"`
}

// transcript returns the file that records a thread, or "" if it is not recorded.
func (p Process) transcript(thread string) string {
	found, _ := fs.Glob(os.DirFS(p.home()), "sessions/*/*/*/rollout-*-"+thread+"*.jsonl") // a bad pattern matches nothing
	if len(found) == 0 {
		return ""
	}
	return filepath.Join(p.home(), found[len(found)-1])
}

// readApproval finds a turn's policy in the transcript. The user can change it
// between turns, and Codex tells it to neither MCP servers nor hooks.
func (p Process) readApproval(transcript, turn string) approval {
	context, found := lastTurnContext(transcript)
	if !found || context.TurnID != turn {
		if p.hasFlag("--ephemeral") { // a flag of `codex exec`, which has nobody to ask
			return approval{name: "never"}
		}
		return approval{forRules: true, forOthers: true}
	}
	a := approval{byUser: context.Reviewer == "user"}
	var granular struct {
		Granular *struct {
			Rules   bool `json:"rules"`
			Sandbox bool `json:"sandbox_approval"`
		} `json:"granular"`
	}
	if json.Unmarshal(context.Policy, &granular) == nil && granular.Granular != nil {
		a.name = "granular"
		a.forRules = granular.Granular.Rules
		a.forOthers = granular.Granular.Sandbox
		return a
	}
	_ = json.Unmarshal(context.Policy, &a.name) // one of another shape stays unknown
	a.forRules = a.name != "never"
	a.forOthers = a.forRules
	return a
}

// asksForAll reports whether every command that no rule allows needs approval.
func (a approval) asksForAll() bool {
	return a.name != "on-request" && a.name != "never" && a.name != "granular"
}

func lastTurnContext(transcript string) (last turnContext, found bool) {
	file, err := os.Open(transcript)
	if err != nil {
		return last, false
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewReader(file)
	for err == nil {
		var line []byte
		line, err = lines.ReadBytes('\n')
		var entry struct {
			Type    string
			Payload turnContext
		}
		if bytes.Contains(line, []byte(`"turn_context"`)) && json.Unmarshal(line, &entry) == nil && entry.Type == "turn_context" {
			last = entry.Payload
			found = true
		}
	}
	return last, found
}
