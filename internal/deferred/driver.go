// Package deferred starts the jobs that do not simply run once and now: those that wait
// for other jobs (after), and those that may be run again (max_attempts).
//
// Such a job has one id and one record at its owner. The record is waiting whenever no
// attempt is under way, and the job table puts it back into that state, in place of ending
// it, when an attempt's outcome calls for another. The job's parameters are in a file.
//
// What always holds:
//
//   - One goroutine drives each job, and only it takes the job out of waiting.
//   - That goroutine decides from the stored record alone, so the next sidecar goes on
//     from wherever this one was killed.
//   - An attempt begins only after the one before has ended or been called lost.
//   - The file, which holds the job's environment, is removed once the last attempt has begun.
package deferred

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
)

// Starter gives one attempt to the local runner, to another sidecar or to a pool.
type Starter interface {
	// StartAttempt may be called again for an attempt that was cut short on its way.
	StartAttempt(ctx context.Context, rec job.Record, p Start) error
}

// Config describes a Driver.
type Config struct {
	Dir      home.Session
	Settings *settings.Settings
	Sessions *session.Registry
	Table    *jobtable.Table
	Runner   *runner.Runner
	Tracker  *remote.Tracker
	Tasks    *background.Group
	Busy     *background.Activity
	Log      *slog.Logger
}

// Driver is safe for concurrent use. It has no lock: its state is in the job table.
type Driver struct {
	cfg     Config
	table   *jobtable.Table
	starts  savedStarts
	starter Starter
	blocked atomic.Int64 // how many jobs wait for other jobs
}

// NewDriver returns a driver, which does nothing before Resume.
func NewDriver(cfg Config) *Driver {
	return &Driver{cfg: cfg, table: cfg.Table, starts: savedStarts{cfg.Dir}}
}

// Resume takes on the jobs that the last sidecar left. unsettled is what
// jobtable.Table.Load returned. The runner must have resumed first.
func (d *Driver) Resume(unsettled []job.Record, starter Starter) {
	d.starter = starter
	active := map[string]bool{}
	for _, rec := range unsettled {
		if rec.Deferred && !rec.Ended() {
			active[rec.ID] = true
		}
	}
	if err := d.starts.removeAllBut(active); err != nil {
		d.cfg.Log.Warn("cannot remove the parameters of ended jobs", "error", err)
	}
	for id := range active {
		d.drive(id)
	}
}

// Add accepts a job, whose record has WaitingFor set. If that is empty, Add also begins the
// first attempt, and a refusal of it leaves no job. If another job has one of the record's
// keys, Add returns that one.
func (d *Driver) Add(rec job.Record, p Start) (job.Record, error) {
	blocked := len(rec.WaitingFor) > 0
	if limit := d.cfg.Settings.MaxQueued; blocked && rec.Group == "" && d.blocked.Load() >= int64(limit) {
		return rec, codec.ResourceExhausted.Errorf("%d jobs are waiting for other jobs, which is the limit (max_queued)", limit)
	}
	if err := d.starts.save(rec.ID, p); err != nil {
		return rec, err
	}
	fault.At(fault.StartSaved)
	rec.Deferred = true
	rec.Waiting = true
	rec.State = job.State{Status: codec.Queued, AcceptedAt: job.Now()}
	stored, repeat, err := d.table.Insert(rec)
	if repeat || err != nil {
		d.release(rec.ID)
		return stored, err
	}
	// The job now exists, so its caller's going away must not cut this short.
	ctx := d.cfg.Tasks.Context()
	if blocked || (p.On == "" && p.Pool == "") { // any other is entered in the ledger as it is sent
		d.cfg.Tracker.AddWaitingToLedger(ctx, stored)
	}
	if blocked {
		d.table.Announce(stored)
	} else if err := d.beginFirstAttempt(ctx, stored); err != nil {
		return rec, err
	}
	d.drive(rec.ID)
	if err := d.table.Sync(); err != nil {
		return rec, err
	}
	return d.table.Get(rec.ID)
}

// drive sees a job through in the background, until it needs no more attempts.
func (d *Driver) drive(id string) {
	d.cfg.Busy.Add(+1)
	d.cfg.Tasks.Go(func() {
		defer d.cfg.Busy.Add(-1)
		ctx := d.cfg.Tasks.Context()
		for ctx.Err() == nil {
			done, err := d.step(ctx, id)
			if done {
				d.release(id)
				return
			}
			if err != nil && ctx.Err() == nil {
				d.cfg.Log.Info("cannot start a job yet", "job", id, "error", err)
				d.cfg.Tasks.Sleep(time.Second) // no event tells of a runner's return, or of room on a disk
			}
		}
	})
}

// step does, or waits for, the one thing that the job's record calls for.
func (d *Driver) step(ctx context.Context, id string) (done bool, err error) {
	rec, changed := d.table.Watch(id)
	switch {
	case !rec.Deferred || rec.Ended(): // or it is gone, or has been given to another session
		return true, nil
	case rec.StopAsked && (rec.Waiting || rec.Sending):
		return false, d.cancel(ctx, rec)
	case rec.StopAsked:
		return true, nil
	case len(rec.WaitingFor) > 0:
		return false, d.awaitDependencies(ctx, rec)
	case rec.Waiting:
		return false, d.beginWhenDue(ctx, rec, changed)
	case rec.NeedsHandover():
		return false, d.endIfRefused(ctx, rec, d.handOver(ctx, rec))
	case !rec.HasAttemptsLeft():
		return true, nil
	}
	d.table.AwaitAttemptEnd(ctx, rec)
	return false, nil
}

// release removes a job's parameters, once its record on disk no longer needs them.
func (d *Driver) release(id string) {
	err := d.table.Sync()
	if err == nil {
		err = d.starts.remove(id)
	}
	if err != nil {
		d.cfg.Log.Warn("cannot remove a job's parameters; the next sidecar will", "job", id, "error", err)
	}
}

// AwaitLocal returns once the jobs that are to run on this sidecar have ended, or ctx has.
func (d *Driver) AwaitLocal(ctx context.Context) {
	for _, id := range d.table.Active("") {
		if rec, _ := d.table.Get(id); rec.Deferred && rec.Pool == "" && rec.Runner == d.cfg.Sessions.Name() {
			d.table.AwaitEnd(ctx, id, job.Forever)
		}
	}
}

// end gives a waiting job its outcome.
func (d *Driver) end(id string, outcome codec.Outcome) error {
	_, ended, err := d.table.End(id, job.Text{}, true, func(rec *job.Record) bool {
		if !rec.Waiting {
			return false
		}
		if outcome.Cause == codec.SpawnFailed && rec.MaxAttempts > 0 { // that counts as an attempt
			rec.Attempt++
		}
		rec.Waiting = false
		rec.WaitingFor = nil
		rec.End(outcome, job.Now())
		return true
	})
	if ended {
		_ = artifact.Clear(d.cfg.Dir.Job(id)) // or else its attachments go when it expires
	}
	return err
}
