package remote

import (
	"cmp"
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// This file gives a session's new home the records of jobs that it has nothing to do for: those
// that were consumed before the move, and those that ran in the old home. With them, a repeated
// request runs nothing, and what a consumed job has left can still be read.

const (
	leftBehindDetail = "it was started in a home that the session has left; its result is delivered when a sidecar serves the session there again"
	consumedDetail   = "its result was consumed before the session moved to this home"
	stubOmitted      = "its text and files are no longer on the server, and its runner has not answered for them"
)

// NoteLocalJob enters a job that runs here in the ledger, if it has a request_id and its session
// can move. It does not wait for a write.
func (t *Tracker) NoteLocalJob(rec job.Record) {
	entered := rec.Remote || rec.Deferred || rec.Pool != "" // see addToLedger
	canMove := rec.Owner == t.name && !t.cfg.Bus.Permissions.Embedded && !subjects.IsEphemeral(t.name)
	if entered || !canMove || rec.IsDaemon() || !rec.HasRequestID() {
		return
	}
	homeID, err := t.cfg.HomeID.Get()
	if err != nil {
		t.cfg.Log.Warn("cannot record a job in the ledger", "job", rec.ID, "error", err)
		return
	}
	t.cfg.Sessions.Root().Inbox.NoteLocalJob(homeID, ledgerEntry(rec))
}

// restorePastJobs adds the records that are missing, and gives the others their keys.
func (t *Tracker) restorePastJobs(ctx context.Context) error {
	past, err := t.cfg.Sessions.Root().Inbox.PastJobs(ctx, time.Now().Add(-max(t.cfg.Settings.Retention, time.Minute)))
	if err != nil {
		return err
	}
	for _, entry := range past {
		if err := t.restorePastJob(entry); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tracker) restorePastJob(entry delivery.PastJob) error {
	if _, err := t.table.Get(entry.ID); err == nil {
		_, err := t.Records.restore(recordFromLedger(t.name, entry.RemoteJob), true)
		return err
	}
	rec, text := t.pastRecord(entry)
	_, err := t.table.Upsert(job.Record{ID: rec.ID}, &text, func(stored *job.Record) bool {
		isNew := stored.Owner == ""
		if isNew {
			*stored = rec
		}
		return isNew
	})
	return err
}

// pastRecord returns an ended record whose result is never published from here.
func (t *Tracker) pastRecord(entry delivery.PastJob) (job.Record, job.Text) {
	rec := recordFromLedger(t.name, entry.RemoteJob)
	rec.Deferral = job.Deferral{}
	rec.Stage = job.HandedOver
	rec.ConsumedAt = entry.ConsumedAt
	rec.Dead = entry.Dead
	var text job.Text
	switch {
	case entry.Result != nil:
		rec.CopyFromResult(*entry.Result)
		rec.Runner = entry.Result.Runner
		text = textOf(*entry.Result)
	case entry.ConsumedAt != 0:
		outcome := *cmp.Or(entry.Outcome, &codec.Outcome{Cause: codec.Lost})
		// A job that its owner called lost may have another outcome on its runner.
		rec.Stub = entry.Outcome == nil || outcome.Cause != codec.Lost
		outcome.Detail = consumedDetail
		if rec.Stub {
			text.Omitted = stubOmitted
		}
		rec.End(outcome, entry.ConsumedAt)
	default:
		rec.Stub = true
		rec.ConsumedAt = job.Now() // so that nothing here waits for its result
		rec.End(codec.Outcome{Cause: codec.Lost, Detail: leftBehindDetail}, job.Now())
	}
	rec.ExpiresAt = t.cfg.Expiry.ForUnconsumed()
	if entry.ConsumedAt != 0 {
		rec.ExpiresAt = t.cfg.Expiry.ForConsumed()
	}
	if rec.Runner == t.name || rec.Runner == "" && rec.Pool == "" {
		t.markInOldHome(&rec)
	}
	return rec, text
}

// markInOldHome makes a record that of a job which the session ran itself, in a home that it has left.
func (t *Tracker) markInOldHome(rec *job.Record) {
	rec.Placement = job.Placement{Runner: t.name, Pool: rec.Pool, InOldHome: true}
	rec.Evicted = true
}

// bareResult is a result whose images and data the client does not fetch.
type bareResult codec.Result

// CompleteStub asks the runner of a job that was consumed in another home for its result. It
// returns any other record as it is, and also this one if the runner does not answer.
func (t *Tracker) CompleteStub(rec job.Record) job.Record {
	if !rec.Stub || !rec.Remote || !t.cfg.Bus.Conn.IsConnected() {
		return rec
	}
	ctx, cancel := context.WithTimeout(t.cfg.Tasks.Context(), jobtable.ArrivalTimeout)
	defer cancel()
	runner := rec.Runner
	if runner == "" {
		claim, _ := t.claims.On(ctx, t.poolJob(rec)) // without one, it is asked for again next time
		runner = claim.Runner()
	}
	if runner == "" {
		return rec
	}
	var text *job.Text
	var result codec.Result
	if runner != t.name && !t.IsAway(ctx, runner) {
		op := codec.Op[codec.JobRef, bareResult]{Name: codec.OpResult.Name}
		if answer, err := Ask(ctx, t, runner, rec.Owner, op, codec.JobRef{JobID: rec.ID}); err == nil && answer.JobID == rec.ID {
			result = codec.Result(*answer)
			text = new(textOf(result))
		}
	}
	completed, err := t.table.Upsert(job.Record{ID: rec.ID}, text, func(stored *job.Record) bool {
		if !stored.Stub || text == nil && stored.Runner == runner {
			return false
		}
		stored.Runner = runner
		if runner == t.name {
			t.markInOldHome(stored)
		}
		if text != nil {
			result.AgentID = protocol.OrNil(stored.AgentID) // it becomes part of a path
			stored.CopyFromResult(result)
			stored.Stub = false
		}
		return true
	})
	if err != nil || completed.Owner == "" {
		return rec
	}
	return completed
}

func textOf(result codec.Result) job.Text {
	return job.Text{
		Result: result.Result, Tail: result.OutputTail, Structured: result.Structured, Images: result.Images,
		Files: result.Files, FilesURI: result.FilesURI, FileCount: result.FileCount, Patch: result.Patch, Omitted: result.Omitted, Stored: result.Stored, Agent: result.OfAgent(),
	}
}
