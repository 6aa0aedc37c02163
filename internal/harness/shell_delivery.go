package harness

import (
	"context"

	"github.com/jobcar/jobcar/sidecar/client"
)

// transcriptNote holds the path of the transcript in which a handed batch is to be found.
const transcriptNote = "transcript"

// AckRecorded acknowledges a batch that a hook has handed over and the harness has
// recorded, as the next hook would. A command in between would print it again.
func (s Shell) AckRecorded(ctx context.Context, home string, sidecar *client.Client) error {
	desk, err := DeskOf(home, s.Session(s.Harness, ""))
	if err != nil {
		return err
	}
	transcript := desk.read(transcriptNote)
	if transcript == "" {
		return nil
	}
	h := Hook{Harness: s.Harness, desk: desk, sidecar: sidecar, event: event{Name: postToolUse, Transcript: transcript}}
	if _, err := h.owed(ctx, 0); !isUnderWay(err) {
		return err
	}
	return nil
}
