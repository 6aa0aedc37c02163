package local

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/service"
)

// A sidecar may answer a while after a call's timeout: it may be starting, or be
// waiting for a result that is on its way. It is given so many seconds for that.
const graceSeconds = 10

// Bound returns a context that ends, with the reason as its cause, once a call
// with the given timeout is overdue. The zero Target stands for a sidecar elsewhere.
func (t Target) Bound(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(t.awaitGrace(ctx)) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// awaitGrace counts seconds one by one, so that those for which this process was
// itself suspended do not count.
func (t Target) awaitGrace(ctx context.Context) error {
	for range graceSeconds {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
		if err := t.checkAwake(); err != nil {
			return err
		}
	}
	return codec.Unavailable.Errorf("the sidecar did not answer in time; results are kept, and `jobcar doctor` checks it")
}

// checkAwake fails if an answer is not worth waiting for.
func (t Target) checkAwake() error {
	if t.Home == "" {
		return nil
	}
	for _, slot := range []service.Slot{t.Dir().Sidecar(), t.Home.Broker()} {
		if holder, _ := slot.Holder(); holder.Suspended() {
			return codec.Unavailable.Errorf("the %s did not answer in time, as it is suspended; results are kept, and `kill -CONT %d` resumes it", slot.Role, holder.PID)
		}
	}
	return nil
}
