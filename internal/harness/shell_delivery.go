package harness

import (
	"context"

	"github.com/jobcar/jobcar/sidecar/client"
)

// transcriptNote holds the path of the transcript in which a handed batch is to be found.
const transcriptNote = "transcript"

// SettleHanded deals with a batch that a hook has handed over, which a command
// would otherwise print again. If the transcript has it, it is acknowledged, as
// by the next hook. Otherwise it stays with the hooks, and its id is returned.
func (s Shell) SettleHanded(ctx context.Context, home string, sidecar *client.Client) (stillOpen string, err error) {
	desk, err := HookStateOf(home, s.Session(s.Harness, ""))
	if err != nil {
		return "", err
	}
	h := Hook{Harness: s.Harness, desk: desk, sidecar: sidecar, event: event{Name: postToolUse, Transcript: desk.read(transcriptNote)}}
	batch, err := h.peek(ctx, 0)
	if err != nil || batch.DeliveryID == "" || !desk.Handed(batch.DeliveryID) {
		return "", err
	}
	if h.Transcript == "" {
		return batch.DeliveryID, nil
	}
	if _, err = h.owed(ctx, 0); isUnderWay(err) {
		return batch.DeliveryID, nil
	}
	return "", err
}
