package sidecar

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/runner"
)

// Drain takes no more jobs from pools or from other sessions, lets those that it
// has come to their end, and then does what Shutdown does. If ctx ends first, the
// sidecar goes on draining.
func (s *Sidecar) Drain(ctx context.Context) error {
	s.beginDrain()
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Sidecar) drainRequest(ctx context.Context, _ *request, _ *codec.None) (*codec.None, error) {
	select {
	case <-s.beginDrain():
		return &codec.None{}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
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
				for s.outbox.Flush(s.life, ""); s.outbox.Unpublished("") > 0 && s.pause(putBack); {
					s.outbox.Flush(s.life, "")
				}
				close(s.drained)
				s.leave(keeper.Dismiss, nil)
			}
		})
	})
	return s.drained
}
