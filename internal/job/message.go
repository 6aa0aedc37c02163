package job

import (
	"github.com/jobcar/jobcar/codec"
)

// NewMessage returns the record of a message that the given sidecar is to deliver.
// The recipient is its owner. The caller gives it an id.
func NewMessage(sender *codec.Sender, sidecar string) Record {
	return Record{
		Sender:    sender,
		Spec:      Spec{Type: "message", Description: "message from " + sender.From},
		Placement: Placement{Runner: sidecar},
		State:     State{FinishedAt: Now()},
	}
}

// MessageOutcome fills the fields that the formats of results and records require,
// and that mean nothing for a message.
func MessageOutcome() codec.Outcome { return codec.Outcome{Cause: codec.Exited, ExitCode: new(0)} }
