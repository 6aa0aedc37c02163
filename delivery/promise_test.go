package delivery

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobcar/jobcar/codec"
)

func TestOnlyAQuickUnaskedResultIsHeldBack(t *testing.T) {
	job, message := codec.NewSeries(codec.JobPrefix).Next(), codec.NewSeries(codec.MessagePrefix).Next()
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
				in := &Inbox{waits: map[string]*wait{}, asked: make(chan struct{}, 1)}
				if c.askFor != "" {
					time.AfterFunc(askingTime/2, func() { in.Reserve(c.askFor, "holder", "wait") })
				}
				began := time.Now()
				if in.awaitCallers(&parcel{Results: []codec.Result{c.result}}); time.Since(began) != c.want {
					t.Fatalf("held for %s, not %s", time.Since(began), c.want)
				}
			})
		})
	}
}
