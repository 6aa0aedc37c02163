package group

import (
	"context"
	"errors"

	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
)

// check returns the first reason for which one of the jobs would be refused, here or by its
// runner. It starts nothing.
func (c *Coordinator) check(ctx context.Context, s *session.Session, m *members) error {
	stored := 0 // each job gets a copy of its input
	for i, j := range m.jobs {
		err := c.cfg.Starter.Check(ctx, m.request(i, s))
		if errors.Is(err, protocol.ErrNeedsSpawner) { // the client knows it by its text
			return err
		}
		if err != nil {
			return joblines.AtLine(j.Line, err)
		}
		if j.On == "" {
			stored += len(j.StdinFile) + len(j.Schema)
		}
	}
	if limit := c.cfg.Settings.MaxDisk; stored > int(limit) {
		return control.OverLimit("the input of all the group's jobs", stored, limit, "max_disk")
	}

	local := 0
	places, indexes := m.byDestination()
	for _, to := range places {
		if c.cfg.isLocal(to) {
			local += len(indexes[to])
			continue
		}
		jobs := make([]protocol.NumberedJob, len(indexes[to]))
		for n, i := range indexes[to] {
			jobs[n] = protocol.NumberedJob{Line: m.jobs[i].Line, Job: m.jobs[i].StartParams}
		}
		if err := c.cfg.Tracker.CheckJobs(ctx, s, to, jobs); err != nil {
			return err
		}
	}
	if local == 0 {
		return nil
	}
	return c.cfg.Runner.CheckRoom(ctx, local)
}

// isLocal reports whether jobs that go to a place run in this sidecar.
func (c *Config) isLocal(to delivery.Assignee) bool {
	return to.Pool == "" && (to.Runner == "" || to.Runner == c.Sessions.Name())
}
