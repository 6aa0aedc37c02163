package remote

import (
	"cmp"
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/session"
)

// Stop asks for the end of a remote job, and returns once its runner has agreed. It also
// returns nil if this sidecar has meanwhile taken the job from its pool; the job is then
// local, and the runner's to stop.
func (t *Tracker) Stop(ctx context.Context, rec job.Record) error {
	if rec.Runner == "" {
		var err error
		rec, err = t.withdraw(ctx, rec, codec.Stopped)
		if err != nil || rec.Ended() {
			return err
		}
	}
	waiting, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	for {
		current, changed := t.table.Watch(rec.ID)
		if !current.Remote {
			return nil
		}
		reply, err := Ask(ctx, t, rec.Runner, rec.Owner, codec.OpStop, codec.JobRef{JobID: rec.ID})
		if err == nil && rec.IsDaemon() { // no result will tell of its end
			_, err = t.Records.RecordAnswer(rec, reply.Job)
		}
		if !codec.NotFound.Is(err) {
			return err
		}
		if !rec.InPool() {
			refreshed, refreshErr := t.Refresh(ctx, rec)
			if refreshed.Ended() {
				return nil
			}
			return cmp.Or(refreshErr, err)
		}
		// Its runner has claimed it, and is about to start it.
		select {
		case <-changed:
		case <-waiting.Done():
			return codec.Unavailable.Errorf("%s has claimed %s, and has not started it yet", rec.Runner, rec.ID)
		}
	}
}

// StopIfLost stops a job that was given up as lost, in case its runner has come back and
// still runs it. It reports whether that was so.
func (t *Tracker) StopIfLost(ctx context.Context, rec job.Record) bool {
	givenUp := rec.Remote && codec.OrZero(rec.Outcome).Cause == codec.Lost && (rec.EndedByOwner || rec.IsDaemon())
	if !givenUp || rec.LateResult != nil {
		return false
	}
	reply, err := Ask(ctx, t, rec.Runner, rec.Owner, codec.OpStop, codec.JobRef{JobID: rec.ID})
	return err == nil && reply.Job.Status == codec.Cancelled
}
