package group

import (
	"math"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/session"
)

// Restore reads the plans that the last sidecar left, and writes the input of each member that
// is to run here again, since that was not synced. It must precede runner.Runner.Resume.
func (c *Coordinator) Restore() error {
	plans, err := c.plans.load()
	if err != nil {
		return err
	}
	c.inherited = map[string]*members{}
	for _, p := range plans {
		m, err := parseMembers(p, joblines.Limits{MaxJobs: math.MaxInt, MaxDepth: math.MaxInt}) // it has passed the limits once
		if err != nil || len(m.jobs) != len(p.JobIDs) {
			return codec.Internal.Errorf("%s is damaged: %v", c.plans.path(p.GroupID), err)
		}
		c.inherited[p.GroupID] = m
		c.cfg.Uploads.Renew(p.Owner, m.uploads()...)
		for i, id := range p.JobIDs {
			rec, _ := c.cfg.Table.Get(id)
			if rec.Ended() || !rec.InputUnsynced {
				continue
			}
			if err := c.cfg.Starter.RestoreInput(m.request(i, nil), rec); err != nil {
				c.cfg.Log.Warn("cannot write a job's input again", "job", id, "error", err)
			}
		}
	}
	return nil
}

// Resume takes on the groups that are not done. unsettled is what jobtable.Table.Load returned.
func (c *Coordinator) Resume(unsettled []job.Record) {
	byOwner := map[string][]*members{}
	for _, m := range c.inherited {
		byOwner[m.Owner] = append(byOwner[m.Owner], m)
		c.beginStart(m.GroupID) // now, so that a repeat of its request waits for the rest of its jobs
	}
	c.inherited = nil
	root := c.cfg.Sessions.Root()
	c.resumeSession(root, byOwner[root.Name])
	delete(byOwner, root.Name)

	for _, rec := range unsettled {
		if _, listed := byOwner[rec.ID]; rec.Hosted && !listed {
			byOwner[rec.ID] = nil
		}
	}
	for owner, planned := range byOwner {
		c.cfg.Tasks.Go(func() {
			var s *session.Session
			err := c.cfg.Tasks.Retry("open a job's session", func() (err error) {
				if s, err = c.cfg.Manager.Open(owner); codec.NotFound.Is(err) { // it has ended with its job
					return nil
				}
				return err
			})
			if err == nil { // or else the next sidecar does it
				c.resumeSession(s, planned)
			}
		})
	}
}

// resumeSession resumes the groups of s, which is nil if that session has ended.
func (c *Coordinator) resumeSession(s *session.Session, planned []*members) {
	unclaimed := map[string]*members{}
	for _, m := range planned {
		unclaimed[m.GroupID] = m
	}
	if s != nil {
		for _, g := range s.Inbox.FindGroups(func(g delivery.GroupProgress) bool { return !g.Status.Done }) {
			m := unclaimed[g.ID]
			delete(unclaimed, g.ID)
			c.cfg.Tasks.Go(func() { c.run(s, g.Group, m) })
		}
	}
	for groupID := range unclaimed { // it is done, or never reached the ledger
		c.removePlan(groupID)
		c.endStart(groupID, nil)
	}
}
