package harness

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
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/sidecar/client"
)

const (
	// hookChars leaves room for the tag and imagePointers in Claude Code's 10,000 characters.
	hookChars   = 9_500
	pluginChars = 32_000
	// recordPatience is how long a harness may take to write its transcript.
	recordPatience = time.Second
)

// tag is how a delivery is found in a transcript.
func tag(deliveryID string) string { return "[jobcar delivery " + deliveryID + "]" }

// errUnderWay says that the harness has been given a batch, and may yet record it.
var errUnderWay = errors.New("a batch is under way")

func isUnderWay(err error) bool { return errors.Is(err, errUnderWay) }

func (h *Hook) inboxParams() codec.InboxParams {
	if h.Harness.hasPlugin() {
		return codec.InboxParams{Epoch: h.epoch, MaxChars: pluginChars}
	}
	return codec.InboxParams{Epoch: h.epoch, MaxChars: hookChars}
}

func (h *Hook) peek(ctx context.Context, wait time.Duration) (*codec.Batch, error) {
	p := h.inboxParams()
	p.Peek = true
	p.WaitMS = wait.Milliseconds()
	return h.sidecar.Inbox(ctx, p, nil)
}

// owed acknowledges what the harness has recorded, and returns a look at what it
// should be given next, which may be empty.
func (h *Hook) owed(ctx context.Context, wait time.Duration) (*codec.Batch, error) {
	for {
		batch, err := h.peek(ctx, wait)
		if err != nil || batch.DeliveryID == "" {
			return batch, err
		}
		switch handed := h.desk.handovers(batch.DeliveryID); {
		case len(handed) == 0: // it was offered to a tool call that was cancelled
			return batch, nil
		case h.isRecorded(ctx, batch.DeliveryID):
			if _, err := h.sidecar.Ack(ctx, batch.DeliveryID); err != nil {
				return nil, err
			}
			h.desk.remove(batch.DeliveryID)
			h.desk.remove(shownNote(batch.DeliveryID))
			wait = 0
		case h.midTurn() || handed.endWith(h.digest()) || handed.exhausted() && h.Name != promptSubmit:
			return nil, errUnderWay
		default: // between turns nothing is on its way, so the harness has lost it
			return batch, nil
		}
	}
}

// deliver hands the harness a batch, if one is owed, and leaves it unacknowledged.
func (h *Hook) deliver(ctx context.Context) error {
	// The hook after every tool call mostly finds nothing, and then asks only once.
	if h.midTurn() {
		if batch, err := h.peek(ctx, 0); err != nil || batch.Empty() {
			return err
		}
	}
	if err := h.enter(ctx); err != nil {
		return err
	}
	owed, err := h.owed(ctx, 0)
	if isUnderWay(err) {
		return nil
	} else if err != nil || owed.Empty() {
		return err
	}
	_, err = h.sidecar.Inbox(ctx, h.inboxParams(), client.SinkFunc(func(_ context.Context, batch *codec.Batch) error {
		handed := h.desk.handovers(batch.DeliveryID)
		if handed.endWith(h.digest()) || len(handed) > 0 && batch.DeliveryID != owed.DeliveryID {
			return client.ErrManualAck // a hook beside this one was quicker
		}
		return cmp.Or(client.Fatal(h.handOver(batch, handed)), client.ErrManualAck)
	}))
	return err
}

// handOver shows a batch. It notes the attempt first, which keeps a hook beside this
// one from showing it too, and the success afterwards, since it may be killed between.
func (h *Hook) handOver(batch *codec.Batch, earlier handovers) error {
	if err := h.desk.setHandovers(batch.DeliveryID, append(earlier, h.digest())); err != nil {
		return err
	}
	_ = h.desk.write(transcriptNote, h.Transcript) // without it, a shell's inbox may repeat the batch
	if err := h.show(batch); err != nil {
		return errors.Join(err, h.desk.setHandovers(batch.DeliveryID, earlier))
	}
	return h.desk.write(shownNote(batch.DeliveryID), "shown")
}

// isRecorded reports whether the conversation has a batch that it was handed.
func (h *Hook) isRecorded(ctx context.Context, deliveryID string) bool {
	if h.Harness.hasPlugin() {
		return slices.Contains(h.Recorded, deliveryID)
	}
	transcript, err := os.Open(h.Transcript)
	if err != nil { // it keeps none, and its coming back is all the word there will be
		return h.desk.read(shownNote(deliveryID)) != ""
	}
	defer func() { _ = transcript.Close() }()
	search := searcher{wanted: []byte(tag(deliveryID))}
	look := func() bool {
		_, _ = io.Copy(&search, transcript) // from where the last look ended
		return search.found
	}
	if look() || h.midTurn() {
		return search.found
	}
	ctx, cancel := context.WithTimeout(ctx, recordPatience)
	defer cancel()
	return proc.Until(ctx, look) == nil || look()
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
