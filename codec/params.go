package codec

import (
	"cmp"
	"strings"
	"time"

	"github.com/jobcar/jobcar/subjects"
)

// Millis converts a parameter in milliseconds. It stops at about a century,
// where a longer time would overflow.
func Millis(ms int64) time.Duration { return time.Duration(min(ms, 1<<42)) * time.Millisecond }

// Bounds of the ids and keys that callers make up.
const maxKeyBytes, maxHolderBytes = 256, 64

func checkKey(name, value string) error {
	if len(value) > maxKeyBytes {
		return InvalidArgument.Errorf("%s has %d bytes; the limit is %d", name, len(value), maxKeyBytes)
	}
	return nil
}

func checkSession(param, name string) error {
	if err := subjects.CheckName(name); name != "" && err != nil {
		return InvalidArgument.Errorf("%s: %v", param, err)
	}
	return nil
}

func checkEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return InvalidArgument.Errorf("env: %.64q is not a variable's name", name)
		}
		if strings.ContainsRune(value, 0) {
			return InvalidArgument.Errorf("env: the value of %.64q must not hold a NUL byte", name)
		}
	}
	return nil
}

// None is the parameters, or the reply, of an operation that has none.
type None struct{}

// JobRef names one job.
type JobRef struct {
	JobID string `json:"job_id" required:"true" help:"the job's id, or its agent id"`
}

// Ref returns the reference, for whichever parameters embed it.
func (r *JobRef) Ref() *JobRef { return r }

// Paging selects a page of a list.
type Paging struct {
	Limit  int `json:"limit,omitempty" default:"20" help:"the most entries to return"`
	Offset int `json:"offset,omitempty" help:"how many entries to skip"`
}

// Claim is part of every request that can be offered results.
type Claim struct {
	// Holder keeps an offer from everyone else for as long as this caller is
	// present. Without one, the next caller is offered the same batch.
	Holder string `json:"holder,omitempty"`
}

// Claimed returns the claim, for whichever parameters embed it.
func (c *Claim) Claimed() *Claim { return c }

// StartParams asks for a job.
type StartParams struct {
	Command           string            `json:"command" required:"true" help:"the shell command to run"`
	Description       string            `json:"description" required:"true" help:"what it does, in 5 to 10 words"`
	Background        bool              `json:"background,omitempty" help:"return at once; the result comes through the inbox"`
	Args              []string          `json:"args,omitempty" help:"a literal word to append to the command (repeatable)"`
	WorkingDir        string            `json:"working_dir,omitempty" help:"the directory to run in, if not the caller's"`
	Env               map[string]string `json:"env,omitempty" help:"a variable to set, as NAME=value (repeatable)"`
	MaxDurationMS     int64             `json:"max_duration_ms,omitempty" help:"end the job after this many milliseconds"`
	RequestID         string            `json:"request_id,omitempty" help:"a key that makes a repeat return the same job and run nothing"`
	On                string            `json:"on,omitempty" help:"the session whose sidecar runs the job"`
	Pool              string            `json:"pool,omitempty" help:"the pool whose first free runner runs the job"`
	QueueTimeoutMS    int64             `json:"queue_timeout_ms,omitempty" help:"end the job if no runner of the pool takes it in this many milliseconds"`
	Type              string            `json:"type,omitempty" default:"bash" oneof:"bash task eval" help:"what the job is; task is a subagent"`
	AgentID           string            `json:"agent_id,omitempty" help:"a name for it in this conversation, as in agent://NAME"`
	Schema            RawJSON           `json:"schema,omitempty" file:"true" help:"a JSON Schema for what it writes to $JOBCAR_RESULT"`
	SchemaMode        string            `json:"schema_mode,omitempty" default:"permissive" oneof:"permissive strict" help:"whether missing the schema fails the job"`
	StdinFile         string            `json:"stdin_file,omitempty" file:"true" help:"what to feed to its stdin"`
	Stdin             bool              `json:"stdin,omitempty" help:"keep its stdin open for input"`
	PTY               bool              `json:"pty,omitempty" help:"run it in a terminal, which takes input"`
	BackgroundAfterMS int64             `json:"background_after_ms,omitempty" help:"if it still runs after this many milliseconds, return as if it were in the background"`
	Traceparent       string            `json:"traceparent,omitempty" help:"W3C trace context for the job and its result (default: $TRACEPARENT)"`
	// StdinUpload stands in for a StdinFile too large for one request. See UploadParams.
	StdinUpload string `json:"stdin_upload,omitempty"`
	// Caller is filled in by a client on the sidecar's own socket. It never crosses the bus.
	Caller *Caller `json:"caller,omitempty"`
	Claim
}

// Caller is where a local job is started from.
type Caller struct {
	Dir string `json:"dir"`
	Env string `json:"env"` // NAME=value, separated by NUL
}

// Check refuses what no process could be given, and a job for two places.
func (p *StartParams) Check() error {
	switch {
	case p.On != "" && p.Pool != "":
		return InvalidArgument.Errorf("give on or pool, not both")
	case p.QueueTimeoutMS != 0 && p.Pool == "":
		return InvalidArgument.Errorf("queue_timeout_ms needs a pool")
	}
	return p.checkProcess()
}

func (p *StartParams) checkProcess() error {
	if p.Traceparent != "" && !IsTraceparent(p.Traceparent) {
		return InvalidArgument.Errorf("traceparent must be like 00-TRACE_ID-PARENT_ID-01, in lower-case hex, not %.64q", p.Traceparent)
	}
	for name, texts := range map[string][]string{"command": {p.Command}, "args": p.Args, "working_dir": {p.WorkingDir}} {
		for _, text := range texts {
			if strings.ContainsRune(text, 0) {
				return InvalidArgument.Errorf("%s must not hold a NUL byte", name)
			}
		}
	}
	if err := cmp.Or(checkEnv(p.Env), checkKey("request_id", p.RequestID)); err != nil {
		return err
	}
	if p.AgentID == Everyone || IsItemID(p.AgentID) {
		return InvalidArgument.Errorf("agent_id must not be %q, which means something else", p.AgentID)
	}
	if p.SchemaMode == "strict" && p.Schema == "" {
		return InvalidArgument.Errorf("schema_mode strict needs a schema")
	}
	return cmp.Or(checkSession("agent_id", p.AgentID), checkSession("on", p.On), checkSession("pool", p.Pool))
}

// UploadParams sends one piece of a large stdin_file ahead of its start.
type UploadParams struct {
	Upload string `json:"upload" required:"true"` // a key that the caller makes up
	Size   int64  `json:"size"`                   // of the whole
	Offset int64  `json:"offset"`
	Data   []byte `json:"data"`
}

// SubmitParams hands a job from its owner's sidecar to a runner.
type SubmitParams struct {
	StartParams
	JobID  string      `json:"job_id" required:"true"`
	Epoch  uint64      `json:"epoch" required:"true"`
	Daemon *DaemonSpec `json:"daemon,omitempty"`
	Depth  int         `json:"depth,omitempty"` // how many jobs are above it
}

// Check refuses an id that is not of the job's kind.
func (p *SubmitParams) Check() error {
	if !IsJobID(p.JobID) || IsDaemonID(p.JobID) != (p.Daemon != nil) {
		return InvalidArgument.Errorf("job_id %.64q is not an id of that kind of job", p.JobID)
	}
	if p.Daemon != nil {
		if err := Complete(p.Daemon); err != nil {
			return err
		}
	}
	return p.StartParams.Check()
}

// ListParams selects jobs.
type ListParams struct {
	Status string `json:"status,omitempty" default:"all" oneof:"all queued running stopping completed failed cancelled" help:"the status to list"`
	Paging
}

// OutputParams selects part of a job's output.
type OutputParams struct {
	JobRef
	Offset   int64 `json:"offset,omitempty" help:"the byte to start at, such as an earlier next_offset"`
	MaxBytes int64 `json:"max_bytes,omitempty" help:"the most bytes to return"`
}

// LogsParams selects exact bytes of a job's output.
type LogsParams struct {
	OutputParams
	WaitMS int64 `json:"wait_ms,omitempty" help:"wait this many milliseconds for output past offset"`
	// ByFile says that the caller can read a ring in the sidecar's home by itself.
	ByFile bool `json:"by_file,omitempty"`
}

// WaitParams waits for one job.
type WaitParams struct {
	JobRef
	TimeoutMS *int64 `json:"timeout_ms,omitempty" default:"60000" help:"give up after this many milliseconds"`
	Pattern   string `json:"pattern,omitempty" help:"also return when a line of output, or a prompt, matches this regular expression"`
	Offset    int64  `json:"offset,omitempty" help:"the byte of output from which to look for pattern, such as the offset that input returned"`
	Claim
}

// Check refuses a pattern that is none.
func (p *WaitParams) Check() error {
	if p.Pattern == "" && p.Offset != 0 {
		return InvalidArgument.Errorf("offset needs a pattern")
	}
	_, err := Pattern("pattern", p.Pattern)
	return err
}

// ReadParams names an artifact.
type ReadParams struct {
	URI    string `json:"uri" required:"true" help:"agent://ID, with ?q=.a.b or /a/b; history://ID; or history://"`
	Offset int64  `json:"offset,omitempty"`
}

// InboxParams asks for a batch.
type InboxParams struct {
	WaitMS   int64  `json:"wait_ms,omitempty" help:"wait this many milliseconds for something to arrive"`
	Peek     bool   `json:"peek,omitempty" help:"show the batch and consume nothing"`
	MaxChars int    `json:"max_chars,omitempty" help:"fit the notice into this many characters"`
	Epoch    uint64 `json:"epoch,omitempty" help:"deliver only while the session is in this epoch"`
	// Following is when a follower began, in Unix ns. Only the newest is served.
	Following int64 `json:"following,omitempty"`
	// Retry says why the holder's sink did not take the batch last time.
	Retry string `json:"retry,omitempty"`
	// Seen is a batch that the holder has passed on. It waits until that is acknowledged.
	Seen string `json:"seen,omitempty"`
	Claim
}

// MinChars is the smallest max_chars: a notice's frame and one job's id fit in it.
const MinChars = 200

// Check refuses a budget that no notice fits.
func (p *InboxParams) Check() error {
	if p.MaxChars != 0 && p.MaxChars < MinChars {
		return InvalidArgument.Errorf("max_chars must be at least %d", MinChars)
	}
	return nil
}

// AckParams consumes a batch.
type AckParams struct {
	DeliveryID string `json:"delivery_id" required:"true" help:"the batch's delivery_id"`
	// Release ends the presence of this holder, which saves it a request.
	Release string `json:"release,omitempty"`
}

// HolderLease is how long a holder on the bus stays present after its last request.
const HolderLease = 5 * time.Second

// HoldParams says that a holder is still there, or no longer is.
type HoldParams struct {
	Holder  string `json:"holder" required:"true"`
	Release bool   `json:"release,omitempty"`
}

// SessionNewParams begins a conversation.
type SessionNewParams struct {
	Reason       string `json:"reason,omitempty" default:"new" oneof:"new switch handoff" help:"why the conversation changes"`
	Conversation string `json:"conversation,omitempty" help:"a key for the conversation; going back to one brings back its results"`
	StopJobs     bool   `json:"stop_jobs,omitempty" help:"stop the jobs of earlier epochs"`
	RequestID    string `json:"request_id,omitempty"`
}

// Check bounds the keys.
func (p *SessionNewParams) Check() error {
	if err := checkKey("request_id", p.RequestID); err != nil {
		return err
	}
	return checkKey("conversation", p.Conversation)
}

// DeadListParams selects dead letters.
type DeadListParams struct {
	All bool `json:"all,omitempty" help:"list those of every session (operators)"`
	Paging
}

// AdoptParams brings a job into the current epoch.
type AdoptParams struct {
	JobRef
	From string `json:"from,omitempty" help:"the session that owns it now (operators)"`
}

// Check refuses a bad name.
func (p *AdoptParams) Check() error { return checkSession("from", p.From) }

// AdoptedParams tells a runner which epoch its owner has brought a job into.
type AdoptedParams struct {
	JobRef
	Epoch uint64 `json:"epoch" required:"true"`
}

// ReassignParams gives a job on a runner to another owner.
type ReassignParams struct {
	JobRef
	From  string `json:"from" required:"true"`
	To    string `json:"to" required:"true"`
	Epoch uint64 `json:"epoch" required:"true"`
	// Taken says that the new owner already has the job's dead letter.
	Taken bool `json:"taken,omitempty"`
}

// Check refuses a bad name.
func (p *ReassignParams) Check() error {
	return cmp.Or(checkSession("to", subjects.Name(p.To)), checkSession("to", subjects.Host(p.To)))
}

// ShutdownParams ends a sidecar.
type ShutdownParams struct {
	StopJobs bool `json:"stop_jobs,omitempty"`
}
