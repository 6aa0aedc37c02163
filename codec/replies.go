package codec

// Page says which part of a list a reply holds.
type Page struct {
	Total   int  `json:"total"`    // the entries of the whole list
	Offset  int  `json:"offset"`   // how many were skipped
	Limit   int  `json:"limit"`    // the most that this page could have
	HasMore bool `json:"has_more"` // there are entries after this page
}

// Page describes a page of count entries out of total.
func (p Paging) Page(count, total int) Page {
	return Page{Total: total, Offset: p.Offset, Limit: p.Limit, HasMore: p.Offset < total-count}
}

// Taken is the part of a reply that may carry one job's result.
type Taken struct {
	OutputTail *string `json:"output_tail,omitempty"` // set once the job has ended
	// Consumed says that this call was given the result, and no other will be.
	// It is not offered again once DeliveryID has been acknowledged.
	Consumed   bool    `json:"consumed"`
	Result     *Result `json:"result,omitempty"`      // the result, if this call was given it
	DeliveryID string  `json:"delivery_id,omitempty"` // the id to acknowledge
}

// Delivery returns the id to acknowledge, or "".
func (t *Taken) Delivery() string { return t.DeliveryID }

// Carried returns the result in the reply, if there is one.
func (t *Taken) Carried() []Result {
	if t.Result == nil {
		return nil
	}
	return t.Result.Carried()
}

// Delivery returns the id to acknowledge, or "".
func (b *Batch) Delivery() string { return b.DeliveryID }

// StartReply is the job: at once in the background, once ended in the foreground.
type StartReply struct {
	Job
	JobID string `json:"job_id"`
	Taken
}

// WaitReply is a job that has ended, has printed the pattern, or has done neither in time.
type WaitReply struct {
	Job      Job  `json:"job"`
	TimedOut bool `json:"timed_out"` // timeout_ms passed first
	Match
	Taken
}

// Match is what a wait with a pattern found. It is empty without one.
type Match struct {
	Matched    *bool   `json:"matched,omitempty"`     // a line matched the pattern
	Line       *string `json:"line,omitempty"`        // that line
	NextOffset *int64  `json:"next_offset,omitempty"` // where the line ends
}

// JobList is a page of jobs, newest first.
type JobList struct {
	Jobs []Job `json:"jobs"`
	Page
}

// Output is part of a job's output, as text.
type Output struct {
	JobID      string `json:"job_id"`
	Content    string `json:"content"`
	Offset     int64  `json:"offset"`      // the earliest byte that can still be read
	Size       int64  `json:"size"`        // every byte produced
	Lossy      bool   `json:"lossy"`       // some were discarded
	NextOffset int64  `json:"next_offset"` // where Content ends, and so the next call's offset
}

// Chunk is exact bytes of a job's output or of an artifact.
type Chunk struct {
	Data       []byte `json:"data" nullable:"true"` // nil if there are none
	Size       int64  `json:"size"`                 // every byte produced
	Earliest   int64  `json:"earliest"`             // the first byte that can still be read
	NextOffset int64  `json:"next_offset"`          // where Data ends
	Ended      bool   `json:"ended"`                // the job had ended before this was read
	// Attempt is the attempt whose output this is, for a job with max_attempts. Each begins at offset 0.
	Attempt int `json:"attempt,omitempty"`
	// File, if set, is the output's ring file, from which the caller must read Data itself.
	File string `json:"file,omitempty"`
}

// Text is part of an artifact: Content of a text, or Data of an image or a file.
type Text struct {
	Content    string `json:"content"`
	Data       []byte `json:"data,omitempty"`
	Size       int64  `json:"size"`        // the bytes of the whole
	NextOffset int64  `json:"next_offset"` // where this piece ends; at Size, it is the last
}

// StopReply is a job that has ended.
type StopReply struct {
	Job    Job    `json:"job"`
	Detail string `json:"detail"`
}

// ForgetReply confirms that a job was erased.
type ForgetReply struct {
	JobID     string `json:"job_id"`
	Forgotten bool   `json:"forgotten"`
}

// AckReply confirms that a batch is consumed.
type AckReply struct {
	DeliveryID string `json:"delivery_id"`
	Consumed   bool   `json:"consumed"` // false if an earlier ack already had
}

// Session is the state of one session.
type Session struct {
	Session   string      `json:"session"`             // its name
	Epoch     uint64      `json:"epoch"`               // the number of its conversation
	Quiescent bool        `json:"quiescent"`           // no job runs, and no result waits
	Running   int         `json:"running"`             // its jobs that have not ended
	Pending   int         `json:"pending"`             // what waits to be consumed
	Messages  int         `json:"messages"`            // how many of those pending are messages
	Announced int         `json:"announced,omitempty"` // and how many are the rest of a group that has been reported
	Yield     *YieldState `json:"yield"`               // how its latest yield stands
	Live      bool        `json:"live"`                // a sidecar serves it
	Closed    bool        `json:"closed"`
}

// SessionSummary is one line of a list of sessions.
type SessionSummary struct {
	Session string `json:"session"`
	Epoch   uint64 `json:"epoch"`
	Live    bool   `json:"live"` // a sidecar serves it
	Closed  bool   `json:"closed"`
	Host    string `json:"host"` // the machine of its sidecar
}

// SessionList is a page of sessions, by name.
type SessionList struct {
	Sessions []SessionSummary `json:"sessions"`
	Page
}

// EpochReply is a session after a change of conversation.
type EpochReply struct {
	Session string `json:"session"`
	Epoch   uint64 `json:"epoch"`
	Running int    `json:"running"`
}

// DeadList is a page of dead letters, newest first.
type DeadList struct {
	DeadLetters []DeadLetter `json:"dead_letters"`
	Page
}

// AdoptReply says where a job now belongs.
type AdoptReply struct {
	JobID   string `json:"job_id"`
	Session string `json:"session"`
	Epoch   uint64 `json:"epoch"`
}

// History is what has happened to one result.
type History struct {
	JobID  string `json:"job_id"`
	Events []Step `json:"events"`
	// Waiting is absent once nothing is left to wait for.
	Waiting *Waiting `json:"waiting,omitempty"`
}

// Step is one event of a History.
type Step struct {
	At     int64  `json:"at"` // Unix ms
	Event  string `json:"event"`
	Detail string `json:"detail"`
}
