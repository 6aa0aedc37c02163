package codec

import (
	"slices"
	"strings"
)

// The values of StartParams.Permit: which of its requests a coding agent is granted.
const (
	PermitNone  = "none"
	PermitEdits = "edits" // edits inside its directory
	PermitAsk   = "ask"   // whatever its owner allows
	PermitAll   = "all"
)

// LowerPermit returns the one of two permits that comes first in none, edits, ask, all.
func LowerPermit(a, b string) string {
	order := []string{PermitNone, PermitEdits, PermitAsk, PermitAll}
	return order[max(0, min(slices.Index(order, a), slices.Index(order, b)))]
}

// AgentReport is the part of a Result that only a coding agent's job has.
type AgentReport struct {
	Agent string `json:"agent,omitempty"` // the coding agent that it ran
	// AgentSession is the agent's own id for the conversation.
	AgentSession string `json:"agent_session,omitempty"`
	// StopReason is why its last turn ended, in the words of the Agent Client Protocol.
	// It is empty if that turn never ended.
	StopReason string `json:"stop_reason,omitempty"`
	Usage      *Usage `json:"usage,omitempty"`
	// Refused lists the first requests for permission that were refused, and MoreRefused
	// counts the rest.
	Refused     []Refusal `json:"refused,omitempty"`
	MoreRefused int       `json:"more_refused,omitempty"`
}

// OfAgent returns the result's AgentReport, or nil if its job ran no agent.
func (r *Result) OfAgent() *AgentReport {
	if r.Agent == "" {
		return nil
	}
	return new(r.AgentReport)
}

// Usage is what an agent says that it has used. The counts of tokens are summed over the
// job's turns. The context and the cost are as it last reported them.
type Usage struct {
	InputTokens       int64   `json:"input_tokens,omitempty"`
	OutputTokens      int64   `json:"output_tokens,omitempty"`
	ThoughtTokens     int64   `json:"thought_tokens,omitempty"`
	CachedReadTokens  int64   `json:"cached_read_tokens,omitempty"`
	CachedWriteTokens int64   `json:"cached_write_tokens,omitempty"`
	TotalTokens       int64   `json:"total_tokens,omitempty"`
	ContextUsed       int64   `json:"context_used,omitempty"`
	ContextSize       int64   `json:"context_size,omitempty"`
	Cost              float64 `json:"cost,omitempty"`
	Currency          string  `json:"currency,omitempty"`
}

// Refusal is something that an agent asked to do, and was not allowed to.
type Refusal struct {
	Kind   string `json:"kind"` // of tool, such as edit or execute
	Title  string `json:"title"`
	Reason string `json:"reason"`
}

// IsForAgent reports whether the start asks for a coding agent in place of a command.
func (p *StartParams) IsForAgent() bool { return p.Agent != "" || p.Resume != "" }

func (p *StartParams) checkForAgent() error {
	switch {
	case !p.IsForAgent() && p.Prompt != "":
		return InvalidArgument.Errorf("--prompt needs --agent or --resume")
	case !p.IsForAgent() && p.Permit != "":
		return InvalidArgument.Errorf("--permit needs --agent or --resume")
	case !p.IsForAgent():
		return nil
	case strings.TrimSpace(p.Prompt) == "":
		return InvalidArgument.Errorf("prompt is required for an agent")
	case p.Command != "" || len(p.Args) > 0 || p.Input != "":
		return InvalidArgument.Errorf("an agent takes a prompt, and no command, args or input")
	case p.PTY || p.Stdin || p.StdinFile != "":
		return InvalidArgument.Errorf("an agent takes no pty, stdin or stdin_file; `jobcar hub send` gives it another turn")
	case p.Resume != "" && p.WorkingDir != "":
		return InvalidArgument.Errorf("resume continues in the earlier job's directory; leave out working_dir")
	}
	return checkSession("agent", p.Agent)
}
