package job

import (
	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// NewEvent returns the record of one of a job's events. It goes to the job's conversation.
// A daemon belongs to no one conversation, so its events go where its notices do.
func NewEvent(about Record, id string, origin codec.EventOrigin, at int64) Record {
	origin.JobID = about.ID
	rec := Record{
		ID:        id,
		Event:     &origin,
		Spec:      Spec{Type: "event", Description: about.Description, Attempt: about.Attempt},
		Ownership: Ownership{Owner: about.Owner, Epoch: about.LatestEpoch()},
		Placement: Placement{Runner: about.Runner, Pool: about.Pool},
		State:     State{AcceptedAt: Now(), StartedAt: at},
	}
	if about.IsDaemon() {
		rec.Epoch = protocol.CurrentEpoch
	}
	rec.End(MessageOutcome(), at)
	return rec
}
