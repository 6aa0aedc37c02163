package job

import (
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Spec is what a job was asked to do: the start parameters that outlive the request.
//
// A parameter is declared in codec.StartParams, which travels whole to another
// runner or a pool. If it is needed after the start, it is also a field here, and
// is copied in NewSpec. If callers see it, it is also in Record.View and CopyFromView.
type Spec struct {
	Description   string   `json:"description"`
	Command       string   `json:"command"`
	Args          []string `json:"args,omitempty"`
	Background    bool     `json:"background,omitempty"`
	MaxDurationMS int64    `json:"max_ms,omitempty"`
	Type          string   `json:"type,omitempty"`
	AgentID       string   `json:"agent,omitempty"`
	Group         string   `json:"group,omitempty"`  // its name; the owner's ledger says who the members are
	Strict        bool     `json:"strict,omitempty"` // missing the schema fails the job
	OpenStdin     bool     `json:"open_stdin,omitempty"`
	PTY           bool     `json:"pty,omitempty"`
	Worktree      bool     `json:"worktree,omitempty"`
	Traceparent   string   `json:"trace,omitempty"`
	Sandbox       []string `json:"sandbox,omitempty"` // see protocol.Caller
	// SecretNames are the variables whose values are masked. The values are never stored here.
	SecretNames []string `json:"secret_names,omitempty"`
	Agent       *Agent   `json:"coding_agent,omitempty"` // in place of a command
	Priority    string   `json:"priority,omitempty"`
	After       []string `json:"after,omitempty"`
	MaxAttempts int      `json:"max_attempts,omitempty"`
	RetryOn     string   `json:"retry_on,omitempty"`
	// Attempt is the number of the latest attempt, from 1. It is 0 for a job without max_attempts.
	Attempt int `json:"attempt,omitempty"`
	// ForWorker says that it has an input for a worker, in place of a command.
	ForWorker bool `json:"for_worker,omitempty"`
	// These are its watch, which `jobcar watch` replaces.
	NotifyOn      string `json:"notify_on,omitempty"`
	NotifyQuietMS int64  `json:"notify_quiet_ms,omitempty"`

	// The sidecar that runs the job fills in the rest.
	Shell string `json:"shell"`
	Dir   string `json:"dir"`
	User  string `json:"user"`
	// The schema and the stdin can be large, so they are kept in the job's scratch files.
	HasSchema bool `json:"schema,omitempty"`
	HasStdin  bool `json:"stdin,omitempty"`
	// Wrap is the command that the job runs under, if any. The job shows WrapToken to use its
	// session from in there. HasEnv says that it must not run if the wrapper drops its variables.
	Wrap      string `json:"wrap,omitempty"`
	WrapToken string `json:"wrap_token,omitempty"`
	HasEnv    bool   `json:"has_env,omitempty"`
	// Attached are the large bodies that came with its start. They hold no Data or Upload.
	Attached map[string]protocol.Attachment `json:"attached,omitempty"`
	// OwnDir says that the job runs in a new directory, which is removed when it ends or,
	// with KeepDir, when its record is.
	OwnDir  bool `json:"own_dir,omitempty"`
	KeepDir bool `json:"keep_dir,omitempty"`

	// Bodies are the inputs that the job's owner has stored for it, and is set in the owner's
	// record. Jobs may share one, which is removed with the last record that lists it.
	Bodies []codec.Body `json:"bodies,omitempty"`
}

// NewSpec returns what is kept of a start's parameters.
func NewSpec(p *codec.StartParams, sandbox []string) Spec {
	return Spec{
		Description:   p.Description,
		Command:       p.Command,
		Args:          p.Args,
		Background:    p.Background,
		MaxDurationMS: p.MaxDurationMS,
		Type:          p.Type,
		AgentID:       p.AgentID,
		Group:         p.Group,
		Strict:        p.SchemaMode == "strict",
		OpenStdin:     p.Stdin,
		PTY:           p.PTY,
		Worktree:      p.Worktree,
		Traceparent:   p.Traceparent,
		Sandbox:       sandbox,
		Agent:         newAgent(p.Agent, p.Permit, p.Resume),
		Priority:      p.Priority,
		After:         p.After,
		MaxAttempts:   p.MaxAttempts,
		RetryOn:       p.RetryOn,
		ForWorker:     p.ForWorker(),
		NotifyOn:      p.NotifyOn,
		NotifyQuietMS: p.NotifyQuietMS,
	}
}

// CopyFromView fills in a remote job's Spec from what its runner shows of it.
func (s *Spec) CopyFromView(view codec.Job) {
	s.Description = view.Description
	s.Command = view.Command
	s.Background = s.Background || view.Background
	s.Type = view.Type
	s.AgentID = codec.OrZero(view.AgentID)
	s.PTY = view.PTY
	s.Agent = newAgent(view.Agent, view.Permit, "")
	s.Group = view.Group
	s.Traceparent = view.Traceparent
	s.Priority = view.Priority
	s.MaxAttempts = view.MaxAttempts
	s.Dir = view.WorkingDir
	s.User = view.User
}

// HasInputs reports whether the job was given files.
func (s *Spec) HasInputs() bool {
	_, has := s.Attached[protocol.FilesAttachment]
	return has
}

// OwnDirIn returns the directory of a job that has OwnDir set.
func (s *Spec) OwnDirIn(files home.Job) string {
	if s.KeepDir {
		return files.Scratch(home.KeptWorkDir)
	}
	return files.Scratch(home.WorkDir)
}

// Confined reports whether the job runs in its caller's sandbox.
func (s *Spec) Confined() bool { return len(s.Sandbox) > 0 }

// Wrapped reports whether the job runs under its runner's wrapper.
func (s *Spec) Wrapped() bool { return s.Wrap != "" }

// Enclosed reports whether the job runs inside another program: a sandbox, a wrapper, or both.
func (s *Spec) Enclosed() bool { return s.Confined() || s.Wrapped() }

// HasSecrets reports whether the job's output and transcript are masked.
func (s *Spec) HasSecrets() bool { return len(s.SecretNames) > 0 }

// IsAgent reports whether the job is a subagent, or has been named like one.
func (s *Spec) IsAgent() bool { return s.Type == "task" || s.AgentID != "" }

// Script returns what the shell is given: the command, then each argument quoted.
func Script(command string, args []string) string {
	if len(args) == 0 {
		return command
	}
	// After a final newline the first argument would be run as a command.
	return strings.TrimRight(command, " \t\r\n") + " " + shellescape.QuoteCommand(args)
}
