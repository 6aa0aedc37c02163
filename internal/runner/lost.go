package runner

import (
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/store"
)

// endLost ends what is left of a job whose keeper has died. A copy of a home has
// the records of the original's jobs, and leaves their processes alone.
func (r *Runner) endLost(rec store.Record) {
	job := proc.Job{ID: rec.ID, Keeper: rec.Keeper, Root: rec.Process, Confined: len(rec.Sandbox) > 0}
	if keeper.StartedIn(r.dir, job) {
		proc.EndTree(r.life, job, r.cfg.Settings.StopGrace)
	}
}
