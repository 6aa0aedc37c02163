package codec

// Status is the stage that a job has reached.
type Status string

// The statuses. The last three are final.
const (
	Queued        Status = "queued"
	PortDetecting Status = "port_detecting" // a daemon that is not ready yet
	Running       Status = "running"
	Stopping      Status = "stopping"
	Completed     Status = "completed"
	Failed        Status = "failed"
	Cancelled     Status = "cancelled"
)

// Ended reports whether the status is final.
func (s Status) Ended() bool { return s == Completed || s == Failed || s == Cancelled }

// Cause is why a job ended.
type Cause string

// The causes.
const (
	Exited      Cause = "exited"       // the main process exited by itself
	Signalled   Cause = "signalled"    // by a signal that jobcar did not send
	Timeout     Cause = "timeout"      // max_duration_ms passed
	Stopped     Cause = "stopped"      // somebody asked
	SpawnFailed Cause = "spawn_failed" // it could not be started
	Schema      Cause = "schema"       // a strict schema was not met
	AgentFailed Cause = "agent"        // a coding agent did not finish its turn; Detail says why
	Lost        Cause = "lost"         // its outcome cannot be known
	Dependency  Cause = "dependency"   // a job in its after did not complete
)

// Outcome is how a job ended. It alone decides the final status.
type Outcome struct {
	Cause    Cause  `json:"cause"`
	ExitCode *int   `json:"exit_code,omitempty"`
	Signal   string `json:"signal,omitempty"`
	Detail   string `json:"detail,omitempty"`
}

// Status returns the status of a job that ended this way.
func (o Outcome) Status() Status {
	switch {
	case o.Cause == Stopped || o.Cause == Dependency:
		return Cancelled
	case o.Cause == Exited && o.ExitCode != nil && *o.ExitCode == 0:
		return Completed
	default:
		return Failed
	}
}

// The kinds of Job.
const (
	JobKind    = "job"
	DaemonKind = "daemon"
)

// Job is a job or a daemon as callers see it. A field is nil until its value is known.
type Job struct {
	ID          string   `json:"id"` // its id
	Kind        string   `json:"kind" oneof:"job daemon"`
	SessionID   *string  `json:"session_id"` // the owner; nil for an ownerless job
	Status      Status   `json:"status"`
	Description string   `json:"description"`  // what it does, as given to start
	Background  bool     `json:"background"`   // nobody waits for it, so its result goes to the inbox
	Command     string   `json:"command"`      // empty for a worker's task
	CommandArgv []string `json:"command_argv"` // the program and arguments that run it
	CommandLine string   `json:"command_line"` // those, quoted for a shell
	WorkingDir  string   `json:"working_dir"`  // on its runner's machine
	PID         *int     `json:"pid"`          // its main process
	PGID        *int     `json:"pgid"`         // its process group
	User        string   `json:"user"`         // the account that it runs as
	StartedAt   *int64   `json:"started_at"`   // Unix ms
	FinishedAt  *int64   `json:"finished_at"`  // Unix ms
	DurationMS  *int64   `json:"duration_ms"`  // how long it ran
	ExitCode    *int     `json:"exit_code"`    // nil unless its process has exited by itself
	Signal      *string  `json:"signal"`       // the signal that ended it
	Detail      *string  `json:"detail"`       // more on how it ended, or on a daemon's state
	Seq         *uint64  `json:"seq"`          // its position among its runner's jobs
	Cause       *Cause   `json:"cause"`
	Type        string   `json:"type"`                // as given to start
	AgentID     *string  `json:"agent_id"`            // its name in its conversation
	Runner      *string  `json:"runner"`              // the session whose sidecar runs it; nil while it waits in a pool
	Epoch       uint64   `json:"epoch"`               // the number of its owner's conversation
	PTY         bool     `json:"pty,omitempty"`       // it runs in a terminal
	Sandboxed   bool     `json:"sandboxed,omitempty"` // it runs in its caller's sandbox
	Agent       string   `json:"agent,omitempty"`     // the coding agent that it runs
	Permit      string   `json:"permit,omitempty"`    // which of that agent's requests are granted
	Pool        string   `json:"pool,omitempty"`
	Group       string   `json:"group,omitempty"`
	Traceparent string   `json:"traceparent,omitempty"` // W3C trace context
	Priority    string   `json:"priority,omitempty"`
	After       []string `json:"after,omitempty"` // the jobs that must complete first
	// WaitingFor are the jobs of After that have yet to complete.
	WaitingFor []string `json:"waiting_for,omitempty"`
	// RetryAt is set between two attempts: the earliest time for the next, in Unix ms.
	RetryAt int64 `json:"retry_at,omitempty"`
	// Attempts counts the attempts that have begun. It is set only with MaxAttempts.
	Attempts    int `json:"attempts,omitempty"`
	MaxAttempts int `json:"max_attempts,omitempty"`
	// LateResult is an outcome that came after the job had been called lost.
	LateResult *Result `json:"late_result,omitempty"`

	DaemonReady    *bool   `json:"daemon_ready"`    // nil for a job, as are the other fields of a daemon
	DaemonPort     *int    `json:"daemon_port"`     // the TCP port that it listens on
	DaemonURL      *string `json:"daemon_url"`      // as seen from its runner's machine
	DaemonRestarts *int    `json:"daemon_restarts"` // how often it has been started again
}

// OrZero returns what p points to, or the zero value for nil.
func OrZero[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
