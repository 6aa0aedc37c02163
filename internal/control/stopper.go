package control

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/deferred"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
)

// Stopper stops jobs, wherever they run.
type Stopper struct {
	Settings *settings.Settings
	Table    *jobtable.Table
	Runner   *runner.Runner
	Tracker  *remote.Tracker
	Deferred *deferred.Driver
	Log      *slog.Logger
}

// Stop returns when the jobs have ended, and so have all that they started.
func (s *Stopper) Stop(ctx context.Context, jobIDs ...string) error {
	var group errgroup.Group
	for _, id := range jobIDs {
		group.Go(func() error { return s.stopTree(ctx, id) })
	}
	return group.Wait()
}

func (s *Stopper) stopTree(ctx context.Context, id string) error {
	if err := s.Deferred.Stop(ctx, id); err != nil {
		return err
	}
	if rec, err := s.Table.Get(id); err == nil && rec.Remote && (!rec.Deferred || !rec.Ended()) {
		if err := s.Tracker.Stop(ctx, rec); err != nil || rec.IsDaemon() {
			return err
		}
	}
	// This comes second, since a remote job becomes local if this sidecar takes it from its pool.
	s.Runner.Stop(id)
	select {
	case <-s.Table.Done(id):
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return s.Stop(ctx, s.Table.Active(id)...)
}

// StopLocal stops the jobs that run or wait here, and refuses new ones.
func (s *Stopper) StopLocal(ctx context.Context) error {
	if err := s.Runner.StopAll(ctx); err != nil {
		return err
	}
	return s.Deferred.StopWaiting(ctx)
}

// StopAll stops the jobs that run here, and refuses new ones. It also stops the remote
// ones, as far as their runners can be reached, including those of root's that were given up as lost.
func (s *Stopper) StopAll(ctx context.Context, root string) error {
	if err := s.Runner.StopAll(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.Settings.StopGrace+session.ReadTimeout)
	defer cancel()
	if err := s.Stop(ctx, s.Table.AllActive()...); err != nil {
		s.Log.Warn("a job on another runner may still be running", "error", err)
	}
	var group sync.WaitGroup
	for _, list := range []string{string(codec.Failed), store.Daemons} {
		latest, _, _ := s.Table.List(root, list, codec.Paging{Limit: s.Settings.MaxQueued})
		for _, rec := range latest {
			group.Go(func() { s.Tracker.StopIfLost(ctx, rec) })
		}
	}
	group.Wait()
	return nil
}
