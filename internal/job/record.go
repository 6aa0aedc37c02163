// Package job defines the record that a sidecar keeps of each job, daemon,
// message, notice and event, and how callers see it. It does no I/O.
//
// A Record has six parts. control.Starter makes it, and after that each part has one main writer:
//
//	Spec       what to run; set by control.Starter; only its watch changes later
//	Ownership  whose it is; set by control.Starter, and changed by adoption
//	State      how far it has run; runner.Runner, or remote.Records for a remote job
//	Placement  where it runs; remote.Records
//	Delivery   how far its result has got, and when it expires; package retention
//	Deferral   what it waits for, and its earlier attempts; package deferred
//
// The parts are embedded, so they are stored as one flat map. The json tags are
// that stored format, and must not change. All times are Unix milliseconds.
package job

import (
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/proc"
)

// Record is all that a sidecar keeps of a job, or of another Kind. It never holds
// an environment, which may have secrets.
type Record struct {
	ID string `json:"id"`
	// Keys are those under which a repeated request finds this record. See RequestKeys.
	Keys []string `json:"keys,omitempty"`
	// Order is its position among this store's records, and Seq among its runner's.
	Order uint64 `json:"order"`
	Seq   uint64 `json:"seq"`

	Spec
	Ownership
	State
	Placement
	Delivery
	Deferral

	// At most one of these is set, and it decides the record's Kind.
	Function bool                `json:"function,omitempty"`
	Lease    *Lease              `json:"lease,omitempty"`
	Daemon   *Daemon             `json:"daemon,omitempty"`
	Sender   *codec.Sender       `json:"sender,omitempty"`
	Notice   *codec.DaemonNotice `json:"notice,omitempty"`
	Event    *codec.EventOrigin  `json:"event,omitempty"`
}

// Ownership says which session, and which of its conversations, gets the result.
type Ownership struct {
	// Owner is a session's name, or the address of a job's session that another sidecar serves.
	Owner string `json:"owner"`
	// Ownerless says that an operator started it. Owner is then the runner.
	Ownerless bool   `json:"ownerless,omitempty"`
	Epoch     uint64 `json:"epoch"`
	// Adopted is the later epoch that it has been adopted into, if any.
	Adopted uint64 `json:"adopted,omitempty"`
	// Moved says that it has been given to another owner, who cannot use its agent id.
	Moved bool `json:"moved,omitempty"`
	// Starter is the first owner of a job that has moved. It is still the job's $JOBCAR_PARENT.
	Starter string `json:"starter,omitempty"`
	// Depth is the number of jobs above it: 1 for a job that a job started.
	Depth int `json:"depth,omitempty"`
}

// LatestEpoch returns the epoch that the job was started in, or since adopted into.
func (o Ownership) LatestEpoch() uint64 { return max(o.Epoch, o.Adopted) }

// State is how far a job has run.
type State struct {
	Status    codec.Status `json:"status"`
	WasQueued bool         `json:"was_queued,omitempty"`
	// InputUnsynced says that its scratch files were not synced, since its group's plan has their content.
	InputUnsynced bool `json:"input_unsynced,omitempty"`
	// Keeper is the instance of the keeper that was told to spawn it.
	Keeper     string         `json:"keeper,omitempty"`
	Process    proc.ID        `json:"process"`
	AcceptedAt int64          `json:"accepted"`
	StartedAt  int64          `json:"started,omitempty"`
	FinishedAt int64          `json:"finished,omitempty"`
	Outcome    *codec.Outcome `json:"outcome,omitempty"`
	// Hosted says that the job's own session is open, and so has to be closed.
	Hosted bool `json:"hosted,omitempty"`
	// HasEvents says that the job has had an event, which its result must not overtake.
	HasEvents bool `json:"has_events,omitempty"`
}

// End records the job's outcome.
func (s *State) End(outcome codec.Outcome, at int64) {
	s.Status = outcome.Status()
	s.Outcome = &outcome
	s.FinishedAt = at
}

// Placement says where a job runs.
type Placement struct {
	// Runner is the session whose sidecar runs it. It is empty while the job waits in a pool.
	Runner string `json:"runner"`
	// Pool is the pool that it went through, if any.
	Pool string `json:"pool,omitempty"`
	// InOldHome says that it ran in a home which the session has left, and its files are there.
	InOldHome bool `json:"in_old_home,omitempty"`
	// Remote says that this is the owner's record of a job that it has sent away.
	// The fields below are set only in such a record.
	Remote bool `json:"remote,omitempty"`

	// Submitted says that the pool's queue has it, and QueuePosition says where.
	Submitted      bool   `json:"submitted,omitempty"`
	QueuePosition  string `json:"place,omitempty"`
	QueueTimeoutMS int64  `json:"queue_ms,omitempty"`
	// ClaimedAt is when the owner learnt which runner had claimed it.
	ClaimedAt int64 `json:"claimed,omitempty"`
	// LeaseMS is the lease of the worker that has claimed it.
	LeaseMS int64 `json:"lease_ms,omitempty"`
	// RemoteArgv is the command line as its runner reported it.
	RemoteArgv []string `json:"argv,omitempty"`
	// EndedByOwner says that the owner decided the outcome, such as lost, and
	// publishes the result itself. LateResult is the runner's, if it came after all.
	EndedByOwner bool          `json:"judged,omitempty"`
	LateResult   *codec.Result `json:"late,omitempty"`
}

// Stage is how far an ended job's result has got, as its runner sees it.
type Stage int

// The stages, in order.
const (
	Unpublished Stage = iota
	Published         // JetStream has it, but its owner has not been seen alive
	HandedOver        // its owner was seen alive, or it is a dead letter
)

// Delivery is what has become of an ended job's result and files. The owner's
// ledger decides what is consumed or dead; this copy only decides how long they are kept.
type Delivery struct {
	Stage       Stage `json:"stage,omitempty"`
	PublishedAt int64 `json:"published,omitempty"`
	ConsumedAt  int64 `json:"consumed,omitempty"`
	ExpiresAt   int64 `json:"expires,omitempty"`
	// Dead says that its result is a dead letter.
	Dead bool `json:"dead,omitempty"`
	// Stub says that the record was made after a move, without the job's result.
	Stub bool `json:"stub,omitempty"`
	// Evicted says that its files were removed to stay under max_disk, or are InOldHome.
	Evicted bool `json:"evicted,omitempty"`
	// Truncated says that its result has only part of its text, and points to a file.
	Truncated bool `json:"long,omitempty"`
	// FileBytes is the size of its output and artifacts.
	FileBytes int64 `json:"bytes,omitempty"`
	// Shipped is the body on the server that has its result's parts. Its owner's record has
	// it until it is removed. Its runner's has it while it is being stored, as far as that has got.
	Shipped *codec.Body `json:"shipped,omitempty"`
}

// Text is the part of a result that comes from the job's output and artifacts.
// It is stored apart from the Record, which is read far more often.
type Text struct {
	Result     string             `json:"result,omitempty"`
	Tail       string             `json:"tail,omitempty"`
	Structured *codec.Structured  `json:"structured,omitempty"`
	Images     []codec.Image      `json:"images,omitempty"`
	Patch      *codec.Patch       `json:"patch,omitempty"`
	Files      []codec.File       `json:"files,omitempty"`
	FilesURI   string             `json:"files_uri,omitempty"` // set, with FileCount, if Files has only the first
	FileCount  int                `json:"file_count,omitempty"`
	Omitted    string             `json:"omitted,omitempty"`
	Stored     *codec.Stored      `json:"stored,omitempty"`
	Agent      *codec.AgentReport `json:"agent,omitempty"`
	// Queued is the job's message in its pool's queue, if its owner keeps a copy. The result replaces it.
	Queued []byte `json:"queued,omitempty"`
}

// Ended reports whether the record has its result. A message always has.
func (r *Record) Ended() bool { return r.Kind() == KindMessage || r.Status.Ended() }

// PublishedHere reports whether it is this sidecar that publishes the result.
func (r *Record) PublishedHere() bool { return !r.Remote || r.EndedByOwner }

// Settled reports whether nothing is left to do for the record but keep it until it expires.
func (r *Record) Settled() bool {
	return r.Ended() && !r.Hosted && (!r.PublishedHere() || r.Stage == HandedOver)
}

// InPool reports whether, as far as its owner knows, no runner has started a remote job.
func (r *Record) InPool() bool {
	return r.Remote && (r.Runner == "" || r.Sending || (r.Pool != "" && r.Status == codec.Queued))
}

// Partial reports whether the record of a remote job was completed from a result
// without a Launch, and from nothing else. It then has no pid or command line.
func (r *Record) Partial() bool {
	return r.Remote && r.Seq == 0 && r.Ended() && !r.EndedByOwner && r.IsJob() && !r.ForWorker
}

// Files returns where the job's files are in a home: in the directory of its runner.
// local is the directory of the session whose store has the record.
func (r *Record) Files(h home.Home, local home.Session) home.Job {
	files := home.Job{Session: local, ID: r.ID, AgentID: r.AgentID, Confined: r.Enclosed(), Masked: r.HasSecrets()}
	if r.Remote {
		files.Session = h.Session(r.Runner)
	}
	return files
}

// NotFound returns the error for a job that does not exist, or is not the caller's.
func NotFound(id string) error {
	return codec.NotFound.Errorf("this session has no job %.64q; `jobcar list` shows its jobs", id)
}

// Now returns the current time as records hold it.
func Now() int64 { return time.Now().UnixMilli() }

// Forever stands for no timeout.
const Forever = 100 * 365 * 24 * time.Hour
