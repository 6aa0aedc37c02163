package remote

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/session"
)

// This file lets a session that has moved to another home find its remote jobs again.
// Each is entered in the session's ledger, which is in the streams and so moves with it.

// addToLedger enters a job that has gone to a runner or a pool. The job is under way
// whatever becomes of that, so the start neither fails nor waits long.
func (t *Tracker) addToLedger(ctx context.Context, owner *session.Session, entry delivery.RemoteJob) {
	// A job's session cannot move. A daemon has no result, which would end its entry.
	if owner.Name != t.name || ids.IsDaemon(entry.ID) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, jobtable.ArrivalTimeout)
	defer cancel()
	homeID, err := t.cfg.HomeID.Get()
	if err == nil {
		err = owner.Inbox.RecordRemoteJob(ctx, homeID, entry)
	}
	if err != nil && ctx.Err() == nil {
		t.cfg.Log.Warn("cannot record a job in the ledger", "job", entry.ID, "error", err)
	}
}

func ledgerEntry(rec job.Record) delivery.RemoteJob {
	return delivery.RemoteJob{
		Assignee:       delivery.Assignee{Runner: rec.Runner, Pool: rec.Pool},
		ID:             rec.ID,
		Epoch:          rec.Epoch,
		Keys:           rec.Keys,
		Type:           rec.Type,
		AgentID:        rec.AgentID,
		Group:          rec.Group,
		ForWorker:      rec.ForWorker,
		AcceptedAt:     rec.AcceptedAt,
		QueueTimeoutMS: rec.QueueTimeoutMS,
		QueuePosition:  rec.QueuePosition,
		Attempt:        rec.Attempt,
		MaxAttempts:    rec.MaxAttempts,
		Waiting:        rec.Waiting,
		Bodies:         rec.Bodies,
	}
}

// recordFromLedger is the reverse of ledgerEntry. The job's runner fills in the rest.
func recordFromLedger(owner string, entry delivery.RemoteJob) job.Record {
	status := codec.Running
	if entry.Pool != "" {
		status = codec.Queued
	}
	rec := job.Record{
		ID:        entry.ID,
		Keys:      entry.Keys,
		Spec:      job.Spec{Description: "a job that was started on another machine", Background: true, Type: entry.Type, AgentID: entry.AgentID, Group: entry.Group, Bodies: entry.Bodies, ForWorker: entry.ForWorker},
		Ownership: job.Ownership{Owner: owner, Epoch: entry.Epoch},
		State:     job.State{Status: status, AcceptedAt: entry.AcceptedAt},
		Placement: job.Placement{
			Remote: true, Runner: entry.Runner, Pool: entry.Pool,
			Submitted: entry.Pool != "", QueuePosition: entry.QueuePosition, QueueTimeoutMS: entry.QueueTimeoutMS,
		},
	}
	rec.Attempt = entry.Attempt
	rec.MaxAttempts = entry.MaxAttempts
	rec.Deferred = entry.Waiting || entry.MaxAttempts > 1
	rec.StartMissing = rec.Deferred
	return rec
}

// recoverFromLedger restores the jobs that were sent out from another home. It waits a
// little for that, since the first caller may be repeating one of their starts. A long
// ledger is read while callers are served.
func (t *Tracker) recoverFromLedger() {
	t.cfg.Tasks.Go(func() {
		var jobIDs []string
		_ = t.cfg.Tasks.Retry("restore this session's remote jobs", func() (err error) { // or else the next sidecar does
			jobIDs, err = t.restoreRecords(t.cfg.Tasks.Context())
			return err
		})
		t.Records.restored.Store(true)
		_ = t.cfg.Sessions.Root().Inbox.Recheck(t.cfg.Tasks.Context()) // if this fails, the inbox tries again by itself
		close(t.restored)
		// The last sidecar may have withdrawn a job from its pool, and died before recording that.
		t.refreshAll(append(t.table.RemoteByRunner()[""], jobIDs...))
		for _, id := range jobIDs {
			t.dropIfInOldHome(id)
		}
		for _, runner := range t.cfg.Sessions.Root().Inbox.Runners() {
			t.discoverJobs(runner)
		}
	})
	select {
	case <-t.restored:
	case <-time.After(jobtable.ArrivalTimeout):
	}
}

// Restored returns a channel that is closed once the jobs from the ledger have their records.
func (t *Tracker) Restored() <-chan struct{} { return t.restored }

// restoreRecords makes records from the ledger's entries, if another home wrote those,
// and returns their ids.
func (t *Tracker) restoreRecords(ctx context.Context) ([]string, error) {
	inbox := t.cfg.Sessions.Root().Inbox
	if inbox.RemoteJobsHome() == "" {
		return nil, nil
	}
	homeID, err := t.cfg.HomeID.Get()
	if err != nil || homeID == inbox.RemoteJobsHome() {
		return nil, err
	}
	entries, err := inbox.RemoteJobs(ctx)
	if err != nil {
		return nil, err
	}
	var jobIDs []string
	for _, entry := range entries {
		rec := recordFromLedger(t.name, entry)
		added, err := t.Records.restore(rec, inbox.HasArrived(entry.ID))
		if err != nil {
			return nil, err
		}
		if entry.Waiting {
			if err := t.endIfStartMissing(entry.ID); err != nil {
				return nil, err
			}
			continue
		}
		if added {
			t.watch(rec)
		}
		jobIDs = append(jobIDs, entry.ID)
	}
	// A home that the session has come back to may be waiting for results that were consumed meanwhile.
	for _, id := range t.table.Active(t.name) {
		if rec, _ := t.table.Get(id); rec.Remote && !rec.Ended() && inbox.Consumed(id) {
			if err := t.Records.Drop(id); err != nil {
				return nil, err
			}
		}
	}
	if err := t.restorePastJobs(ctx); err != nil {
		return nil, err
	}
	if err := t.table.Sync(); err != nil {
		return nil, err
	}
	return jobIDs, inbox.SetRemoteJobsHome(ctx, homeID)
}

// dropIfInOldHome stops waiting for a job that the session took from a pool itself, in its old
// home. Like any job that ran there, it is that home's to deliver.
func (t *Tracker) dropIfInOldHome(id string) {
	rec, _ := t.table.Get(id)
	if !rec.Remote || rec.Runner != t.name || rec.Ended() {
		return
	}
	homeID, err := t.cfg.HomeID.Get()
	if err != nil {
		return
	}
	if claim, err := t.claims.On(t.cfg.Tasks.Context(), t.poolJob(rec)); err == nil && claim.Home != homeID {
		_ = t.Records.Drop(id) // or else it only stays in the list
		if rec.HasRequestID() {
			_ = t.restorePastJob(delivery.PastJob{RemoteJob: ledgerEntry(rec)}) // this fails only if the store does
		}
	}
}

// discoverJobs asks a runner for what the ledger has no entry for: daemons, and jobs that
// were adopted or that a hub sent by itself. One that does not answer is not asked again.
func (t *Tracker) discoverJobs(runner string) {
	ctx := t.cfg.Tasks.Context()
	for _, status := range []codec.Status{codec.Running, codec.Queued} {
		t.recordPages(runner, func(p codec.Paging) ([]codec.Job, bool) {
			list, err := Ask(ctx, t, runner, t.name, codec.OpList, codec.ListParams{Status: string(status), Paging: p})
			if err != nil {
				return nil, false
			}
			return list.Jobs, list.HasMore
		})
	}
	t.recordPages(runner, func(p codec.Paging) ([]codec.Job, bool) {
		list, err := Ask(ctx, t, runner, t.name, codec.OpDaemonList, p)
		if err != nil {
			return nil, false
		}
		return list.Daemons, list.HasMore
	})
}

// recordPages records each unknown job of a runner's list that was really given to that runner.
func (t *Tracker) recordPages(runner string, fetch func(codec.Paging) (page []codec.Job, more bool)) {
	const pageSize = 4 // a command can be long
	inbox := t.cfg.Sessions.Root().Inbox
	for offset := 0; ; offset += pageSize {
		page, more := fetch(codec.Paging{Limit: pageSize, Offset: offset})
		for _, view := range page {
			_, err := t.table.Get(view.ID)
			if codec.NotFound.Is(err) && !view.Status.Ended() && codec.OrZero(view.Runner) == runner && inbox.WasAssigned(view.ID, runner) {
				_, _ = t.Records.recordView(t.name, view, nil, false) // its result comes all the same
			}
		}
		if !more || offset >= t.cfg.Settings.MaxQueued {
			return
		}
	}
}
