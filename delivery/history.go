package delivery

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// History returns what has happened to a job's result, oldest first. It starts with
// before, the steps that the job's runner knows of. It only reads the streams, so it
// needs no sidecar. The owner may be subjects.Any.
func History(ctx context.Context, b *bus.Bus, owner, jobID string, before []codec.Step) (*codec.History, error) {
	steps, err := readSteps(ctx, b, owner, jobID)
	if err == nil && len(before)+len(steps) == 0 {
		hint := ""
		if !ids.IsItem(jobID) {
			hint = "; an agent id names a job only in its own conversation, so try the job's id, which begins with " + ids.JobPrefix
		}
		err = codec.NotFound.Errorf("nothing is known of a job %.64q%s", jobID, hint)
	}
	return &codec.History{JobID: jobID, Events: append(before, steps...)}, err
}

func readSteps(ctx context.Context, b *bus.Bus, owner, jobID string) ([]codec.Step, error) {
	if !ids.IsItem(jobID) {
		return nil, nil
	}
	h := &historyBuilder{jobID: jobID, via: map[string]string{}}
	if err := scanEvents(ctx, b, owner, h.isMentioned, h.addEvent); err != nil {
		return nil, err
	}
	err := scanCopies(ctx, b, owner, jobID, func(stored *bus.Stored, _ *resultMessage) error {
		h.addPublication(stored.Time.UnixMilli(), subjects.OriginOf(stored.Subject).Writer)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A dead letter that a runner wrote is in no ledger.
	err = scanDeadLetters(ctx, b, owner, jobID, func(_ bus.Ref, dead codec.DeadLetter) error {
		if len(h.steps) == 0 || h.steps[len(h.steps)-1].Event != "dead" {
			h.steps = append(h.steps, codec.Step{At: dead.At, Event: "dead", Detail: string(dead.Reason)})
		}
		return nil
	})
	return h.allSteps(), err
}

// historyBuilder collects the steps of one job's result.
type historyBuilder struct {
	jobID       string
	publishedAt int64             // of the first copy, or 0
	publisher   string            // of the first copy that is still in the stream
	via         map[string]string // the command that each of its batches went to, by delivery id
	steps       []codec.Step      // those after its publication
}

// addPublication notes a copy of the result. The publisher is empty if it is unknown.
func (h *historyBuilder) addPublication(at int64, publisher string) {
	if h.publishedAt == 0 || at < h.publishedAt {
		h.publishedAt = at
	}
	h.publisher = cmp.Or(h.publisher, publisher)
}

func (h *historyBuilder) allSteps() []codec.Step {
	if h.publishedAt == 0 {
		return h.steps
	}
	published := codec.Step{At: h.publishedAt, Event: "published", Detail: "in " + string(subjects.ResultStream)}
	if h.publisher != "" {
		published.Detail = "by " + h.publisher
	}
	return slices.Insert(h.steps, 0, published)
}

// isMentioned reports whether an encoded ledger record names the job, or one of its batches.
func (h *historyBuilder) isMentioned(record []byte) bool {
	for deliveryID := range h.via {
		if bytes.Contains(record, []byte(deliveryID)) {
			return true
		}
	}
	return bytes.Contains(record, []byte(h.jobID))
}

func (h *historyBuilder) addEvent(e event) {
	i := slices.Index(e.Jobs, h.jobID)
	_, isItsBatch := h.via[e.Delivery]
	isItsReoffer := e.Kind == eventReoffered && isItsBatch // such an event lists no jobs
	if i < 0 && !isItsReoffer {
		return
	}
	if i >= 0 && i < len(e.Published) {
		h.addPublication(e.Published[i], "")
	}
	step := codec.Step{At: e.At, Event: string(e.Kind)}
	switch e.Kind {
	case eventOffered, eventReoffered:
		h.via[e.Delivery] = e.Via
		if e.Kind == eventReoffered {
			step.Event = "retried"
		}
		step.Detail = fmt.Sprintf("as %s to %s", e.Delivery, e.Via)
		if e.Detail != "" {
			step.Detail += ", after: " + e.Detail
		}
	case eventAcked:
		step.Event = "consumed"
		step.Detail = fmt.Sprintf("by %s, as %s", h.via[e.Delivery], e.Delivery)
	case eventDeadLettered:
		step.Event = "dead"
		step.Detail = e.Detail
	case eventAdopted:
		step.Detail = fmt.Sprintf("into epoch %d", e.Epoch)
	case eventMoved:
		step.Event = "adopted"
		step.Detail = "by session " + e.To
	default:
	}
	h.steps = append(h.steps, step)
}
