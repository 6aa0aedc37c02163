package sidecar

import (
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/service"
)

// leavePatience bounds each thing that a leaving sidecar waits for. All of it
// can also be done by the next one.
const leavePatience = 2 * time.Second

// Detach stops serving, and leaves jobs running under their keeper. The
// session's next sidecar delivers their results.
func (s *Sidecar) Detach() error {
	s.leave(keeper.Detach, nil)
	return s.Wait()
}

// Shutdown stops every job, and then the sidecar. Results are kept. If ctx ends
// first, the sidecar detaches, and the keeper finishes the stopping.
func (s *Sidecar) Shutdown(ctx context.Context) error {
	if err := s.runner.StopAll(ctx); err != nil {
		_ = s.Detach() // the first error is the one to report
		return err
	}
	s.leave(keeper.Shutdown, nil)
	return s.Wait()
}

// Done is closed once the sidecar has stopped, for whatever reason.
func (s *Sidecar) Done() <-chan struct{} { return s.done }

// Wait returns once the sidecar has stopped: with nil if it was asked to.
func (s *Sidecar) Wait() error {
	<-s.done
	return s.err
}

// leave begins the end. It does not wait, so a request's handler may call it.
func (s *Sidecar) leave(how keeper.CloseMode, cause error) {
	s.leaving.Do(func() {
		s.parting = how
		s.err = cause
		go func() {
			defer close(s.done)
			<-s.opened // requests are served, and may ask for the end, before open has returned
			if how == keeper.Shutdown {
				s.linger()
			}
			s.unwind()
		}()
	})
}

// leaveIfDisplaced ends a sidecar whose home is no longer where it was.
func (s *Sidecar) leaveIfDisplaced() {
	select {
	case <-s.tenancy.Displaced():
		s.leave(keeper.Detach, service.ErrDisplaced)
	case <-s.life.Done():
	}
}

// linger gives waiting callers the time to take the results of stopped jobs.
func (s *Sidecar) linger() {
	ctx, cancel := context.WithTimeout(s.life, leavePatience)
	defer cancel()
	s.outbox.Flush(ctx, "")
	select {
	case <-s.root.finishing.idle():
	case <-ctx.Done():
	}
}

func (s *Sidecar) unwind() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
	s.end()
}

// leaveSessions runs once no request is being served.
func (s *Sidecar) leaveSessions() {
	s.end()
	s.calls.wait()
	ctx, cancel := context.WithTimeout(context.Background(), leavePatience)
	defer cancel()
	s.outbox.Flush(ctx, "")
	s.outbox.Close()
	for _, hosted := range s.hostedSessions() {
		s.leaveSession(ctx, hosted)
	}
	s.leaveSession(ctx, s.root)
}
