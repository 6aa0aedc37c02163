package codec

import "cmp"

// Result is what an ended job hands its owner.
type Result struct {
	JobID       string      `json:"job_id"`   // the job; for a daemon's notice, the daemon
	AgentID     *string     `json:"agent_id"` // the job's name in its conversation
	Type        string      `json:"type"`     // as given to start
	Label       string      `json:"label"`    // the job's description
	Epoch       uint64      `json:"epoch"`    // the number of its owner's conversation
	Status      Status      `json:"status"`
	Cause       Cause       `json:"cause"`
	ExitCode    *int        `json:"exit_code"`   // nil unless its process exited by itself
	Signal      *string     `json:"signal"`      // the signal that ended it
	DurationMS  int64       `json:"duration_ms"` // how long it ran
	Result      string      `json:"result"`      // the output as text, or a preview of it and a pointer
	OutputTail  string      `json:"output_tail"` // the end of its output
	Structured  *Structured `json:"structured"`  // its JSON, which is also a worker's data; nil if it has neither that nor a schema
	Images      []Image     `json:"images"`      // those of its files that are pictures
	Patch       *Patch      `json:"patch"`       // what it changed in its checkout
	Files       []File      `json:"files"`       // what it left under $JOBCAR_ARTIFACTS, each at artifact://ID/NAME
	Detail      *string     `json:"detail"`      // more on how it ended, such as a worker's error
	Runner      string      `json:"runner"`      // the session whose sidecar ran it
	FinishedAt  int64       `json:"finished_at"` // Unix ms
	Pool        string      `json:"pool,omitempty"`
	Group       string      `json:"group,omitempty"`
	Traceparent string      `json:"traceparent,omitempty"` // W3C trace context
	// Attempts counts the attempts that were made. It is set only for a job with max_attempts.
	Attempts int `json:"attempts,omitempty"`
	// FilesURI and FileCount are set if the list of files is too long to travel with the result.
	// The client fetches the rest of it into Files, or says in FilesError why it could not.
	FilesURI   string `json:"files_uri,omitempty"`
	FileCount  int    `json:"file_count,omitempty"`  // how many files it has in all
	FilesError string `json:"files_error,omitempty"` // why a client could not fetch the whole list
	// Omitted says which of the job's artifacts could not be kept, and why.
	Omitted string `json:"omitted,omitempty"`
	// Stored says where its files are. It is only in what sidecars send each other.
	Stored *Stored `json:"-" msgpack:"stored,omitempty"`
	// Launch says how a pool's runner ran it. It too is only in what sidecars send each other.
	Launch *Launch `json:"-" msgpack:"launch,omitempty"`
	// Moved says that the result was adopted into another epoch. Its agent id may mean
	// another job there, so its pointers use JobID.
	Moved bool `json:"moved,omitempty"`
	// Sender is set if this is a message rather than a result. See Batch.Items.
	Sender *Sender `json:"sender,omitempty"`
	// Event is set if this is an event rather than a result.
	Event *EventOrigin `json:"event,omitempty"`
	DaemonNotice
	AgentReport
}

// Launch is what a job shows of its process, and its result does not. It spares the owner of a
// pool's job from asking the runner.
type Launch struct {
	Seq        uint64 `json:"seq"`
	PID        int    `json:"pid,omitempty"`
	Shell      string `json:"shell"`
	WorkingDir string `json:"dir"`
	User       string `json:"user"`
}

// ForCaller returns the result without what only sidecars send each other.
func (r Result) ForCaller() Result {
	r.Stored = nil
	r.Launch = nil
	return r
}

// About returns the id of the job or daemon that the result is about.
func (r *Result) About() string { return cmp.Or(r.DaemonID, OrZero(r.Event).JobID, r.JobID) }

// Carried returns the result itself.
func (r *Result) Carried() []Result { return []Result{*r} }

// SchemaStatus is the verdict on a job's structured output.
type SchemaStatus string

// The verdicts.
const (
	Valid   SchemaStatus = "valid"
	Invalid SchemaStatus = "invalid"
	NoData  SchemaStatus = "unavailable" // there is a schema, and nothing was written
)

// Structured is the JSON that a job wrote, and the verdict of its schema.
type Structured struct {
	Status SchemaStatus `json:"status"`
	Error  *string      `json:"error"` // why it is not valid
	Data   RawJSON      `json:"data"`  // the JSON; nil if there is none, or it is at DataURI
	// DataURI is set for data too large to travel with the result. The client
	// fetches it into Data, or says in DataError why it could not.
	DataURI   string `json:"data_uri,omitempty"`
	DataError string `json:"data_error,omitempty"` // why a client could not fetch it
	Kept      bool   `json:"kept,omitempty"`       // what the job wrote can be read at its pointer
	Size      int    `json:"size,omitempty"`       // of the data at DataURI
	Preview   string `json:"preview,omitempty"`    // of data that is not valid
}

// Image is a picture that a job made. A result holds only its DataURI, from which the
// client fetches Data.
type Image struct {
	Name      string `json:"name"`
	MIMEType  string `json:"mime_type"`
	DataURI   string `json:"data_uri"`             // the pointer with which to read it
	Size      int    `json:"size"`                 // in bytes
	Data      []byte `json:"data,omitempty"`       // filled in by a client, never by a sidecar
	DataError string `json:"data_error,omitempty"` // why a client could not fetch it
}

// Limits of a batch, whose size is that of its JSON.
const (
	MaxBatchResults = 64
	MaxBatchBytes   = 512 << 10
	// MaxBatchFetch bounds the images and data that a batch refers to, which a client
	// fetches into memory.
	MaxBatchFetch = 64 << 20
)

// Batch is one delivery. With nothing to deliver it has no DeliveryID.
type Batch struct {
	DeliveryID  string        `json:"delivery_id,omitempty"` // the id to acknowledge
	Owner       string        `json:"owner"`                 // the session
	Epoch       uint64        `json:"epoch"`                 // the number of its conversation
	Redelivered bool          `json:"redelivered"`           // some of it may have been offered before
	More        bool          `json:"more"`                  // another batch is ready
	Results     []Result      `json:"results"`
	Messages    []Message     `json:"messages"`
	Events      []Event       `json:"events"`
	Groups      []GroupReport `json:"groups,omitempty"`  // those that have results in it
	Message     *AsyncResult  `json:"message,omitempty"` // the whole batch as a notice for a model
}

// Empty reports whether there is nothing in the batch.
func (b *Batch) Empty() bool {
	return len(b.Results) == 0 && len(b.Messages) == 0 && len(b.Events) == 0
}

// MarshalJSON writes an empty batch as {"results":[]}.
func (b Batch) MarshalJSON() ([]byte, error) {
	if b.Empty() {
		return []byte(`{"results":[]}`), nil
	}
	type fields Batch
	return encodeJSON(fields(b))
}

// Reason is why a result is a dead letter.
type Reason string

// The reasons.
const (
	StaleEpoch  Reason = "stale_epoch"  // its conversation is over
	OwnerClosed Reason = "owner_closed" // its session was closed
	OwnerAbsent Reason = "owner_absent" // no sidecar served its session for absent_after
	Rejected    Reason = "rejected"     // its owner rejected it while acknowledging its batch
	// UnknownRunner occurs only on a fleet: the session has no record of giving a job to
	// the runner that sent the result.
	UnknownRunner Reason = "unknown_runner"
)

// DeadLetter is a result that could not be delivered.
type DeadLetter struct {
	JobID  string `json:"job_id"`
	Owner  string `json:"owner"`
	Epoch  uint64 `json:"epoch"`
	Reason Reason `json:"reason"`
	At     int64  `json:"at"` // Unix ms
	Result Result `json:"result"`
}
