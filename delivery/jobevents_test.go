package delivery

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
)

const watchedJob = "job_aaaaaaaaaaaa1"

// eventRig is an index with one job's events and result, and no streams.
type eventRig struct {
	*index
	t      *testing.T
	number int
	lines  int64
}

func newEventRig(t *testing.T) *eventRig {
	r := &eventRig{index: newIndex(newState()), t: t}
	r.apply(event{Kind: eventAdvanced})
	return r
}

func (r *eventRig) arrive(item codec.Result, at int64) {
	r.add(pending{
		id: item.JobID, epoch: 1, finishedAt: at, expiresAt: 1, origin: item.Event,
		textChars: utf8.RuneCountInString(item.Result), cost: notice.CostOf(item), body: &item,
	})
	r.commit(r.consumeObsolete())
}

func (r *eventRig) event(kind codec.EventKind, text string, lines int64) {
	r.number++
	origin := &codec.EventOrigin{JobID: watchedJob, Kind: kind, Offset: int64(r.number), Lines: lines, LinesBefore: r.lines}
	r.lines += lines
	r.arrive(codec.Result{JobID: fmt.Sprint("evt_bbbbbbbbbbbb", r.number), Result: text, Event: origin}, int64(r.number))
}

// end brings the job's result, with an earlier time than any event's.
func (r *eventRig) end() { r.arrive(codec.Result{JobID: watchedJob}, 0) }

func (r *eventRig) commit(events []event) {
	for _, e := range events {
		r.apply(e)
		if e.Kind == eventAcked {
			for _, id := range e.Jobs {
				r.drop(r.pending[id])
			}
		}
	}
}

// offer returns the batch that an inbox call of a holder would get. Every holder stays present.
func (r *eventRig) offer(holder string, single bool) (batch codec.Batch) {
	req := request{holder: holder, single: single, awaitEvents: true, wants: func(*pending) bool { return true }, isPresent: func(string) bool { return true }}
	req.since = r.clock
	picked := r.pickBatch(req)
	var items []codec.Result
	for _, p := range picked.members {
		items = append(items, *p.body)
	}
	if len(items) > 0 {
		r.number++
		id, events, err := r.makeOffer(picked, req, func() string { return fmt.Sprint("dlv_cccccccccccc", r.number) })
		if err != nil {
			r.t.Fatal(err)
		}
		r.commit(events)
		batch.DeliveryID = id
	}
	batch.SetItems(notice.MergeEvents(items))
	return batch
}

func (r *eventRig) ack(batch codec.Batch) {
	events, err := r.ackEvents(batch.DeliveryID)
	if err != nil {
		r.t.Fatal(err)
	}
	r.commit(events)
}

func TestWaitingMatchesMerge(t *testing.T) {
	for _, line := range []string{"x", strings.Repeat("é", 300)} {
		r := newEventRig(t)
		for range 1000 {
			r.event(codec.Matched, line+"\n"+line, 2)
			r.event(codec.Quiet, "quiet", 0)
		}
		if len(r.pending) > maxMerged+1+maxWaiting {
			t.Fatalf("%d events are kept", len(r.pending))
		}
		batch := r.offer("a", false)
		text := batch.Events[0].Text
		shown := strings.Count(text, "\n")
		want := strings.Repeat(line+"\n", shown) + fmt.Sprintf("[… %d more matching lines]", 2000-shown)
		if text != want || shown < 6 || utf8.RuneCountInString(text) > codec.MaxEventChars || len(batch.Events) != 1+maxWaiting {
			t.Fatalf("got %d events, the first with the text %q", len(batch.Events), text)
		}

		// A batch that comes again is the same, whatever has matched since.
		r.event(codec.Matched, "later", 1)
		if again := r.offer("a", false); !slices.Equal(again.Events, batch.Events) {
			t.Fatalf("the batch has changed to %+v", again.Events)
		}
		r.ack(batch)
		if next := r.offer("a", false); len(next.Events) != 1 || next.Events[0].Text != "later" {
			t.Fatalf("got %+v", next.Events)
		}
	}
}

func TestResultNeverOvertakesAnEvent(t *testing.T) {
	r := newEventRig(t)
	r.event(codec.Matched, "bad", 1)
	r.end()
	first := r.offer("a", true)
	if len(first.Events) != 1 || len(first.Results) != 0 {
		t.Fatalf("got %+v", first)
	}
	if rival := r.offer("b", false); !rival.Empty() {
		t.Fatalf("got %+v before the event was acknowledged", rival)
	}
	r.ack(first)
	if last := r.offer("b", false); len(last.Results) != 1 {
		t.Fatalf("got %+v", last)
	}
	r.event(codec.Quiet, "late", 0)
	if late := r.offer("c", false); !late.Empty() {
		t.Fatalf("got %+v after the result", late)
	}
}

func TestResultThatAWaitLeftFollowsItsEvents(t *testing.T) {
	r := newEventRig(t)
	r.event(codec.Matched, "bad", 1)
	r.end()
	// The offer has no holder, so anybody may have it again.
	r.commit([]event{{Kind: eventOffered, Delivery: "dlv_dddddddddddd1", Epoch: 1, Jobs: []string{watchedJob}}})
	first := r.offer("a", false)
	if len(first.Events) != 1 || len(first.Results) != 0 {
		t.Fatalf("got %+v", first)
	}
	if rival := r.offer("b", false); !rival.Empty() {
		t.Fatalf("got %+v before the event was acknowledged", rival)
	}
	r.ack(first)
	if last := r.offer("b", false); len(last.Results) != 1 {
		t.Fatalf("got %+v", last)
	}
}

func TestEndedJobWantsNoInput(t *testing.T) {
	r := newEventRig(t)
	r.event(codec.InputWanted, "Name: ", 0)
	r.end()
	if batch := r.offer("a", false); len(batch.Events) != 0 || len(batch.Results) != 1 {
		t.Fatalf("got %+v", batch)
	}
}

func TestTakingTheResultDropsItsEvents(t *testing.T) {
	r := newEventRig(t)
	r.event(codec.Matched, "offered", 1)
	offered := r.offer("a", false)
	r.event(codec.Matched, "waiting", 1)
	r.end()
	r.commit([]event{{Kind: eventAcked, Jobs: []string{watchedJob}}})
	r.commit(r.consumeObsolete())
	if len(r.pending)+len(r.jobEvents)+len(r.Offers) != 0 {
		t.Fatalf("%d items and %d offers are left", len(r.pending), len(r.Offers))
	}
	r.ack(offered) // its holder may still do so
}
