package codec

import (
	"cmp"
	"strings"

	"github.com/jobcar/jobcar/internal/ids"
)

// StartParams asks for a job.
type StartParams struct {
	Command           string            `json:"command" required:"true" unless:"input agent resume" help:"the shell command to run"`
	Description       string            `json:"description" required:"true" unless:"input agent resume" help:"what it does, in 5 to 10 words"`
	Background        bool              `json:"background,omitempty" help:"return at once; the result comes through the inbox"`
	Args              []string          `json:"args,omitempty" help:"a literal word to append to the command (repeatable)"`
	WorkingDir        string            `json:"working_dir,omitempty" help:"the directory to run in, if not the caller's"`
	Worktree          bool              `json:"worktree,omitempty" help:"run it in a fresh git checkout of this working tree, and return its changes as a patch"`
	Env               map[string]string `json:"env,omitempty" help:"a variable to set, as NAME=value (repeatable)"`
	Secret            map[string]string `json:"secret,omitempty" secret:"true" help:"as env, and masked in its output; NAME alone takes the caller's value (repeatable)"`
	MaxDurationMS     int64             `json:"max_duration_ms,omitempty" help:"end the job after this many milliseconds"`
	RequestID         string            `json:"request_id,omitempty" help:"a key that makes a repeat return the same job and run nothing"`
	On                string            `json:"on,omitempty" help:"the session whose sidecar runs the job"`
	Pool              string            `json:"pool,omitempty" help:"the pool whose first free runner runs the job"`
	Input             RawJSON           `json:"input,omitempty" help:"JSON for a worker of the pool, in place of a command"`
	QueueTimeoutMS    int64             `json:"queue_timeout_ms,omitempty" help:"end the job if no runner of the pool takes it in this many milliseconds"`
	Type              string            `json:"type,omitempty" default:"bash" oneof:"bash task eval" help:"what the job is; task is a subagent"`
	AgentID           string            `json:"agent_id,omitempty" help:"a name for it in this conversation, as in agent://NAME"`
	Agent             string            `json:"agent,omitempty" help:"a coding agent to run in place of a command: claude, codex, gemini, opencode, pi, or one added with up --agent"`
	Prompt            string            `json:"prompt,omitempty" help:"what the agent is to do"`
	Permit            string            `json:"permit,omitempty" oneof:"none edits ask all" help:"which of the agent's requests to grant, none unless given"`
	Resume            string            `json:"resume,omitempty" help:"an agent's ended job, whose conversation to continue"`
	Schema            RawJSON           `json:"schema,omitempty" file:"true" help:"a JSON Schema for what it writes to $JOBCAR_RESULT"`
	SchemaMode        string            `json:"schema_mode,omitempty" default:"permissive" oneof:"permissive strict" help:"whether missing the schema fails the job"`
	StdinFile         string            `json:"stdin_file,omitempty" file:"true" help:"what to feed to its stdin"`
	File              []string          `json:"file,omitempty" help:"a file or folder that the job finds in $JOBCAR_INPUTS, under its base name (repeatable)"`
	Files             []InputFile       `json:"files,omitempty"` // files that the job finds in $JOBCAR_INPUTS
	Stdin             bool              `json:"stdin,omitempty" help:"keep its stdin open for input"`
	PTY               bool              `json:"pty,omitempty" help:"run it in a terminal, which takes input"`
	BackgroundAfterMS int64             `json:"background_after_ms,omitempty" help:"if it still runs after this many milliseconds, return as if it were in the background"`
	NotifyOn          string            `json:"notify_on,omitempty" help:"a regular expression; lines of output that match come as events"`
	NotifyQuietMS     int64             `json:"notify_quiet_ms,omitempty" help:"send an event when it has printed nothing for this many milliseconds"`
	After             []string          `json:"after,omitempty" help:"a job of this conversation that must complete first (repeatable)"`
	MaxAttempts       int               `json:"max_attempts,omitempty" help:"run it up to this many times, as retry_on says"`
	RetryOn           string            `json:"retry_on,omitempty" oneof:"lost failed" help:"which attempts are followed by another, lost unless given"`
	Priority          string            `json:"priority,omitempty" oneof:"high normal low" help:"its place in a queue, normal unless given"`
	Traceparent       string            `json:"traceparent,omitempty" help:"W3C trace context for the job and its result (default: $TRACEPARENT)"`
	// Group is set by group_start for each of its jobs. A start of a single job may not have it.
	Group string `json:"group,omitempty"`
}

// Check refuses what no process could be given, and a job for two places.
func (p *StartParams) Check() error {
	switch {
	case p.On != "" && p.Pool != "":
		return InvalidArgument.Errorf("give on or pool, not both")
	case p.QueueTimeoutMS != 0 && p.Pool == "":
		return InvalidArgument.Errorf("queue_timeout_ms needs a pool")
	}
	return cmp.Or(p.checkForAgent(), p.checkForWorker(), p.checkSchedule(), p.checkFiles(), p.checkProcess())
}

func (p *StartParams) checkProcess() error {
	if p.Traceparent != "" && !ids.IsTraceparent(p.Traceparent) {
		return InvalidArgument.Errorf("traceparent must be like 00-TRACE_ID-PARENT_ID-01, in lower-case hex, not %.64q", p.Traceparent)
	}
	for name, texts := range map[string][]string{"command": {p.Command}, "args": p.Args, "working_dir": {p.WorkingDir}} {
		for _, text := range texts {
			if strings.ContainsRune(text, 0) {
				return InvalidArgument.Errorf("%s must not hold a NUL byte", name)
			}
		}
	}
	if err := cmp.Or(CheckVariables(p.Env, p.Secret), checkKey("request_id", p.RequestID), checkWatchPattern("notify_on", p.NotifyOn)); err != nil {
		return err
	}
	if p.AgentID == Everyone || ids.IsItem(p.AgentID) {
		return InvalidArgument.Errorf("agent_id must not be %q, which means something else", p.AgentID)
	}
	if p.SchemaMode == "strict" && p.Schema == "" {
		return InvalidArgument.Errorf("schema_mode strict needs a schema")
	}
	return cmp.Or(checkSession("agent_id", p.AgentID), checkSession("on", p.On), checkSession("pool", p.Pool))
}

// Trace sets the trace context from a header or a variable, unless the request
// has its own. One that is malformed is ignored, as the standard says.
func (p *StartParams) Trace(ambient string) {
	if p.Traceparent == "" && ids.IsTraceparent(ambient) {
		p.Traceparent = ambient
	}
}
