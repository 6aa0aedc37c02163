package deferred

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
)

// Stop sees to it that no further attempt of a job begins. When it returns, the job has
// ended, or else has an attempt under way, which is for the caller to stop. It does
// nothing to a job that is not deferred.
func (d *Driver) Stop(ctx context.Context, id string) error {
	rec, err := d.table.Update(id, func(rec *job.Record) bool {
		if !rec.Deferred || rec.Ended() {
			return false
		}
		rec.StopAsked = true
		return true
	})
	if !rec.StopAsked {
		return nil
	}
	if err == nil {
		err = d.table.Sync()
	}
	if err != nil && rec.Waiting {
		return err
	}
	if err != nil { // a full disk is a likely reason to stop a job, so it goes on
		d.cfg.Log.Warn("cannot record a stop", "job", id, "error", err)
	}
	defer d.cfg.Tracker.StopGivenUpAttempts(ctx, rec)
	for {
		rec, changed := d.table.Watch(id)
		if rec.Ended() || !rec.StopAsked || (!rec.Waiting && !rec.Sending) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// StopWaiting stops the jobs that have no attempt under way.
func (d *Driver) StopWaiting(ctx context.Context) error {
	var group errgroup.Group
	for _, id := range d.table.Active("") {
		if rec, _ := d.table.Get(id); rec.Waiting {
			group.Go(func() error { return d.Stop(ctx, id) })
		}
	}
	return group.Wait()
}

// cancel ends a stopped job that no runner is known to have.
func (d *Driver) cancel(ctx context.Context, rec job.Record) error {
	outcome := codec.Outcome{Cause: codec.Stopped, Detail: "stopped before it started"}
	if len(rec.Earlier) > 0 {
		outcome.Detail = fmt.Sprintf("stopped after %s", rec.Earlier[len(rec.Earlier)-1])
	}
	if rec.Waiting {
		return d.end(rec.ID, outcome)
	}
	err := d.cfg.Tracker.Records.GiveUp(rec.ID, outcome)
	d.cfg.Tracker.StopOn(ctx, rec.Runner, rec) // in case the attempt did reach it
	return err
}
