package top

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/subjects"
)

// watcher keeps the state up to date, through one connection after another.
type watcher struct {
	target local.Target
	state  *state
	broker proc.ID // the embedded one that was last connected to
}

func (w *watcher) run(ctx context.Context, c *connection) {
	for {
		w.setConnection(c, "")
		c.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		w.setConnection(nil, "the connection was lost")
		var err error
		if c, err = w.reconnect(ctx); err != nil {
			return
		}
	}
}

func (w *watcher) setConnection(c *connection, problem string) {
	w.state.write(func() {
		w.state.conn = c
		w.state.connProblem = problem
	})
}

// reconnect fails only when ctx ends. It leaves it to others to start the
// embedded broker again, or `jobcar down` could not end it.
func (w *watcher) reconnect(ctx context.Context) (*connection, error) {
	const shutdownTime = 10 * time.Second // a broker drops its clients before it ends
	lost := time.Now()
	attempt := func() (*connection, error) {
		broker, running := w.target.Home.Broker().Holder()
		shuttingDown := broker == w.broker && time.Since(lost) < shutdownTime
		if w.broker.PID != 0 && (!running || shuttingDown) {
			return nil, errors.New("the broker is not running")
		}
		return w.connect(ctx)
	}
	showProblem := func(err error, _ time.Duration) { w.setConnection(nil, err.Error()) }
	policy := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	return backoff.RetryNotifyWithData(attempt, backoff.WithContext(policy, ctx), showProblem)
}

func (w *watcher) connect(ctx context.Context) (*connection, error) {
	settings, err := w.target.Settings()
	if err != nil {
		return nil, err
	}
	if err := w.target.Home.Prepare(); err != nil {
		return nil, err
	}
	conn, err := bus.Connect(ctx, w.target.Home, settings, w.target.Session)
	if err != nil {
		return nil, err
	}
	conn.Opts.AllowReconnect = false
	c := &connection{target: w.target, state: w.state, nats: conn.Conn, lost: make(chan struct{}), queue: newRefreshQueue()}
	conn.SetClosedHandler(func(*nats.Conn) { close(c.lost) })
	if settings.Embedded() {
		w.broker, _ = w.target.Home.Broker().Holder()
	}
	err = c.subscribe()
	if err == nil && c.scope == subjects.Any {
		ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		c.streams, err = bus.Open(ctx, conn, slog.New(slog.DiscardHandler), nil)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}
