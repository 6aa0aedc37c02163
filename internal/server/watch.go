package server

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/runner"
)

// watchAPI sets and ends the watch on a job, here or on its runner.
type watchAPI struct {
	find    *finder
	table   *jobtable.Table
	runner  *runner.Runner
	tracker *remote.Tracker
}

func (a *watchAPI) watch(ctx context.Context, r *request, p *codec.WatchParams) (*codec.WatchReply, error) {
	rec, err := a.awaitRunner(ctx, r, p.JobID)
	reply := &codec.WatchReply{JobID: rec.ID, Watching: !p.Off, Pattern: p.Pattern, QuietMS: p.QuietMS}
	switch {
	case err != nil:
		return nil, err
	case rec.Remote && !rec.InPool():
		return remote.Ask(ctx, a.tracker, rec.Runner, rec.Owner, codec.OpWatch, *p)
	case rec.Remote && !rec.Ended():
		return nil, codec.Unavailable.Errorf("%s is still in pool %s; watch it once it runs, or start it with notify_on", rec.ID, rec.Pool)
	}
	return reply, a.runner.Watch(ctx, rec.ID, p.Pattern, p.QuietMS)
}

// awaitRunner finds a job. If it is in a pool, a runner is given a moment to take it.
func (a *watchAPI) awaitRunner(ctx context.Context, r *request, id string) (job.Record, error) {
	timeout := time.After(3 * time.Second)
	for {
		_, changed := a.table.Watch(id)
		rec, err := a.find.job(r, id)
		if err != nil {
			return rec, err
		}
		rec = a.tracker.RefreshIfInPool(ctx, rec)
		if !rec.InPool() || rec.Ended() {
			return rec, nil
		}
		select {
		case <-changed:
		case <-timeout:
			return rec, nil
		case <-ctx.Done():
			return rec, ctx.Err()
		}
	}
}

// withdrawPrompts tells the inbox of a job's owner, if that is the caller, that the job's
// output up to offset has been answered or shown.
func (r *request) withdrawPrompts(ctx context.Context, rec job.Record, offset int64) {
	if r.Session != nil && rec.Owner == r.Owner {
		r.Session.Inbox.WithdrawPrompts(ctx, rec.ID, offset)
	}
}
