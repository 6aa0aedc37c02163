package delivery

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/notify"
)

func TestOnlyAQuickUnaskedResultIsHeldBack(t *testing.T) {
	job := ids.NewSeries(ids.JobPrefix).Next()
	message := ids.NewSeries(ids.MessagePrefix).Next()
	for name, c := range map[string]struct {
		result codec.Result
		askFor string // after half the time
		want   time.Duration
	}{
		"nobody asks":          {codec.Result{JobID: job}, "", askingTime},
		"its caller asks":      {codec.Result{JobID: job}, job, askingTime / 2},
		"another caller asks":  {codec.Result{JobID: job}, job + "0", askingTime},
		"the job took a while": {codec.Result{JobID: job, DurationMS: quickJob.Milliseconds()}, "", 0},
		"it is a message":      {codec.Result{JobID: message}, "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				in := &Inbox{waits: map[string]*wait{}, asked: notify.New()}
				if c.askFor != "" {
					time.AfterFunc(askingTime/2, func() { in.Reserve(c.askFor, "holder", "wait") })
				}
				began := time.Now()
				in.awaitCallers(&parcel{Results: []codec.Result{c.result}})
				if time.Since(began) != c.want {
					t.Fatalf("held for %s, not %s", time.Since(began), c.want)
				}
			})
		})
	}
}

// deaf stands in for the sidecar.
type deaf struct{ Hooks }

func (deaf) Delivering() {}

// Nothing here writes the ledger, so whoever waits for it waits until their patience ends.
func TestPromisedResultWaitsOnlyForWhatConcernsIt(t *testing.T) {
	job := ids.NewSeries(ids.JobPrefix).Next()
	other := ids.NewSeries(ids.JobPrefix).Next()
	for name, c := range map[string]struct {
		unwritten event
		holder    string
		handed    bool
	}{
		"another batch's acknowledgement": {event{Kind: acked, Delivery: "dlv_other", Jobs: []string{other}}, "caller", true},
		"an erasure":                      {event{Kind: forgotten, Jobs: []string{other}}, "caller", false},
		"its own change of holder":        {event{Kind: acked, Delivery: "dlv_other", Jobs: []string{other}}, "somebody else", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				in := &Inbox{
					cfg: Config{Bus: &bus.Bus{}, Hooks: deaf{}}, life: t.Context(), book: newBook((&state{}).index()),
					waits: map[string]*wait{}, deliveries: ids.NewSeries(ids.DeliveryPrefix),
				}
				in.book.apply(event{Kind: advanced})
				in.enqueue(c.unwritten)
				w := in.Reserve(job, c.holder, "wait")
				time.AfterFunc(time.Second, func() {
					in.mu.Lock()
					defer in.mu.Unlock()
					in.book.receive(pending{id: job, epoch: 1, expiresAt: math.MaxInt64, body: &codec.Result{JobID: job}})
					in.book.install(event{Delivery: "dlv_promised", Epoch: 1, Holder: "caller", Via: "wait", Jobs: []string{job}}, true)
					w.wait.wake()
				})
				batch, err := w.Take(t.Context(), 1, time.Now().Add(time.Minute))
				if handed := err == nil && batch.DeliveryID == "dlv_promised"; handed != c.handed {
					t.Fatalf("handed over: %v (%v)", handed, err)
				}
			})
		})
	}
}
