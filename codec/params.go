package codec

import (
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// maxKeyBytes bounds the ids and keys that callers make up.
const maxKeyBytes = 256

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

// Holding is part of every request that can be offered results.
type Holding struct {
	// Holder keeps an offer from everyone else for as long as this caller is
	// present. Without one, the next caller is offered the same batch.
	Holder string `json:"holder,omitempty"`
}

// Held returns it, for whichever parameters embed it.
func (c *Holding) Held() *Holding { return c }

// ListParams selects jobs.
type ListParams struct {
	Status string `json:"status,omitempty" default:"all" oneof:"all queued running stopping completed failed cancelled" help:"the status to list"`
	Group  string `json:"group,omitempty" help:"list only the jobs of this group"`
	Paging
}

// OutputParams selects part of a job's output.
type OutputParams struct {
	JobRef
	Offset   int64  `json:"offset,omitempty" help:"the byte to start at, such as an earlier next_offset"`
	MaxBytes int64  `json:"max_bytes,omitempty" help:"the most bytes to return"`
	Grep     string `json:"grep,omitempty" help:"return the lines that match this regular expression, numbered"`
	Around   int    `json:"around,omitempty" help:"with grep, also this many lines on each side of a match"`
	Lines    *int   `json:"lines,omitempty" help:"return only this many of the last lines, or with grep of the last matches"`
	Screen   bool   `json:"screen,omitempty" help:"return what a terminal shows now"`
}

// LogsParams selects exact bytes of a job's output.
type LogsParams struct {
	OutputParams
	WaitMS int64 `json:"wait_ms,omitempty" help:"wait this many milliseconds for output past offset"`
	// Attempt, if set, is the attempt that Offset is in. If another has begun, the call does not wait.
	Attempt int `json:"attempt,omitempty"`
	// ByFile says that the caller can read the output's file in the sidecar's home itself.
	ByFile bool `json:"by_file,omitempty"`
}

// WaitParams waits for one job.
type WaitParams struct {
	JobRef
	TimeoutMS *int64 `json:"timeout_ms,omitempty" default:"60000" help:"give up after this many milliseconds"`
	Pattern   string `json:"pattern,omitempty" help:"also return when a line of output, or a prompt, matches this regular expression"`
	Offset    int64  `json:"offset,omitempty" help:"the byte of output from which to look for pattern, such as the offset that input returned"`
	Peek      bool   `json:"peek,omitempty" help:"consume nothing, so that the result still comes through the inbox"`
	Holding
}

// Check refuses an invalid pattern, and an offset without a pattern.
func (p *WaitParams) Check() error {
	if p.Pattern == "" && p.Offset != 0 {
		return InvalidArgument.Errorf("offset needs a pattern")
	}
	_, err := Pattern("pattern", p.Pattern)
	return err
}

// ReadParams names an artifact.
type ReadParams struct {
	URI    string `json:"uri" required:"true" help:"agent://ID, with ?q=.a.b or /a/b; artifact://ID/NAME; history://ID; or history://"`
	Offset int64  `json:"offset,omitempty"` // the byte to start at, such as an earlier next_offset
}

// InboxParams asks for a batch.
type InboxParams struct {
	WaitMS   int64  `json:"wait_ms,omitempty" help:"wait this many milliseconds for something to arrive"`
	Peek     bool   `json:"peek,omitempty" help:"show the batch and consume nothing"`
	MaxChars int    `json:"max_chars,omitempty" help:"fit the notice into this many characters"`
	Limit    int    `json:"limit,omitempty" help:"the most items to put in a new batch"`
	Epoch    uint64 `json:"epoch,omitempty" help:"deliver only while the session is in this epoch"`
	// Following is when this follower began, in Unix ns. Only the newest follower is served.
	Following int64 `json:"following,omitempty"`
	// Retry is the error with which the holder failed to deliver the batch last time.
	Retry string `json:"retry,omitempty"`
	// Seen is the id of a batch that the caller has already passed on. The call does not
	// return that batch again, but waits until it is acknowledged.
	Seen string `json:"seen,omitempty"`
	// GroupsOnce asks for only the first batch of each group. The rest is left for group_wait,
	// so that a group wakes a harness once.
	GroupsOnce bool `json:"groups_once,omitempty"`
	Holding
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
	Reject     IDList `json:"reject,omitempty" help:"a job or message of the batch to make a dead letter, and not consume (repeatable)"`
	// Release names a holder that is finished, which saves it a separate request to say so.
	Release string `json:"release,omitempty"`
}

// SessionNewParams begins a conversation.
type SessionNewParams struct {
	Reason       string `json:"reason,omitempty" default:"new" oneof:"new switch handoff" help:"why the conversation changes"`
	Conversation string `json:"conversation,omitempty" help:"a key for the conversation; going back to one brings back its results"`
	StopJobs     bool   `json:"stop_jobs,omitempty" help:"stop the jobs of earlier epochs"`
	RequestID    string `json:"request_id,omitempty"` // a key that makes a repeat begin no further conversation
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

// RandomToken returns a short unique string of lower-case letters and digits, such
// as a request_id needs.
func RandomToken() string { return ids.RandomToken() }
