package sidecar

import (
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/subjects"
)

// leaveTimeout bounds each thing that a leaving sidecar waits for. All of it
// can also be done by the next one.
const leaveTimeout = 2 * time.Second

// Detach stops serving, and leaves jobs running under their keeper. The
// session's next sidecar delivers their results.
func (s *Sidecar) Detach() error {
	s.leave(keeper.Detach, nil)
	return s.Wait()
}

// Shutdown stops every job, and then the sidecar. Results are kept. If ctx ends
// first, the sidecar detaches, and the keeper finishes the stopping.
func (s *Sidecar) Shutdown(ctx context.Context) error {
	if err := s.stopper.StopLocal(ctx); err != nil {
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

// lifecycle is the sidecar as a server.Lifecycle, which keeps those methods out of its public API.
type lifecycle struct{ sidecar *Sidecar }

func (l lifecycle) AwaitDrained(ctx context.Context) error { return l.sidecar.awaitDrained(ctx) }
func (l lifecycle) Leave(mode keeper.CloseMode)            { l.sidecar.leave(mode, nil) }
func (l lifecycle) CalledOverBus()                         { l.sidecar.lastBusCall.Store(time.Now().UnixMilli()) }

// leave begins the end. It does not wait, so a request's handler may call it.
func (s *Sidecar) leave(mode keeper.CloseMode, cause error) {
	s.leaveOnce.Do(func() {
		s.closeMode = mode
		s.err = cause
		go func() {
			defer close(s.done)
			<-s.opened // a request from the bus may ask for the end before open has returned
			if mode == keeper.Shutdown {
				s.awaitCallers()
			}
			for _, step := range slices.Backward(s.closers) {
				step()
			}
			s.tasks.Stop()
		}()
	})
}

// leaveWhenReplaced has the sidecar leave if another takes its session, the bus rejects
// its credentials, or its home is moved or removed.
func (s *Sidecar) leaveWhenReplaced() {
	for _, ctx := range []context.Context{s.sessions.Root().Inbox.Context(), s.bus.AuthContext()} {
		context.AfterFunc(ctx, func() { s.leave(keeper.Detach, context.Cause(ctx)) })
	}
	if s.cfg.detached { // see serveDetached
		return
	}
	s.tasks.Go(func() {
		select {
		case <-s.lock.Displaced():
			s.leave(keeper.Detach, service.ErrDisplaced)
		case <-s.tasks.Context().Done():
		}
	})
}

// awaitCallers gives waiting callers the time to take the results of stopped jobs.
func (s *Sidecar) awaitCallers() {
	ctx, cancel := context.WithTimeout(s.tasks.Context(), leaveTimeout)
	defer cancel()
	s.outbox.Flush(ctx, "")
	select {
	case <-s.sessions.Root().Finishing.Idle():
	case <-ctx.Done():
	}
}

// leaveSessions waits for the requests in progress, publishes what it can, and lets go of the inboxes.
func (s *Sidecar) leaveSessions() {
	s.tasks.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	s.outbox.Flush(ctx, "")
	s.outbox.Close()
	s.manager.LeaveAll(ctx)
	select {
	case <-s.drained:
		s.eraseIfEphemeral()
	default:
	}
}

// eraseIfEphemeral removes what the servers store of a runner that started from a secret.
func (s *Sidecar) eraseIfEphemeral() {
	const timeout = 20 * time.Second
	if !subjects.IsEphemeral(s.cfg.Session) || !s.bus.Conn.IsConnected() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := delivery.EraseEphemeral(ctx, s.bus, s.cfg.Session); err != nil {
		s.log.Warn("the session's state stays on the server until it expires", "error", err)
	}
}
