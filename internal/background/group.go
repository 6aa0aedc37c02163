// Package background runs goroutines that have an owner who waits for them, and
// counts work in progress.
package background

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Group is a set of goroutines that share a context.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc
	log    *slog.Logger

	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

// NewGroup returns an empty group, which must be stopped.
func NewGroup(log *slog.Logger) *Group {
	ctx, cancel := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel, log: log}
}

// Context returns a context that ends with Cancel or Stop.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs work in a new goroutine. Once Stop has been called, it does nothing.
func (g *Group) Go(work func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.stopped {
		g.running.Go(work)
	}
}

// Cancel ends the group's context, and does not wait.
func (g *Group) Cancel() { g.cancel() }

// Stop ends the group's context, and waits for its goroutines.
func (g *Group) Stop() {
	g.cancel()
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()
	g.running.Wait()
}

// Sleep waits for d. It returns false if the group is cancelled first.
func (g *Group) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-g.ctx.Done():
	}
	return g.ctx.Err() == nil
}

// Retry repeats step, with backoff, until it succeeds or the group is cancelled.
// Each failure is logged as "cannot WHAT yet".
func (g *Group) Retry(what string, step func() error) error {
	policy := backoff.WithContext(backoff.NewExponentialBackOff(backoff.WithMaxElapsedTime(0)), g.ctx)
	return backoff.RetryNotify(step, policy, func(err error, _ time.Duration) {
		g.log.Warn("cannot "+what+" yet", "error", err)
	})
}
