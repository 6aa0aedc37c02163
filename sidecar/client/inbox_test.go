package client

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// oneBatch is a sidecar with one batch, so that minutes of retries can be timed
// on a fake clock. The integration tests retry against the real one.
type oneBatch struct {
	transport
	ops []string
}

func (o *oneBatch) call(_ context.Context, op string, _ []byte) ([]byte, error) {
	o.ops = append(o.ops, op)
	return marshal.Pack(codec.Batch{DeliveryID: "dlv_1", Results: []codec.Result{{JobID: "job_1"}}}), nil
}

func (o *oneBatch) hold(ctx context.Context) (string, context.Context, func()) {
	return "holder", ctx, func() {}
}
func (o *oneBatch) handling(string) func() { return func() {} }

func TestRetriesFollowTheBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sidecar := &oneBatch{}
		var tries []time.Time
		_, err := (&Client{sidecar}).Inbox(t.Context(), codec.InboxParams{}, SinkFunc(func(context.Context, *codec.Batch) error {
			if tries = append(tries, time.Now()); len(tries) <= 100 {
				return errors.New("not yet")
			}
			return nil
		}))
		if err != nil || len(tries) != 101 || len(sidecar.ops) != 102 || sidecar.ops[101] != "ack" {
			t.Fatalf("%d tries, %d calls, %v", len(tries), len(sidecar.ops), err)
		}
		for i, want := 1, 500*time.Millisecond; i < len(tries); i, want = i+1, min(2*want, 30*time.Second) {
			if gap := tries[i].Sub(tries[i-1]); gap < want || gap > want+200*time.Millisecond {
				t.Errorf("gap %d is %s, want %s and up to 200ms", i, gap, want)
			}
		}
	})
}
