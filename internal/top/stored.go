package top

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/overview"
)

// maxStored is how many ended jobs are read for a session that has no sidecar. It is
// small because a home may have thousands of such sessions.
const maxStored = 100

// readStoredJobs lists the jobs of a session that has no sidecar, if this home has served it.
func (c *connection) readStoredJobs(ctx context.Context, name string) error {
	asked := time.Now()
	query := overview.Query{Owner: name, Waiting: maxStored, Latest: maxStored}
	entries, _, err := overview.Read(ctx, c.target.Home.Session(name), query)
	if err != nil || len(entries) == 0 {
		return err
	}
	c.state.write(func() {
		pending := c.state.session(name).pending
		for _, e := range entries {
			c.state.setJob(name, new(e.View()), asked)
			if c.streams == nil { // or else those have told which are pending
				pending[e.ID] = e.Waiting()
			}
		}
	})
	return nil
}
