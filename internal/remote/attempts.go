package remote

import (
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/subjects"
)

// This file has what differs for a job with after or max_attempts. See package deferred.

// SendAttempt is Send for a job that has its record already. The attempt is recorded
// first, so that its result is recognised however soon it comes.
func (t *Tracker) SendAttempt(ctx context.Context, owner *session.Session, p protocol.SubmitParams) error {
	rec, err := t.table.Update(p.JobID, func(rec *job.Record) bool {
		if !rec.Waiting {
			return false
		}
		rec.Waiting = false
		rec.Sending = true
		rec.Attempt = p.Attempt
		rec.Placement = job.Placement{Remote: true, Runner: p.On, ClaimedAt: job.Now()}
		return true
	})
	if err == nil {
		err = t.table.Sync()
	}
	if err != nil {
		return err
	}
	fault.At(fault.AttemptRecorded)
	t.watch(rec)
	rec, err = t.Send(ctx, owner, p, rec.Keys)
	if err == nil && rec.Sending { // as when this home has been restored from a backup
		return codec.Internal.Errorf("%s already has a later attempt of it", p.On)
	}
	return err
}

// AddWaitingToLedger enters a job that only this home can go on with. If the session
// moves, its new home then ends the job, and nobody waits for it in vain.
func (t *Tracker) AddWaitingToLedger(ctx context.Context, rec job.Record) {
	if owner := t.cfg.Sessions.Get(rec.Owner); owner != nil {
		t.addToLedger(ctx, owner, ledgerEntry(rec))
	}
}

// endIfStartMissing ends a job that was waiting in the home that the session has left.
func (t *Tracker) endIfStartMissing(id string) error {
	rec, _ := t.table.Get(id)
	if !rec.StartMissing {
		return nil
	}
	outcome := codec.Outcome{Cause: codec.Lost, Detail: job.MovedDetail}
	return t.Records.conclude(id, outcome)
}

// DiscardEarlierAttempts prepares other runners for a job's next attempt. It stops the
// lost attempts that can be reached, and lets the latest one's retention begin.
func (t *Tracker) DiscardEarlierAttempts(ctx context.Context, rec job.Record) {
	t.StopGivenUpAttempts(ctx, rec)
	if len(rec.Earlier) == 0 {
		return
	}
	if runner := rec.Earlier[len(rec.Earlier)-1].Runner; runner != "" && runner != t.name {
		subject := subjects.Consumed(runner, t.cfg.Sessions.Address(rec.Owner))
		_ = t.cfg.Bus.Conn.Publish(subject, marshal.Pack([]string{rec.ID})) // if this is lost, it is only kept longer
	}
}

// StopGivenUpAttempts stops a job's attempts that were called lost, on the runners that are back.
func (t *Tracker) StopGivenUpAttempts(ctx context.Context, rec job.Record) {
	asked := map[string]bool{"": true, t.name: true}
	for _, attempt := range rec.Earlier {
		if attempt.GivenUp && !asked[attempt.Runner] {
			asked[attempt.Runner] = true
			t.StopOn(ctx, attempt.Runner, rec)
		}
	}
}

// StopOn stops whichever attempt of a job a runner has, if that runner answers a ping.
func (t *Tracker) StopOn(ctx context.Context, runner string, rec job.Record) {
	const pingTimeout = time.Second
	pinging, cancelPing := context.WithTimeout(ctx, pingTimeout)
	defer cancelPing()
	if answer, _ := delivery.PingSession(pinging, t.cfg.Bus, runner, delivery.Ping{}); answer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, t.cfg.Settings.StopGrace+session.ReadTimeout)
	defer cancel()
	_, _ = Ask(ctx, t, runner, rec.Owner, codec.OpStop, codec.JobRef{JobID: rec.ID}) // it may well have none
}

// GiveUp ends an attempt that did not reach its runner or its pool.
func (r *Records) GiveUp(id string, outcome codec.Outcome) error { return r.conclude(id, outcome) }

// Superseded reports whether a result is of an attempt that another has followed, or will.
// That is not known yet if the job may be among those that are being restored after a move.
func (r *Records) Superseded(result codec.Result) (superseded, known bool) {
	restored := r.restored.Load()
	rec, err := r.table.Get(jobOf(result))
	if err != nil || rec.StartMissing && !restored {
		return false, restored
	}
	if rec.ID != result.JobID {
		return r.isFromDiscardedAttempt(result), true
	}
	outcome := codec.Outcome{Cause: result.Cause, ExitCode: result.ExitCode}
	return isDiscarded(&rec, result) || (!rec.Ended() && rec.WouldRetry(outcome)), true
}

// GivenUp reports whether this sidecar has called a job's attempt lost, without its runner's word.
func (r *Records) GivenUp(id string, attempt int) bool {
	rec, _ := r.table.Get(id)
	if rec.EndedByOwner && rec.Attempt == attempt && codec.OrZero(rec.Outcome).Cause == codec.Lost {
		return true
	}
	return slices.ContainsFunc(rec.Earlier, func(a job.EarlierAttempt) bool { return a.Number == attempt && a.GivenUp })
}

// isDiscarded reports whether a job's result is that of an attempt which does not count.
func isDiscarded(rec *job.Record, result codec.Result) bool {
	// A job that is stopped between two attempts has the number of the earlier one.
	isItsOwn := rec.Outcome != nil && result.Cause == rec.Outcome.Cause && result.FinishedAt == rec.FinishedAt
	return rec.Discards(result.Attempts) && !isItsOwn
}

// isFromDiscardedAttempt reports whether an event or a message has first come after its
// attempt was given up. One that came in time has a record, and is still delivered.
func (r *Records) isFromDiscardedAttempt(item codec.Result) bool {
	if item.Attempts == 0 || jobOf(item) == item.JobID {
		return false
	}
	if _, err := r.table.Get(item.JobID); err == nil {
		return false
	}
	rec, _ := r.table.Get(jobOf(item))
	return rec.Discards(item.Attempts)
}

// jobOf returns the job that a result, an event or a message has come from.
func jobOf(item codec.Result) string {
	if item.Sender != nil {
		return item.Sender.From
	}
	return item.About()
}
