package local

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/service"
)

// graceSeconds is how long after a call's timeout the sidecar may still answer. It
// may be starting, or waiting for a result that is on its way.
const graceSeconds = 10

// WithTimeout returns a context for a call with the given timeout. The context is
// cancelled once the sidecar's answer is overdue, and its cause says why. Use the
// zero Target for a sidecar that is reached over NATS.
func (t Target) WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(t.awaitGrace(ctx)) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// awaitGrace waits out the grace period, and returns the error for a late answer. It
// sleeps one second at a time, so that time in which this process is suspended does not count.
func (t Target) awaitGrace(ctx context.Context) error {
	for range graceSeconds {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
		if err := t.checkSuspended(); err != nil {
			return err
		}
	}
	return codec.Unavailable.Errorf("the sidecar did not answer in time; results are kept, and `jobcar doctor` checks it")
}

// checkSuspended fails if the sidecar or the broker is suspended, since no answer can come then.
func (t Target) checkSuspended() error {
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
