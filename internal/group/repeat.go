package group

import (
	"context"
	"slices"

	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/session"
)

// sendRest finishes a start that was cut short in a home which the session has left. The plan
// is still there, but the repeated request m has the same jobs.
//
// Only jobs for other runners and for pools are sent, since those can tell a second copy by
// its id. One that was to run in the old home may have.
func (c *Coordinator) sendRest(ctx context.Context, s *session.Session, g delivery.Group, m *members) error {
	select {
	case <-c.cfg.Tracker.Restored():
	case <-ctx.Done():
		return ctx.Err()
	}
	m.GroupID = g.ID
	m.Epoch = g.Epoch
	m.JobIDs = m.inLineOrder(g)
	l := &launcher{cfg: &c.cfg, session: s, members: m, remoteOnly: true}
	if progress, _ := s.Inbox.WatchGroup(g.ID); m.JobIDs == nil || progress.Decided || !slices.Contains(l.unstarted(), true) {
		return nil
	}
	if err := c.takeSnapshots(ctx, s, m); err != nil {
		m.releaseSnapshots()
		return err
	}
	defer m.releaseSnapshots()
	return l.run(ctx)
}
