package runner

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/proc"
)

// ClearAttempt removes what an ended attempt has left here, so that the next can have the
// same id: its processes, the keeper's memory of it, and its files.
func (r *Runner) ClearAttempt(ctx context.Context, rec job.Record) error {
	if err := r.table.Sync(); err != nil { // until its end is on disk, the keeper must not forget it
		return err
	}
	if rec.Keeper != "" {
		if _, err := r.awaitKeeper(ctx); err != nil {
			return err
		}
		r.endProcesses(ctx, rec)
		r.cfg.Keeper.AwaitCollected(ctx)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.clearing.Lock()
	defer r.clearing.Unlock()
	return artifact.RemoveAll(r.dir.Job(rec.ID))
}

// endProcesses ends what is left of a job that no keeper looks after.
func (r *Runner) endProcesses(ctx context.Context, rec job.Record) {
	// A copy of a home has the records of the original's jobs, and must leave their processes alone.
	tree := proc.Job{ID: rec.ID, Keeper: rec.Keeper, Root: rec.Process, Confined: rec.Enclosed()}
	if keeper.StartedIn(r.dir, tree) {
		proc.EndTree(ctx, tree, r.cfg.Settings.StopGrace)
	}
}

// undoAttempt is undoStart for a job that is started again from its saved parameters, or
// from its pool. The caller holds the lock.
func (r *Runner) undoAttempt(a *run) {
	_, err := r.table.Update(a.id, func(rec *job.Record) bool {
		rec.UndoAttempt()
		return true
	})
	if err != nil {
		r.finish(a, reportOf(a.id, codec.SpawnFailed, err.Error()), nil)
		return
	}
	r.remove(a)
}
