package protocol

import "github.com/jobcar/jobcar/codec"

// The operations behind `why` and `top`.
var (
	OpWaiting = codec.Op[codec.JobRef, WaitingReply]{Name: "waiting", Summary: "Tell a job's owner what it is waiting for here"}
	OpPending = codec.Op[codec.None, PendingList]{Name: "pending", Summary: "Name the results and messages that have not been consumed"}
)

// WaitingReply has nil if the runner has nothing left to do for the job.
type WaitingReply struct {
	Waiting *codec.Waiting `json:"waiting"`
}

// MaxPendingListed is the most that a PendingList holds.
const MaxPendingListed = 1000

// PendingList is the first of a session's pending items, in the order of delivery.
type PendingList struct {
	Items []PendingItem `json:"items"`
}

// PendingItem names a result, a message, a notice or an event.
type PendingItem struct {
	ID         string       `json:"id"`
	Label      string       `json:"label"` // the start of its description
	Runner     string       `json:"runner"`
	Status     codec.Status `json:"status"`
	Cause      codec.Cause  `json:"cause"`
	ExitCode   *int         `json:"exit_code,omitempty"`
	FinishedAt int64        `json:"finished"`
}
