package codec

import "fmt"

// Waiting says what a job, or its result, is waiting for.
type Waiting struct {
	For    WaitReason `json:"for"`
	Detail string     `json:"detail"` // a sentence for people
}

// WaitReason is the kind of thing that is waited for.
type WaitReason string

// The reasons, in the order in which a job may meet them.
const (
	ForAfter    WaitReason = "after"    // the jobs that it is to run after
	ForBackoff  WaitReason = "backoff"  // the pause before its next attempt
	ForRunners  WaitReason = "runners"  // its pool has no runner of commands
	ForWorkers  WaitReason = "workers"  // its pool has no worker
	ForPool     WaitReason = "pool"     // its turn in its pool
	ForSlot     WaitReason = "slot"     // its runner is full
	ForInputs   WaitReason = "inputs"   // its files or its checkout are being prepared
	ForRunner   WaitReason = "runner"   // its runner does not answer
	ForEnd      WaitReason = "end"      // it is running
	ForShipping WaitReason = "shipping" // its result's files are being stored
	ForServer   WaitReason = "server"   // the NATS server is full, or out of reach
	ForSidecar  WaitReason = "sidecar"  // no sidecar serves its session
	ForGroup    WaitReason = "group"    // the rest of its group
	ForBatch    WaitReason = "batch"    // the acknowledgement of a batch that is ahead of it
	ForCaller   WaitReason = "caller"   // somebody to ask for it
	ForAck      WaitReason = "ack"      // the acknowledgement of its own batch
	ForAdoption WaitReason = "adoption" // it is a dead letter
)

// Because returns a Waiting with this reason.
func (r WaitReason) Because(format string, args ...any) *Waiting {
	return &Waiting{For: r, Detail: fmt.Sprintf(format, args...)}
}
