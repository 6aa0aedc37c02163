package codec

import "encoding/json"

// Result is what an ended job hands its owner.
type Result struct {
	JobID      string      `json:"job_id"`
	AgentID    *string     `json:"agent_id"`
	Type       string      `json:"type"`
	Label      string      `json:"label"` // the job's description
	Epoch      uint64      `json:"epoch"`
	Status     Status      `json:"status"`
	Cause      Cause       `json:"cause"`
	ExitCode   *int        `json:"exit_code"`
	Signal     *string     `json:"signal"`
	DurationMS int64       `json:"duration_ms"`
	Result     string      `json:"result"` // the output as text, or a preview of it and a pointer
	OutputTail string      `json:"output_tail"`
	Structured *Structured `json:"structured"`
	Images     []Image     `json:"images"`
	Detail     *string     `json:"detail"`
	Runner     string      `json:"runner"`
	FinishedAt int64       `json:"finished_at"` // Unix ms
}

// Structured is the JSON that a job wrote, and the verdict of its schema.
type Structured struct {
	Status string          `json:"status"`
	Error  *string         `json:"error"`
	Data   json.RawMessage `json:"data"`
}

// Image is a picture that a job made.
type Image struct {
	MIMEType string `json:"mime_type"`
	DataURI  string `json:"data_uri"`
}

// Limits of a batch, whose size is that of its JSON.
const (
	MaxBatchResults = 64
	MaxBatchBytes   = 512 << 10
)

// Batch is one delivery. With nothing to deliver it has no DeliveryID.
type Batch struct {
	DeliveryID  string       `json:"delivery_id,omitempty"`
	Owner       string       `json:"owner"`
	Epoch       uint64       `json:"epoch"`
	Redelivered bool         `json:"redelivered"`
	More        bool         `json:"more"`
	Results     []Result     `json:"results"`
	Messages    []Message    `json:"messages"`
	Message     *AsyncResult `json:"message,omitempty"`
}

// Empty reports whether there is nothing in the batch.
func (b *Batch) Empty() bool { return len(b.Results) == 0 && len(b.Messages) == 0 }

// MarshalJSON writes an empty batch as {"results":[]}.
func (b Batch) MarshalJSON() ([]byte, error) {
	if b.Empty() {
		return []byte(`{"results":[]}`), nil
	}
	type fields Batch
	return JSON.Encode(fields(b)), nil
}

// Message is text from one session to another.
type Message struct {
	ID      string  `json:"id"`
	From    string  `json:"from"`
	Text    string  `json:"text"`
	ReplyTo *string `json:"reply_to"`
}

// AsyncResult is a batch as one message of a conversation.
type AsyncResult struct {
	Role        string       `json:"role"`
	CustomType  string       `json:"customType"`
	Display     bool         `json:"display"`
	Attribution string       `json:"attribution"`
	Content     string       `json:"content"`
	Details     AsyncDetails `json:"details"`
}

// AsyncDetails is what a harness shows of an AsyncResult.
type AsyncDetails struct {
	Jobs []AsyncJob `json:"jobs"`
}

// AsyncJob is one job of an AsyncResult.
type AsyncJob struct {
	JobID      string `json:"jobId"`
	Type       string `json:"type"`
	Label      string `json:"label"`
	DurationMS int64  `json:"durationMs"`
}

// Reason is why a result is a dead letter.
type Reason string

// The reasons.
const (
	StaleEpoch  Reason = "stale_epoch"  // its conversation is over
	OwnerClosed Reason = "owner_closed" // its session was closed
	OwnerAbsent Reason = "owner_absent" // no sidecar served its session for absent_after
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
