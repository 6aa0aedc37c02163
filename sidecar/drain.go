package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/keeper"
)

// drainRetry is how often a drain looks at results that could not be published.
const drainRetry = 2 * time.Second

// Drain takes no more jobs from pools or from other sessions, lets those that it
// has come to their end, and then does what Shutdown does. If ctx ends first, or the
// server refuses a result, it returns an error and the sidecar goes on draining.
func (s *Sidecar) Drain(ctx context.Context) error {
	if err := s.awaitDrained(ctx); err != nil {
		return err
	}
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitDrained begins a drain. It returns nil only once every result is in JetStream.
func (s *Sidecar) awaitDrained(ctx context.Context) error {
	s.drainOnce.Do(func() {
		s.stopAccepting()
		s.tasks.Go(s.drain)
	})
	for {
		select {
		case <-s.drained:
			return nil
		case <-s.done:
			if len(s.table.Active(""))+s.outbox.Unpublished("") == 0 {
				return s.err
			}
			return cmp.Or(s.err, codec.Unavailable.Errorf("the sidecar left before it had drained"))
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(drainRetry):
			if err := s.outbox.Refusal(); err != nil {
				return fmt.Errorf("not drained: %w; the sidecar keeps it, and goes on trying", err)
			}
		}
	}
}

// drain waits for the jobs to end, stops the daemons, publishes every result, and leaves.
func (s *Sidecar) drain() {
	s.busy.Add(+1)
	defer s.busy.Add(-1)
	ctx := s.tasks.Context()
	s.deferred.AwaitLocal(ctx)
	if !s.worker.AwaitIdle(ctx) || s.runner.StopAll(ctx) != nil {
		return
	}
	for {
		s.outbox.Flush(ctx, "")
		if s.outbox.Unpublished("") == 0 {
			break
		}
		if !s.tasks.Sleep(drainRetry) {
			return
		}
	}
	close(s.drained)
	s.leave(keeper.Shutdown, nil)
}
