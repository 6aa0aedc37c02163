package delivery

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
)

type noHooks struct{ Hooks }

func (noHooks) Delivering() {}

// The writer's goroutine is not running here, so a call that waits for the ledger times out.
func TestInlineOfferWaitsOnlyForEventsThatConcernIt(t *testing.T) {
	job := ids.NewSeries(ids.JobPrefix).Next()
	other := ids.NewSeries(ids.JobPrefix).Next()
	for name, c := range map[string]struct {
		unwritten event
		holder    string
		handed    bool
	}{
		"another batch's acknowledgement": {event{Kind: eventAcked, Delivery: "dlv_other", Jobs: []string{other}}, "caller", true},
		"an erasure":                      {event{Kind: eventForgotten, Jobs: []string{other}}, "caller", false},
		"its own change of holder":        {event{Kind: eventAcked, Delivery: "dlv_other", Jobs: []string{other}}, "somebody else", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				in := newInbox(Config{Bus: &bus.Bus{}, Hooks: noHooks{}})
				defer in.Abandon()
				in.index.apply(event{Kind: eventAdvanced})
				in.writer.enqueue(c.unwritten)
				w := in.Reserve(job, c.holder, "wait")
				time.AfterFunc(time.Second, func() {
					in.mu.Lock()
					defer in.mu.Unlock()
					in.index.add(pending{id: job, epoch: 1, expiresAt: math.MaxInt64, body: &codec.Result{JobID: job}})
					in.index.installInlineOffer(event{Delivery: "dlv_inline", Epoch: 1, Holder: "caller", Via: "wait", Jobs: []string{job}}, true)
					in.waiters.wakeJob(job)
				})
				batch, err := w.Take(t.Context(), 1, time.Now().Add(time.Minute))
				handed := err == nil && batch.DeliveryID == "dlv_inline"
				if handed != c.handed {
					t.Fatalf("handed over: %v (%v)", handed, err)
				}
			})
		})
	}
}
