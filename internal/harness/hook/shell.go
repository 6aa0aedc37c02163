package hook

import (
	"context"

	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/sidecar/client"
)

// AckRecorded is for a command that reads the inbox from a conversation's shell. It
// keeps that command from printing a batch that a hook has already shown. If the
// transcript has the batch, it is acknowledged, as the next hook would do. If not, it
// is left to the hooks, and its id is returned.
func AckRecorded(ctx context.Context, shell *harness.Shell, home string, sidecar *client.Client) (inFlight string, err error) {
	state, err := stateOf(home, shell.Session(shell.Harness, ""))
	if err != nil {
		return "", err
	}
	event := harness.Event{Name: harness.PostToolUse, Transcript: state.read(transcriptFile)}
	h := Hook{Harness: shell.Harness, state: state, sidecar: sidecar, event: event}
	batch, err := h.peek(ctx, 0)
	if err != nil || batch.DeliveryID == "" || !state.isDelivering(batch.DeliveryID) {
		return "", err
	}
	if event.Transcript == "" {
		return batch.DeliveryID, nil
	}
	if _, err = h.nextBatch(ctx, 0); isInFlight(err) {
		return batch.DeliveryID, nil
	}
	return "", err
}
