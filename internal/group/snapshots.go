package group

import (
	"context"
	"fmt"

	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
)

// snapshotKey is the same for jobs that can share a snapshot of a working tree. It is empty
// for a job that needs none.
func snapshotKey(j *joblines.Job) string {
	if !j.Worktree || j.Resume != "" {
		return ""
	}
	return fmt.Sprintf("%s/%s/%s", j.On, j.Pool, j.WorkingDir)
}

// takeSnapshots records each working tree that the jobs ask for, once, and adds it to the plan.
// So all the jobs get the tree as it was at the start, and one that cannot be read starts nothing.
func (c *Coordinator) takeSnapshots(ctx context.Context, s *session.Session, m *members) error {
	sharing := map[string][]string{} // job ids
	for i := range m.jobs {
		if key := snapshotKey(&m.jobs[i]); key != "" {
			sharing[key] = append(sharing[key], m.JobIDs[i])
		}
	}
	m.Snapshots = map[string]map[string]protocol.Attachment{}
	for i := range m.jobs {
		key := snapshotKey(&m.jobs[i])
		if key == "" || m.Snapshots[key] != nil {
			continue
		}
		snapshot, release, err := c.cfg.Starter.Snapshot(ctx, m.request(i, s), sharing[key])
		m.releases = append(m.releases, release)
		if err != nil {
			return joblines.AtLine(m.jobs[i].Line, err)
		}
		m.Snapshots[key] = snapshot
	}
	return nil
}
