package sidecar

import (
	"context"
	"encoding/json"
	"runtime"
	"time"

	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/service"
)

func init() { service.Define(service.Sidecar, serveDetached) }

// serveDetached is the sidecar that the first command of a session starts.
func serveDetached(ctx context.Context, p service.Process) error {
	// The heap is so small that it would be collected every 30 jobs. This makes
	// that 150, and takes no memory of its own, as it is never touched.
	defer runtime.KeepAlive(make([]byte, 8<<20))
	var spec local.Spec
	if err := json.Unmarshal(p.Spec, &spec); err != nil {
		return err
	}
	s, err := Start(ctx, Config{Session: spec.Session, Home: spec.Home, Settings: spec.Settings, Succession: true, Logger: spec.Settings.Logger(p.LogFile), detached: true})
	if err != nil {
		return err
	}
	p.Ready()
	for patience := s.cfg.Settings.IdleAfter; ; {
		var check <-chan time.Time
		if set := s.cfg.Settings; len(set.Allow)+len(set.Pool) == 0 && set.Metrics == "" { // else others may come at any time
			check = time.After(patience)
		}
		select {
		case <-s.Done():
			return s.Wait()
		case <-ctx.Done():
			if !s.tenancy.InPlace() {
				// It ends as in a crash. Leaving in good order would write to
				// paths at which there may be a new home.
				s.hangUp(true)
				return nil
			}
			return s.Detach()
		case <-check:
		}
		if patience = s.cfg.Settings.IdleAfter - s.busy.idleFor(); patience <= 0 {
			return s.Detach()
		}
	}
}
