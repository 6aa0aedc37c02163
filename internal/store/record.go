package store

import (
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// Stage is how far an ended job's result has come, as its runner sees it.
type Stage int

// The stages.
const (
	Unpublished Stage = iota
	Published         // JetStream has it, but its owner has not been seen
	Handed            // its owner was seen alive, or it is a dead letter
)

// Record is all that a sidecar keeps of a job. It never holds an environment.
type Record struct {
	ID string `json:"id"`
	// Owner is a session's name, or the address of a job's session that is served elsewhere.
	Owner     string `json:"owner"`
	Ownerless bool   `json:"ownerless,omitempty"` // Owner is then the runner
	Epoch     uint64 `json:"epoch"`
	// Starter is the first owner of a job that has moved, and still its $JOBCAR_PARENT.
	Starter string `json:"starter,omitempty"`
	Adopted uint64 `json:"adopted,omitempty"` // the epoch that it was brought into since
	// Keys are those under which a repeated request finds this job.
	Keys []string `json:"keys,omitempty"`
	// Order places it among this store's records, Seq among its runner's.
	Order  uint64 `json:"order"`
	Seq    uint64 `json:"seq"`
	Runner string `json:"runner"`
	Remote bool   `json:"remote,omitempty"` // another sidecar runs it; this is the owner's note

	// Pool is the one that the job went through. The rest is for the owner's note.
	Pool           string        `json:"pool,omitempty"`
	Submitted      bool          `json:"submitted,omitempty"` // the pool has it
	Place          string        `json:"place,omitempty"`     // where it waits in the pool's queue, so that it can be removed
	ClaimedAt      int64         `json:"claimed,omitempty"`   // when the owner learnt of its runner
	QueueTimeoutMS int64         `json:"queue_ms,omitempty"`
	Judged         bool          `json:"judged,omitempty"` // its outcome is the owner's verdict, which the owner publishes
	Late           *codec.Result `json:"late,omitempty"`

	Trace         string   `json:"trace,omitempty"`
	Description   string   `json:"description"`
	Command       string   `json:"command"`
	Args          []string `json:"args,omitempty"`
	Shell         string   `json:"shell"`
	RemoteArgv    []string `json:"argv,omitempty"`    // in place of Shell and Args
	Sandbox       []string `json:"sandbox,omitempty"` // see codec.Caller
	Dir           string   `json:"dir"`
	User          string   `json:"user"`
	Background    bool     `json:"background,omitempty"`
	MaxDurationMS int64    `json:"max_ms,omitempty"`

	Type      string `json:"type,omitempty"`
	AgentID   string `json:"agent,omitempty"`
	HasSchema bool   `json:"schema,omitempty"`
	Strict    bool   `json:"strict,omitempty"`
	HasStdin  bool   `json:"stdin,omitempty"`
	OpenStdin bool   `json:"open_stdin,omitempty"`
	PTY       bool   `json:"pty,omitempty"`
	Moved     bool   `json:"moved,omitempty"`    // to another owner, for whom its agent id is no name
	Depth     int    `json:"depth,omitempty"`    // how many jobs are above it
	Function  bool   `json:"function,omitempty"` // it runs in the sidecar's process
	Hosted    bool   `json:"hosted,omitempty"`   // its own session is open
	// Sender marks a message, which is delivered as an ended job's result is.
	Sender *codec.Sender `json:"sender,omitempty"`
	// Notice marks a daemon's notice, which is too.
	Notice *codec.DaemonNotice `json:"notice,omitempty"`
	Daemon *Daemon             `json:"daemon,omitempty"`

	Status     codec.Status   `json:"status"`
	WasQueued  bool           `json:"was_queued,omitempty"`
	Keeper     string         `json:"keeper,omitempty"` // the instance that was to spawn it
	Process    proc.ID        `json:"process"`
	AcceptedAt int64          `json:"accepted"` // Unix ms, as are all times here
	StartedAt  int64          `json:"started,omitempty"`
	FinishedAt int64          `json:"finished,omitempty"`
	Outcome    *codec.Outcome `json:"outcome,omitempty"`

	Stage       Stage `json:"stage,omitempty"`
	PublishedAt int64 `json:"published,omitempty"`
	ConsumedAt  int64 `json:"consumed,omitempty"`
	ExpiresAt   int64 `json:"expires,omitempty"`
	Dead        bool  `json:"dead,omitempty"`    // its result is a dead letter
	Evicted     bool  `json:"evicted,omitempty"` // its output made way for others'
	Long        bool  `json:"long,omitempty"`    // its result points to a file
	FileBytes   int64 `json:"bytes,omitempty"`   // of its output and artifacts
}

// Text is the part of a result that comes from the job's output and artifacts.
type Text struct {
	Result string `json:"result,omitempty"`
	Tail   string `json:"tail,omitempty"`

	Structured *codec.Structured `json:"structured,omitempty"`
	Images     []codec.Image     `json:"images,omitempty"`
	Omitted    string            `json:"omitted,omitempty"`
}

// AgentKey is the key under which an agent id finds its job.
func AgentKey(owner string, epoch uint64, agentID string) string {
	return fmt.Sprintf("%s/agent/%d/%s", owner, epoch, agentID)
}

func (r *Record) allKeys() []string {
	if r.AgentID == "" || r.Moved {
		return r.Keys
	}
	return append([]string{AgentKey(r.Owner, r.Epoch, r.AgentID)}, r.Keys...)
}

// Script is what the shell is given: the command, then each argument quoted.
func Script(command string, args []string) string {
	if len(args) == 0 {
		return command
	}
	// After a final newline the first argument would be run as a command.
	return strings.TrimRight(command, " \t\r\n") + " " + shellescape.QuoteCommand(args)
}

// LatestEpoch returns the epoch that the job was started in, or since adopted into.
func (r *Record) LatestEpoch() uint64 { return max(r.Epoch, r.Adopted) }

// Argv returns the command as executed.
func (r *Record) Argv() []string {
	if r.Remote || r.Function {
		return append([]string{}, r.RemoteArgv...)
	}
	return []string{r.Shell, "-c", Script(r.Command, r.Args)}
}

// Job returns the record as callers see it.
func (r *Record) Job() codec.Job {
	job := codec.Job{
		ID: r.ID, Kind: codec.JobKind, PTY: r.PTY, Type: r.Type, AgentID: protocol.OrNil(r.AgentID), Status: r.Status, Description: r.Description, Background: r.Background,
		Command: r.Command, CommandArgv: r.Argv(), WorkingDir: r.Dir, User: r.User,
		PID: protocol.OrNil(r.Process.PID), PGID: protocol.OrNil(r.Process.PID),
		StartedAt: protocol.OrNil(r.StartedAt), Seq: protocol.OrNil(r.Seq), Runner: protocol.OrNil(r.Runner), Epoch: r.LatestEpoch(),
		Pool: r.Pool, Traceparent: r.Trace, LateResult: r.Late, Sandboxed: len(r.Sandbox) > 0,
	}
	job.CommandLine = shellescape.QuoteCommand(job.CommandArgv)
	if !r.Ownerless {
		job.SessionID = new(subjects.Name(r.Owner))
	}
	if r.Daemon != nil {
		r.Daemon.describe(&job)
	}
	if o := r.Outcome; o != nil {
		job.FinishedAt = new(r.FinishedAt)
		job.DurationMS = new(r.durationMS())
		job.Cause = new(o.Cause)
		job.ExitCode = o.ExitCode
		job.Signal = protocol.OrNil(o.Signal)
		job.Detail = protocol.OrNil(o.Detail)
	}
	return job
}

// Result returns the result of an ended job.
func (r *Record) Result(text Text) codec.Result {
	status := r.Status
	if r.Notice != nil && !r.Notice.DaemonEvent.Exit() {
		status = codec.Running
	}
	return codec.Result{
		JobID: r.ID, Type: r.Type, AgentID: protocol.OrNil(r.AgentID), Sender: r.Sender, Moved: r.Moved && r.AgentID != "", Label: r.Description, Epoch: r.Epoch, Runner: r.Runner,
		DaemonNotice: codec.OrZero(r.Notice), Status: status, Cause: r.Outcome.Cause, ExitCode: r.Outcome.ExitCode,
		Signal: protocol.OrNil(r.Outcome.Signal), Detail: protocol.OrNil(r.Outcome.Detail),
		DurationMS: r.durationMS(), FinishedAt: r.FinishedAt, Pool: r.Pool, Traceparent: r.Trace,
		Result: text.Result, OutputTail: text.Tail, Structured: text.Structured, Images: append([]codec.Image{}, text.Images...), Omitted: text.Omitted,
	}
}

func (r *Record) durationMS() int64 {
	if r.StartedAt == 0 {
		return 0
	}
	return max(0, r.FinishedAt-r.StartedAt)
}

// Steps returns the job's history up to its end.
func (r *Record) Steps() (steps []codec.Step) {
	if r.Sender != nil {
		return []codec.Step{{At: r.FinishedAt, Event: "sent", Detail: fmt.Sprintf("by %s, to %s in epoch %d", r.Sender.From, r.Owner, r.Epoch)}}
	}
	if r.Notice != nil {
		return []codec.Step{{At: r.FinishedAt, Event: string(r.Notice.DaemonEvent), Detail: fmt.Sprintf("daemon %s, on %s", r.Notice.DaemonID, r.Runner)}}
	}
	if r.Pool != "" && (r.Remote || r.QueueTimeoutMS != 0) {
		steps = append(steps, codec.Step{At: r.AcceptedAt, Event: "queued", Detail: "in pool " + r.Pool})
	} else if r.Status == codec.Queued || r.WasQueued {
		steps = append(steps, codec.Step{At: r.AcceptedAt, Event: "queued", Detail: "on " + r.Runner})
	}
	if r.StartedAt != 0 {
		steps = append(steps, codec.Step{At: r.StartedAt, Event: "started", Detail: fmt.Sprintf("on %s, for %s in epoch %d", r.Runner, r.Owner, r.Epoch)})
	}
	if r.Outcome != nil {
		steps = append(steps, codec.Step{At: r.FinishedAt, Event: "ended", Detail: fmt.Sprintf("%s (%s)", r.Status, r.Outcome.Cause)})
	}
	return steps
}

// IsJob reports whether the record is a job's or a daemon's, and not only
// something to deliver.
func (r *Record) IsJob() bool { return r.Sender == nil && r.Notice == nil }

// Settled reports whether nothing is left to do for the job but keep it.
func (r *Record) Settled() bool {
	return r.Status.Ended() && !r.Hosted && (r.Remote && !r.Judged || r.Stage == Handed)
}
