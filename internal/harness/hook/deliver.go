package hook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/shown"
	"github.com/jobcar/jobcar/sidecar/client"
)

const (
	// pluginChars is the longest notice for a plugin. The limit on a hook's output does not apply there.
	pluginChars = 32_000
	// recordTimeout is how long a harness may take to write a message to its transcript.
	recordTimeout = time.Second
)

// tag marks a delivery, so that it can be found in a transcript.
func tag(deliveryID string) string { return "[jobcar delivery " + deliveryID + "]" }

// errInFlight says that the harness has been given a batch, and may yet record it.
var errInFlight = errors.New("a batch is on its way to the conversation")

func isInFlight(err error) bool { return errors.Is(err, errInFlight) }

func (h *Hook) inboxParams() codec.InboxParams {
	if h.Harness.Hooks.Plugin {
		return codec.InboxParams{Epoch: h.epoch, MaxChars: pluginChars, GroupsOnce: true}
	}
	return codec.InboxParams{Epoch: h.epoch, MaxChars: harness.HookChars, GroupsOnce: true}
}

func (h *Hook) peek(ctx context.Context, wait time.Duration) (*codec.Batch, error) {
	p := h.inboxParams()
	p.Peek = true
	p.WaitMS = wait.Milliseconds()
	return h.sidecar.Inbox(ctx, p, nil)
}

// nextBatch acknowledges the batch that the harness has recorded, if any, and then
// peeks at the batch to show next, which may be empty.
func (h *Hook) nextBatch(ctx context.Context, wait time.Duration) (*codec.Batch, error) {
	for {
		batch, err := h.peek(ctx, wait)
		if err != nil || batch.DeliveryID == "" {
			return batch, err
		}
		switch earlier := h.state.attempts(batch.DeliveryID); {
		case len(earlier) == 0: // no hook has shown it: it was offered to a tool call that was cancelled
			return batch, nil
		case h.isRecorded(ctx, batch.DeliveryID):
			if _, err := h.sidecar.Ack(ctx, batch.DeliveryID); err != nil {
				return nil, err
			}
			h.state.remove(batch.DeliveryID)
			h.state.remove(shownFile(batch.DeliveryID))
			wait = 0
		case h.midTurn() || earlier.endWith(h.digest()) || earlier.exhausted() && h.event.Name != harness.PromptSubmit:
			return nil, errInFlight
		default: // the turn is over and the batch was not recorded, so the harness has lost it
			return batch, nil
		}
	}
}

// deliver shows the harness the next batch, if there is one, and leaves it
// unacknowledged.
func (h *Hook) deliver(ctx context.Context) error {
	// This runs after every tool call and mostly finds nothing. Make that case a single request.
	if h.midTurn() {
		if batch, err := h.peek(ctx, 0); err != nil || batch.Empty() {
			return err
		}
	}
	if err := h.enter(ctx); err != nil {
		return err
	}
	next, err := h.nextBatch(ctx, 0)
	if isInFlight(err) {
		return nil
	}
	if err != nil || next.Empty() {
		return err
	}
	_, err = h.sidecar.Inbox(ctx, h.inboxParams(), client.SinkFunc(func(_ context.Context, batch *codec.Batch) error {
		earlier := h.state.attempts(batch.DeliveryID)
		if earlier.endWith(h.digest()) || len(earlier) > 0 && batch.DeliveryID != next.DeliveryID {
			return client.ErrManualAck // a concurrent hook has shown it
		}
		return cmp.Or(client.Fatal(h.showOnce(ctx, batch, earlier)), client.ErrManualAck)
	}))
	return err
}

// showOnce shows a batch. It records the attempt first, so that a concurrent hook does
// not show the batch too. It records the success separately, since this process may be
// killed in between.
func (h *Hook) showOnce(ctx context.Context, batch *codec.Batch, earlier attempts) error {
	if err := h.state.setAttempts(batch.DeliveryID, append(earlier, h.digest())); err != nil {
		return err
	}
	_ = h.state.write(transcriptFile, h.event.Transcript) // without it, a shell's inbox may repeat the batch
	if err := h.show(batch); err != nil {
		return errors.Join(err, h.state.setAttempts(batch.DeliveryID, earlier))
	}
	shown.NewReader(home.Home(h.Client.Home), h.Client.Session, h.event.ID).Record(ctx, shown.LooksOf(batch.Events))
	return h.state.write(shownFile(batch.DeliveryID), "shown")
}

// isRecorded reports whether the conversation has a batch that the harness was shown.
func (h *Hook) isRecorded(ctx context.Context, deliveryID string) bool {
	if h.Harness.Hooks.Plugin {
		return slices.Contains(h.event.Recorded, deliveryID)
	}
	transcript, err := os.Open(h.event.Transcript)
	if err != nil { // the harness keeps no transcript, so a complete write has to count as recorded
		return h.state.read(shownFile(deliveryID)) != ""
	}
	defer func() { _ = transcript.Close() }()
	search := searcher{wanted: []byte(tag(deliveryID))}
	found := func() bool {
		_, _ = io.Copy(&search, transcript) // continues where the last call stopped
		return search.found
	}
	if found() || h.midTurn() {
		return search.found
	}
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	return proc.Until(ctx, found) == nil || found()
}

// searcher looks for some bytes in all that is written to it.
type searcher struct {
	wanted, window []byte
	found          bool
}

func (s *searcher) Write(p []byte) (int, error) {
	s.window = append(s.window, p...)
	s.found = s.found || bytes.Contains(s.window, s.wanted)
	s.window = append(s.window[:0], s.window[max(0, len(s.window)-len(s.wanted)):]...)
	return len(p), nil
}
