package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/runner"
)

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

func (s *Sidecar) drainRequest(ctx context.Context, _ *request, _ *codec.None) (*codec.None, error) {
	return &codec.None{}, s.awaitDrained(ctx)
}

// awaitDrained returns nil only once every result is in JetStream.
func (s *Sidecar) awaitDrained(ctx context.Context) error {
	drained := s.beginDrain()
	for {
		select {
		case <-drained:
			return nil
		case <-s.done:
			if len(s.runner.Active(""))+s.outbox.Unpublished("") == 0 {
				return s.err
			}
			return cmp.Or(s.err, codec.Unavailable.Errorf("the sidecar left before it had drained"))
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(putBack):
			if err := s.outbox.Refusal(); err != nil {
				return fmt.Errorf("not drained: %w; the sidecar keeps it, and goes on trying", err)
			}
		}
	}
}

// beginDrain returns a channel that is closed once every result is in JetStream.
func (s *Sidecar) beginDrain() <-chan struct{} {
	s.draining.Do(func() {
		s.endIntake()
		s.calls.run(func() {
			s.busy.add(+1)
			defer s.busy.add(-1)
			idle := func(load runner.Load, inHand int) bool { return load.Jobs+inHand == 0 }
			if s.awaitLoad(s.life, idle) && s.runner.StopAll(s.life) == nil { // which finds only daemons
				for s.outbox.Flush(s.life, ""); s.outbox.Unpublished("") > 0; s.outbox.Flush(s.life, "") {
					if !s.pause(putBack) {
						return
					}
				}
				close(s.drained)
				s.leave(keeper.Shutdown, nil)
			}
		})
	})
	return s.drained
}
