package sidecar

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/service"
)

func init() { service.Define(service.Sidecar, serveDetached) }

// serveDetached is the sidecar that the first command of a session starts. It leaves
// when ctx ends, or when it has been idle for idle_after.
func serveDetached(ctx context.Context, p service.Process) error {
	spec, err := local.ReadSpec(p.Spec)
	if err != nil {
		return err
	}
	s, err := Start(ctx, Config{
		Session: spec.Session, Home: spec.Home, Settings: spec.Settings, Succession: true, Logger: spec.Settings.Logger(p.LogFile), detached: true,
	})
	if err != nil {
		return err
	}
	p.Ready()
	set := &s.cfg.Settings
	servesOthers := len(set.Allow)+len(set.Pool) > 0 || set.Metrics != "" // who may come at any time
	untilIdle := set.IdleAfter
	for untilIdle > 0 {
		var idleCheck <-chan time.Time
		if !servesOthers {
			idleCheck = time.After(untilIdle)
		}
		select {
		case <-s.Done():
			return s.Wait()
		case <-ctx.Done():
			if s.lock.InPlace() {
				return s.Detach()
			}
			// Its home has been moved or removed, so it ends as in a crash. Leaving in good
			// order would write to paths at which there may be a new home.
			s.socket.HangUp(true)
			return nil
		case <-idleCheck:
			// A client on the bus cannot start a sidecar, and NATS does not say whether it is still there.
			relied := time.Until(time.UnixMilli(s.lastBusCall.Load()).Add(set.DeadRetention))
			untilIdle = max(set.IdleAfter-s.busy.IdleFor(), relied)
		}
	}
	return s.Detach()
}
