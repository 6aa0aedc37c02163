package deferred

import (
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/job"
)

// beginFirstAttempt starts a job whose caller is still there to be given an error.
func (d *Driver) beginFirstAttempt(ctx context.Context, rec job.Record) error {
	err := d.handOver(ctx, rec)
	if err == nil || ctx.Err() != nil { // if the sidecar is leaving, the next one goes on
		return nil //nolint:nilerr // the job is accepted either way
	}
	current, _ := d.table.Get(rec.ID)
	mayBeInPool := current.Remote && rec.Pool != ""
	if !current.NeedsHandover() || (isTemporary(err, rec) && (mayBeInPool || rec.Group != "")) { // a group has been accepted as a whole
		return nil
	}
	if dropErr := d.cfg.Tracker.Records.Drop(rec.ID); dropErr != nil {
		return errors.Join(err, dropErr)
	}
	d.release(rec.ID)
	return err
}

// beginWhenDue begins a waiting job's next attempt, unless its record changes first.
func (d *Driver) beginWhenDue(ctx context.Context, rec job.Record, changed <-chan struct{}) error {
	if err := d.discardIfLost(ctx, rec); err != nil {
		return err
	}
	// The limit is for a clock that has been set back.
	pause := min(time.Until(time.UnixMilli(rec.RetryAt)), job.Backoff(rec.Attempt))
	if pause > 0 {
		if err := d.table.Sync(); err != nil {
			return err
		}
		fault.At(fault.RetryRecorded)
		if rec.Runner != d.cfg.Sessions.Name() {
			d.cfg.Tracker.AddWaitingToLedger(ctx, rec)
		}
	}
	due := time.After(min(pause, time.Until(time.UnixMilli(rec.RetryAt))))
	if rec.Hosted { // the last attempt's session is still stopping the jobs that it started
		due = nil
	}
	select {
	case <-due:
	case <-changed:
		return nil
	case <-ctx.Done():
		return nil
	}
	if inbox := d.cfg.Sessions.Inbox(rec.Owner); inbox != nil && inbox.HasArrived(rec.ID) {
		return d.cfg.Tracker.Records.Drop(rec.ID) // the session has been in another home, which ended it
	}
	if rec.Attempt > 0 {
		d.cfg.Tracker.DiscardEarlierAttempts(ctx, rec)
		if err := d.cfg.Runner.ClearAttempt(ctx, rec); err != nil {
			return err
		}
	}
	if current, err := d.table.Get(rec.ID); err != nil || current.StopAsked {
		return err
	}
	return d.endIfRefused(ctx, rec, d.handOver(ctx, rec))
}

// discardIfLost drops what the job's latest attempt has left in its owner's inbox, if that attempt was lost.
func (d *Driver) discardIfLost(ctx context.Context, rec job.Record) error {
	inbox := d.cfg.Sessions.Inbox(rec.Owner)
	if inbox == nil || len(rec.Earlier) == 0 {
		return nil
	}
	latest := rec.Earlier[len(rec.Earlier)-1]
	if latest.Outcome.Cause != codec.Lost {
		return nil
	}
	if err := d.table.Sync(); err != nil { // or a power cut could make it count after all
		return err
	}
	return inbox.DiscardAttempt(ctx, rec.ID, latest.Number)
}

// handOver starts a waiting job's next attempt, or else completes the start of its present one.
func (d *Driver) handOver(ctx context.Context, rec job.Record) error {
	p, err := d.starts.restore(rec.ID)
	if err != nil {
		return err
	}
	p.Attempt = rec.Attempt
	if rec.Waiting && rec.MaxAttempts > 0 {
		p.Attempt++
	}
	// The record has the keys and the dependencies, and the watch as it is now.
	p.RequestID = ""
	p.Holder = ""
	p.After = nil
	p.NotifyOn = rec.NotifyOn
	p.NotifyQuietMS = rec.NotifyQuietMS
	fault.At(fault.AttemptDue)
	if err := d.starter.StartAttempt(ctx, rec, p); err != nil {
		return err
	}
	fault.At(fault.AttemptBegun)
	return nil
}

// endIfRefused takes the error of handOver. It ends the attempt, unless trying again may help.
func (d *Driver) endIfRefused(ctx context.Context, rec job.Record, err error) error {
	if err == nil || ctx.Err() != nil || isTemporary(err, rec) {
		return err
	}
	outcome := codec.Outcome{Cause: codec.SpawnFailed, Detail: err.Error()}
	current, err := d.table.Get(rec.ID)
	switch {
	case err != nil || !current.NeedsHandover():
		return err
	case current.Remote:
		return d.cfg.Tracker.Records.GiveUp(rec.ID, outcome)
	}
	return d.end(rec.ID, outcome)
}

// isTemporary reports whether a start that failed this way may work later. A runner's
// queue and disk make room in time, but a pool also refuses a job that is too large.
func isTemporary(err error, rec job.Record) bool {
	return codec.Unavailable.Is(err) || errors.Is(err, context.DeadlineExceeded) || (codec.ResourceExhausted.Is(err) && rec.Pool == "")
}
