package codec

import (
	"cmp"
	"math"
	"regexp"
)

// DaemonSpec says when a daemon is ready, and what follows its exit.
type DaemonSpec struct {
	Port           int    `json:"port,omitempty" help:"the TCP port that it will listen on; without one, it is detected"`
	ReadyLog       string `json:"ready_log,omitempty" help:"a regular expression for the line of output which says that it is ready"`
	ReadyTimeoutMS int64  `json:"ready_timeout_ms,omitempty" default:"30000" help:"how many milliseconds it may take to be ready; it is not stopped after them"`
	Restart        string `json:"restart,omitempty" default:"no" oneof:"no on-failure always" help:"when to start it again after it exits"`
}

// Check refuses a port or a pattern that cannot be one.
func (s *DaemonSpec) Check() error {
	if s.Port > math.MaxUint16 {
		return InvalidArgument.Errorf("port must be at most %d", math.MaxUint16)
	}
	_, err := Pattern("ready_log", s.ReadyLog)
	return err
}

// RestartsAfter reports whether the policy starts a daemon again that ended this way.
func (s *DaemonSpec) RestartsAfter(o Outcome) bool {
	return s.Restart == "always" || s.Restart == "on-failure" && o.Status() == Failed
}

// Pattern compiles the named parameter. It returns nil for an empty one.
func Pattern(param, expression string) (*regexp.Regexp, error) {
	const maxBytes = 4 << 10
	if expression == "" {
		return nil, nil
	} else if len(expression) > maxBytes {
		return nil, InvalidArgument.Errorf("%s has %d bytes; the limit is %d", param, len(expression), maxBytes)
	}
	pattern, err := regexp.Compile(expression)
	if err != nil {
		return nil, InvalidArgument.Errorf("%s: %v", param, err)
	}
	return pattern, nil
}

// DaemonStartParams asks for a daemon.
type DaemonStartParams struct {
	Command     string            `json:"command" required:"true" help:"the shell command to run, best in the foreground"`
	Description string            `json:"description" required:"true" help:"what it does, in 5 to 10 words"`
	Args        []string          `json:"args,omitempty" help:"a literal word to append to the command (repeatable)"`
	WorkingDir  string            `json:"working_dir,omitempty" help:"the directory to run in, if not the caller's"`
	Env         map[string]string `json:"env,omitempty" help:"a variable to set, as NAME=value (repeatable)"`
	Secret      map[string]string `json:"secret,omitempty" secret:"true" help:"as env, and masked in its output; NAME alone takes the caller's value (repeatable)"`
	DaemonSpec
	PTY           bool   `json:"pty,omitempty" help:"run it in a terminal"`
	RequestID     string `json:"request_id,omitempty" help:"a key that makes a repeat return the same daemon and run nothing"`
	On            string `json:"on,omitempty" help:"the session whose sidecar runs the daemon"`
	NotifyOn      string `json:"notify_on,omitempty" help:"a regular expression; lines of output that match come as events"`
	NotifyQuietMS int64  `json:"notify_quiet_ms,omitempty" help:"send an event when it has printed nothing for this many milliseconds"`
}

// Process returns the parameters that a daemon shares with a job.
func (p *DaemonStartParams) Process() StartParams {
	return StartParams{
		Command: p.Command, Description: p.Description, Args: p.Args, WorkingDir: p.WorkingDir, Env: p.Env, Secret: p.Secret, PTY: p.PTY, Stdin: true,
		Background: true, Type: "bash", RequestID: p.RequestID, On: p.On, NotifyOn: p.NotifyOn, NotifyQuietMS: p.NotifyQuietMS,
	}
}

// Check refuses what no daemon could be given.
func (p *DaemonStartParams) Check() error {
	return cmp.Or(new(p.Process()).Check(), p.DaemonSpec.Check())
}

// DaemonRef names one daemon.
type DaemonRef struct {
	JobID string `json:"job_id" required:"true" help:"the daemon's id"`
}

// DaemonWaitParams waits for a line of a daemon's output.
type DaemonWaitParams struct {
	DaemonRef
	Pattern   string `json:"pattern" required:"true" help:"a regular expression for the line, or for a prompt"`
	Offset    int64  `json:"offset,omitempty" help:"the byte of output from which to look, such as an earlier next_offset, or the offset that input returned"`
	TimeoutMS *int64 `json:"timeout_ms,omitempty" default:"60000" help:"give up after this many milliseconds"`
}

// DaemonWaitReply has neither a match nor TimedOut if the daemon ended first.
type DaemonWaitReply struct {
	Job      Job  `json:"job"`
	TimedOut bool `json:"timed_out"` // timeout_ms passed first
	Match
}

// DaemonRestartParams starts a daemon again, under the same id.
type DaemonRestartParams struct {
	DaemonRef
	Env    map[string]string `json:"env,omitempty" help:"for a daemon that has ended, whose values were not kept: NAME=value (repeatable)"`
	Secret map[string]string `json:"secret,omitempty" secret:"true" help:"likewise for its secrets: NAME or NAME=value (repeatable)"`
}

// Check refuses what no process could be given.
func (p *DaemonRestartParams) Check() error {
	return CheckVariables(p.Env, p.Secret)
}

// DaemonReply is a daemon that is ready, has exited, or has had two seconds.
type DaemonReply struct {
	Job
	JobID string `json:"job_id"`
	Duplicates
}

// DaemonList is a page of daemons, newest first.
type DaemonList struct {
	Daemons []Job `json:"daemons"`
	Page
}

// DaemonEvent is what a daemon's notice tells of.
type DaemonEvent string

// The events.
const (
	DaemonReady      DaemonEvent = "ready"
	DaemonNotReady   DaemonEvent = "not_ready"  // ready_timeout_ms has passed; it runs on
	DaemonRestarting DaemonEvent = "restarting" // it exited, and its policy starts it again
	DaemonExited     DaemonEvent = "exited"     // for good, and unasked
)

// Exit reports whether the event is the end of a process.
func (e DaemonEvent) Exit() bool { return e == DaemonRestarting || e == DaemonExited }

// DaemonNotice is the part of a Result that makes it a daemon's notice. A daemon
// has many, so each is stored and consumed under an id of its own. That is its
// JobID too, except in a Batch, where the daemon's is.
type DaemonNotice struct {
	NoticeID       string      `json:"notice_id,omitempty"` // set for a daemon's notice: its own id, by which it is rejected
	DaemonID       string      `json:"daemon_id,omitempty"`
	DaemonEvent    DaemonEvent `json:"daemon_event,omitempty"`
	DaemonPort     int         `json:"daemon_port,omitempty"`
	DaemonURL      string      `json:"daemon_url,omitempty"`
	DaemonRestarts int         `json:"daemon_restarts,omitempty"`
}
