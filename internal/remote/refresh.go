package remote

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
)

// Refresh asks a job's runner for its state, and returns the record brought up to
// date. If the runner cannot be reached, it returns the record as it is.
func (t *Tracker) Refresh(ctx context.Context, rec job.Record) (job.Record, error) {
	rec = t.FindRunner(ctx, rec)
	if rec.Runner == "" || rec.Runner == t.name || rec.EndedByOwner {
		return rec, nil
	}
	status, err := Ask(ctx, t, rec.Runner, rec.Owner, protocol.OpRemoteStatus, codec.JobRef{JobID: rec.ID})
	if err != nil {
		return rec, nil //nolint:nilerr // the owner's record is then the best answer
	}
	if status.Job != nil && !rec.Discards(status.Job.Attempts) {
		if status.Job.Status.Ended() && !rec.IsDaemon() { // its result is on the way
			arriving, cancel := context.WithTimeout(ctx, jobtable.ArrivalTimeout)
			t.table.AwaitAttemptEnd(arriving, rec)
			cancel()
		}
		return t.Records.RecordAnswer(rec, *status.Job)
	}
	patience := t.cfg.Settings.LostAfter
	if rec.ForWorker {
		patience = min(patience, startTimeout)
	}
	aboutToStart := rec.InPool() && time.Since(time.UnixMilli(rec.ClaimedAt)) < patience
	switch {
	case rec.Ended() || aboutToStart:
		return rec, nil
	case status.Moved:
		return rec, errors.Join(job.NotFound(rec.ID), t.Records.Drop(rec.ID))
	default:
		t.EndAsLost(ctx, []string{rec.ID}, "its runner "+rec.Runner+" is there, and no longer knows of it")
		return t.table.Get(rec.ID)
	}
}

// RefreshIfInPool is Refresh for a job that may have left its pool. It ignores errors.
func (t *Tracker) RefreshIfInPool(ctx context.Context, rec job.Record) job.Record {
	if rec.InPool() && !rec.Ended() {
		if refreshed, err := t.Refresh(ctx, rec); err == nil {
			return refreshed
		}
	}
	return rec
}

// refreshAll refreshes jobs, and renews their entries in the ledger. Errors are left
// to the monitor's next round.
func (t *Tracker) refreshAll(jobIDs []string) {
	const maxConcurrent = 16
	ctx := t.cfg.Tasks.Context()
	var group errgroup.Group
	group.SetLimit(maxConcurrent)
	for _, id := range jobIDs {
		group.Go(func() error {
			rec, err := t.table.Get(id)
			if owner := t.cfg.Sessions.Get(rec.Owner); err == nil && owner != nil && !rec.Ended() {
				_ = owner.Inbox.RenewAssignment(ctx, id)
				_, _ = t.Refresh(ctx, rec)
			}
			return nil
		})
	}
	_ = group.Wait()
}

// HandleUpdate records a change that a runner has published unasked. Such an update
// can be lost, which the next Refresh makes up for.
func (t *Tracker) HandleUpdate(runner string, view codec.Job) {
	rec, _ := t.table.Get(view.ID)
	isNews := rec.Partial() || (!rec.Ended() && (rec.Status != view.Status || rec.IsDaemon()))
	if !rec.Remote || !isNews {
		return
	}
	rec = t.FindRunner(t.cfg.Tasks.Context(), rec)
	if rec.Runner == runner {
		_, _ = t.Records.RecordAnswer(rec, view)
	}
}

// EndAsLost ends jobs as lost, unless their results turn out to be in the stream.
func (t *Tracker) EndAsLost(ctx context.Context, jobIDs []string, why string) {
	synced := map[*session.Session]bool{}
	for _, id := range jobIDs {
		rec, err := t.table.Get(id)
		if rec.Sending && !rec.StopAsked && time.Since(time.UnixMilli(rec.ClaimedAt)) < t.cfg.Settings.LostAfter {
			continue // each attempt gives its runner the whole time to come back
		}
		if owner := t.cfg.Sessions.Get(rec.Owner); err == nil && owner != nil && !synced[owner] {
			err = owner.Inbox.Sync(ctx)
			synced[owner] = err == nil
		}
		if err == nil && rec.Pool != "" && rec.InPool() && !rec.Ended() { // its runner claimed it, and left it in the queue
			err = t.removeFromQueue(ctx, rec)
		}
		if err == nil {
			err = t.Records.conclude(id, codec.Outcome{Cause: codec.Lost, Detail: why})
		}
		if err != nil && ctx.Err() == nil {
			t.cfg.Log.Warn("cannot call a job lost yet", "job", id, "error", err)
		}
	}
}
