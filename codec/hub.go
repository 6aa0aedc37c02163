package codec

import "github.com/jobcar/jobcar/internal/ids"

// Everyone addresses a message to the sender's parent, children and siblings.
const Everyone = "all"

// HubJobsParams asks for a snapshot.
type HubJobsParams struct{ Holding }

// HubWaitParams waits for the first result or message.
type HubWaitParams struct {
	IDs       []string `json:"ids,omitempty" rest:"true" help:"a job or agent to wait for, if not any (repeatable)"`
	TimeoutMS *int64   `json:"timeout_ms,omitempty" default:"60000" help:"give up after this many milliseconds"`
	Holding
}

// HubCancelParams stops jobs and takes their results.
type HubCancelParams struct {
	IDs []string `json:"ids" required:"true" help:"a job or agent to cancel (repeatable)"`
	Holding
}

// HubSendParams sends a message.
type HubSendParams struct {
	To        string `json:"to" required:"true" help:"a session or agent id, or all for the parent, children and siblings"`
	Message   string `json:"message" required:"true" help:"the text to send"`
	ReplyTo   string `json:"reply_to,omitempty" help:"the id of the message that this answers"`
	Await     bool   `json:"await,omitempty" help:"wait for a reply to it, and consume that"`
	TimeoutMS *int64 `json:"timeout_ms,omitempty" default:"60000" help:"give up on the reply after this many milliseconds"`
	RequestID string `json:"request_id,omitempty" help:"a key that makes a repeat send nothing new"`
	Holding
}

// Check refuses what names no session or message.
func (p *HubSendParams) Check() error {
	if p.ReplyTo != "" && !ids.IsMessage(p.ReplyTo) {
		return InvalidArgument.Errorf("reply_to must be a message's id, not %.64q", p.ReplyTo)
	}
	if err := checkKey("request_id", p.RequestID); err != nil {
		return err
	}
	return checkSession("to", p.To)
}

// YieldParams ends a session's turn.
type YieldParams struct {
	Data RawJSON `json:"data,omitempty" help:"JSON to hand back as this task's structured output"`
}

// Offered is the part of a hub's reply that carries results.
type Offered struct {
	Results     []Result `json:"results"`
	DeliveryID  string   `json:"delivery_id,omitempty"` // the id to acknowledge, if anything is offered
	Redelivered bool     `json:"redelivered"`           // some of it may have been offered before
	More        bool     `json:"more"`                  // further results are ready
}

// Delivery returns the id to acknowledge, or "".
func (o *Offered) Delivery() string { return o.DeliveryID }

// Carried returns the results in the reply.
func (o *Offered) Carried() []Result { return o.Results }

// Snapshot is the current conversation's running jobs, and the ended ones whose
// results come with it.
type Snapshot struct {
	Jobs []Job `json:"jobs"`
	Offered
}

// HubWaitReply is a snapshot at the first result, message or event.
type HubWaitReply struct {
	Snapshot
	Messages []Message `json:"messages"`
	Events   []Event   `json:"events"`
	TimedOut bool      `json:"timed_out"` // timeout_ms passed first
}

// HubCancelReply says what became of each id.
type HubCancelReply struct {
	Outcomes []CancelOutcome `json:"outcomes"`
	Offered
}

// CancelOutcome is "cancelled", "already_completed" or "not_found" for one id.
type CancelOutcome struct {
	ID      string `json:"id"`
	Outcome string `json:"outcome" oneof:"cancelled already_completed not_found"`
}

// HubSendReply is the message as it was sent. Each recipient's copy has an id of
// its own; ID is the first's.
type HubSendReply struct {
	Message
	Recipients []Recipient `json:"recipients"`
	Reply      *Message    `json:"reply,omitempty"` // the answer, with await
	TimedOut   bool        `json:"timed_out"`       // timeout_ms passed before an answer
	// Unanswered says that every recipient was a job, and ended without a reply.
	Unanswered bool   `json:"unanswered,omitempty"`
	DeliveryID string `json:"delivery_id,omitempty"` // the id with which to acknowledge the answer
}

// Delivery returns the id to acknowledge, or "".
func (r *HubSendReply) Delivery() string { return r.DeliveryID }

// Recipient is one copy of a message.
type Recipient struct {
	Session string `json:"session"`
	ID      string `json:"id"`
}

// Peer is a session that can be sent messages.
type Peer struct {
	Session  string  `json:"session"`
	AgentID  *string `json:"agent_id"`
	Relation string  `json:"relation" oneof:"parent child sibling other"`
	Live     bool    `json:"live"`
	Runner   string  `json:"runner,omitempty"` // of a job, once it has one
}

// PeerList is a page of peers, the family first.
type PeerList struct {
	Peers []Peer `json:"peers"`
	Page
}

// YieldState says whether a session's latest yield is final.
type YieldState string

// The states.
const (
	Final      YieldState = "final"      // nothing was running or unconsumed
	Held       YieldState = "held"       // something was running or unconsumed
	Superseded YieldState = "superseded" // a result has been delivered since
)

// YieldReply says whether a yield counts.
type YieldReply struct {
	State   YieldState `json:"state"`
	Running int        `json:"running"`
	Pending int        `json:"pending"`
}
