package mcp

import (
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/protocol"
)

// When a client's own timeout ends a call, the model learns nothing, not even its
// job's id. So every call is answered before that.
const (
	// defaultMaxWait suits the TypeScript client, which gives a call 60 s.
	defaultMaxWait = 50 * time.Second
	// adapterMaxWait suits an adapter, which sets its harness's timeout to an hour.
	adapterMaxWait = 55 * time.Minute
	// overrun is how long past its wait a call may take before it is given up.
	overrun = 5 * time.Second
)

func maxWaitFor(h *harness.Harness) time.Duration {
	if h == nil {
		return defaultMaxWait
	}
	return adapterMaxWait
}

var errTimedOut = errors.New("the call has run out of time")

// clock times a call. It is stopped while the harness asks the user, since that time
// does not count against the call.
type clock struct {
	limit   time.Duration
	timer   *time.Timer
	spent   time.Duration // up to the last stop
	resumed time.Time
}

func startClock(limit time.Duration, expire func()) *clock {
	return &clock{limit: limit, timer: time.AfterFunc(limit, expire), resumed: time.Now()}
}

// elapsed returns the time counted so far. The clock must be running.
func (c *clock) elapsed() time.Duration { return c.spent + time.Since(c.resumed) }

func (c *clock) stop() {
	c.timer.Stop()
	c.spent = c.elapsed()
}

func (c *clock) resume() {
	c.resumed = time.Now()
	c.timer.Reset(c.limit - c.spent)
}

// waitMS limits ms, the value of the named parameter, to the time that the call has
// left. If the model gave no value, the limit is at most defaultMaxWait.
func (c *call) waitMS(param string, ms int64) int64 {
	limit := c.MaxWait
	if _, given := c.args[param]; !given || ms == 0 {
		limit = min(limit, defaultMaxWait)
	}
	left := max(1, (limit - c.clock.elapsed()).Milliseconds())
	if ms == 0 {
		return left
	}
	return min(ms, left)
}

// waiting is the action of an operation that waits for up to timeout_ms.
func waiting[P, R any](op codec.Op[P, R], perform func(context.Context, *call, P) error) action {
	return newAction(op, func(ctx context.Context, c *call, params P) error {
		if ms := protocol.TimeoutOf(&params); *ms > 0 {
			*ms = c.waitMS("timeout_ms", *ms)
		}
		return perform(ctx, c, params)
	})
}

// timeoutError is the error of a call that has run out of time.
func (c *call) timeoutError() error {
	waited := c.clock.elapsed().Round(time.Second)
	if id := c.started.Load(); id != nil {
		return codec.Unavailable.Errorf("%s was started, but its sidecar has not answered for %s; its result will come by itself", *id, waited)
	}
	return codec.Unavailable.Errorf("this was not done within %s, and may still take effect; `jobcar list` shows where jobs stand", waited)
}
