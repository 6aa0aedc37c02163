package remote

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/subjects"
)

// Records writes what is learnt of remote jobs into the job table. Each method is one
// atomic change of the table, and none uses the network.
type Records struct {
	sidecar string
	dir     home.Session
	table   *jobtable.Table
	expiry  *retention.Expiry
	disk    *retention.Disk
	stored  *retention.Stored
	tasks   *background.Group
	log     *slog.Logger
	// added tells the monitor that there is a job to watch.
	added notify.Notifier
	// restored says that the jobs which were sent out from another home have their records.
	restored atomic.Bool
	// addedTask does the same for the leaseMonitor.
	addedTask notify.Notifier
	// served has the pool.Name of each queue that is known to have had a runner.
	served sync.Map
}

func newRecords(cfg Config) *Records {
	return &Records{
		sidecar: cfg.Sessions.Name(), dir: cfg.Dir, table: cfg.Table, expiry: cfg.Expiry, disk: cfg.Disk, stored: cfg.Stored,
		tasks: cfg.Tasks, log: cfg.Log, added: notify.New(), addedTask: notify.New(),
	}
}

// upsert applies what runner says of one of owner's jobs, and makes the record if there
// is none. It changes nothing if the job is local, or another runner's. If accept is not
// nil, it is asked first, and may refuse too.
func (r *Records) upsert(owner, id, runner string, text *job.Text, accept func(*job.Record) bool, edit func(*job.Record)) (job.Record, error) {
	blank := job.Record{
		ID:        id,
		Ownership: job.Ownership{Owner: owner},
		Placement: job.Placement{Remote: true},
		State:     job.State{AcceptedAt: job.Now()},
	}
	edited := false
	rec, err := r.table.Upsert(blank, text, func(rec *job.Record) bool {
		if accept != nil && !accept(rec) {
			return false
		}
		if !rec.Remote || (rec.Runner != "" && rec.Runner != runner) {
			return false
		}
		rec.Owner = owner
		rec.Runner = runner
		edit(rec)
		if subjects.CheckName(rec.AgentID) != nil { // it becomes part of a path
			rec.AgentID = ""
		}
		edited = true
		return true
	})
	r.noteServed(rec)
	switch {
	case !edited:
	case !rec.Ended():
		r.added.Notify()
	case rec.HasStdin:
		r.clearScratchLater(id)
	}
	return rec, err
}

func (r *Records) noteServed(rec job.Record) {
	if rec.Pool != "" && rec.Runner != "" {
		r.served.Store(queueOf(rec), true)
	}
}

// isServed reports whether the queue of a pool's job is known to have had a runner.
func (r *Records) isServed(rec job.Record) bool {
	_, served := r.served.Load(queueOf(rec))
	return served
}

// clearScratchLater removes the stdin that was held for a pool job, once its end is on disk.
func (r *Records) clearScratchLater(id string) {
	r.tasks.Go(func() {
		syncErr := r.table.Sync()
		if err := errors.Join(syncErr, artifact.Clear(r.dir.Job(id))); err != nil {
			r.log.Warn("cannot clean up after a job", "job", id, "error", err)
		}
	})
}

// RecordAnswer records what a job's runner has answered about it.
func (r *Records) RecordAnswer(rec job.Record, view codec.Job) (job.Record, error) {
	if view.ID != rec.ID || codec.OrZero(view.Runner) != rec.Runner {
		return rec, codec.Internal.Errorf("%s answered with another job than %s", rec.Runner, rec.ID)
	}
	return r.recordView(rec.Owner, view, nil, false)
}

// recordView records a job as its runner shows it. moved says that it has just come from another owner.
func (r *Records) recordView(owner string, view codec.Job, keys []string, moved bool) (job.Record, error) {
	isCurrent := func(rec *job.Record) bool { return !rec.Deferred || rec.Attempt == view.Attempts }
	return r.upsert(owner, view.ID, codec.OrZero(view.Runner), nil, isCurrent, func(rec *job.Record) {
		if !slices.Equal(rec.Keys, keys) {
			rec.Keys = append(rec.Keys, keys...)
		}
		rec.Attempt = view.Attempts
		rec.Sending = false
		rec.Moved = rec.Moved || moved
		rec.Seq = codec.OrZero(view.Seq)
		rec.Pool = view.Pool
		rec.RemoteArgv = view.CommandArgv
		rec.CopyFromView(view)
		if view.Status == codec.Queued && rec.StartedAt != 0 { // a later update has overtaken this one
			return
		}
		rec.Process.PID = codec.OrZero(view.PID)
		rec.StartedAt = codec.OrZero(view.StartedAt)
		if ids.IsDaemon(view.ID) {
			r.applyDaemonView(rec, view)
			return
		}
		if rec.Outcome != nil {
			return
		}
		rec.Epoch = view.Epoch
		rec.Status = view.Status
		if view.Status.Ended() { // only its result ends it here
			rec.Status = codec.Running
		}
	})
}

// applyDaemonView takes the runner's word for all of a daemon's state, even its end.
// No result brings that, and a restart may undo it.
func (r *Records) applyDaemonView(rec *job.Record, view codec.Job) {
	rec.Epoch = view.Epoch
	rec.Status = view.Status
	rec.FinishedAt = codec.OrZero(view.FinishedAt)
	rec.Outcome = nil
	rec.Daemon = &job.Daemon{
		Ready:    codec.OrZero(view.DaemonReady),
		Port:     codec.OrZero(view.DaemonPort),
		URL:      codec.OrZero(view.DaemonURL),
		Restarts: codec.OrZero(view.DaemonRestarts),
		Detail:   codec.OrZero(view.Detail),
	}
	if view.Status.Ended() {
		rec.Outcome = &codec.Outcome{Cause: codec.OrZero(view.Cause), ExitCode: view.ExitCode, Signal: codec.OrZero(view.Signal), Detail: codec.OrZero(view.Detail)}
		rec.ExpiresAt = r.expiry.ForDaemon(false)
	}
}

// RecordResult records the end of a job that ran elsewhere, or a message or notice from
// there. It returns false for one that must not be delivered: the job runs here, its
// owner has already ended it, or its attempt does not count.
// It is called under the inbox's lock.
func (r *Records) RecordResult(owner string, result codec.Result) (deliver bool) {
	if result.Runner == r.sidecar && result.Pool == "" {
		return true
	}
	if r.isFromDiscardedAttempt(result) {
		return false
	}
	deliver = true
	late := false
	// This runs under the table's lock, so the job is ended either by this result or by conclude.
	accept := func(rec *job.Record) bool {
		switch {
		case isDiscarded(rec, result):
			deliver = false
			return false
		case !rec.Remote:
			deliver = result.Runner == rec.Runner
			return false
		case rec.EndedByOwner && (result.Cause != rec.Outcome.Cause || result.FinishedAt != rec.FinishedAt):
			late = true
			return false
		case rec.Stub: // it was restored after a move, before its result had been read
			return result.Attempts >= rec.Attempt
		default:
			return rec.Outcome == nil || rec.Owner != owner // else it has been recorded before
		}
	}
	recorded := false
	text := new(textOf(result))
	_, err := r.upsert(owner, result.JobID, result.Runner, text, accept, func(rec *job.Record) {
		rec.CopyFromResult(result)
		rec.Stub = false
		rec.ExpiresAt = r.expiry.ForUnconsumed()
		recorded = true
		deliver = !rec.WaitForRetry()
	})
	if late {
		_, _ = r.table.Update(result.JobID, func(rec *job.Record) bool { // it is only for show
			rec.LateResult = new(result.ForCaller())
			return true
		})
		return false
	}
	if body := codec.OrZero(result.Stored).Body; recorded && body != nil {
		r.stored.Arrived(*body)
	}
	if err == nil && recorded && result.DaemonEvent == codec.DaemonExited {
		err = r.recordDaemonExit(owner, result)
	}
	if err != nil {
		r.log.Warn("cannot record a result; it is still delivered", "job", result.JobID, "error", err)
	}
	return deliver
}

// recordDaemonExit ends the record of a daemon, unless it has been restarted since the notice.
func (r *Records) recordDaemonExit(owner string, exit codec.Result) error {
	accept := func(rec *job.Record) bool {
		return rec.Owner == owner && rec.Runner == exit.Runner && rec.IsDaemon() && rec.Daemon.Restarts <= exit.DaemonRestarts
	}
	_, err := r.upsert(owner, exit.DaemonID, exit.Runner, nil, accept, func(rec *job.Record) {
		r.applyDaemonView(rec, codec.Job{
			Epoch: rec.Epoch, Status: exit.Status, Cause: &exit.Cause, ExitCode: exit.ExitCode, Signal: exit.Signal, Detail: exit.Detail,
			FinishedAt: &exit.FinishedAt, DaemonRestarts: &exit.DaemonRestarts,
		})
	})
	return err
}

// recordSubmitted records that the pool's queue has the job, and where. That is synced, or
// after a power cut the job would be withdrawn as one that never reached its pool.
// A text that is not nil is stored with it.
func (r *Records) recordSubmitted(id, position string, text *job.Text) (job.Record, error) {
	rec, err := r.table.UpdateWithText(id, text, func(rec *job.Record) bool {
		if !rec.Remote || rec.Runner != "" || rec.Ended() {
			return false
		}
		rec.Submitted = true
		rec.QueuePosition = position
		return true
	})
	if err != nil || rec.Runner != "" { // a claim is proof enough that it reached the pool
		return rec, err
	}
	return rec, r.table.Sync()
}

// recordClaim records which runner has claimed a pool's job, and for a task its lease.
func (r *Records) recordClaim(id, runner string, leaseMS int64) (job.Record, error) {
	return r.table.Update(id, func(rec *job.Record) bool {
		if !rec.Remote || rec.Runner != "" {
			return false
		}
		rec.Runner = runner
		rec.ClaimedAt = job.Now()
		rec.LeaseMS = leaseMS
		r.noteServed(*rec)
		return true
	})
}

// restore adds a record that was rebuilt from the ledger, and reports whether it did. If
// the job is known already, it only gets its keys and inputs. If its result has arrived and its
// record is gone, it stays gone.
func (r *Records) restore(rebuilt job.Record, arrived bool) (added bool, err error) {
	_, err = r.table.Upsert(job.Record{ID: rebuilt.ID}, nil, func(rec *job.Record) bool {
		if rec.Owner == "" { // there was none
			*rec = rebuilt
			added = !arrived
			return added
		}
		lacksKeys := rec.Keys == nil
		if lacksKeys {
			rec.Keys = rebuilt.Keys
		}
		lacksBodies := rec.Bodies == nil && rebuilt.Bodies != nil
		if lacksBodies {
			rec.Bodies = rebuilt.Bodies
		}
		return lacksKeys || lacksBodies
	})
	return added && err == nil, err
}

// conclude ends a job by its owner's decision, unless its result has come.
func (r *Records) conclude(id string, outcome codec.Outcome) error {
	rec, ended, err := r.table.End(id, job.Text{}, true, func(rec *job.Record) bool {
		if !rec.Remote || rec.Ended() {
			return false
		}
		rec.End(outcome, job.Now())
		rec.ExpiresAt = r.expiry.ForUnconsumed()
		if rec.IsDaemon() {
			rec.EditDaemon().Incarnation = ids.RandomToken() // for its notice's id
		} else {
			rec.EndedByOwner = true
		}
		return true
	})
	if codec.NotFound.Is(err) {
		return nil
	}
	if !ended {
		return err
	}
	if rec.IsDaemon() {
		about := codec.DaemonNotice{DaemonEvent: codec.DaemonExited, DaemonRestarts: rec.Daemon.Restarts}
		r.disk.AddJob(0)
		if err := r.table.InsertNotice(job.NewNotice(rec, 0, about, outcome, rec.StartedAt, job.Now()), ""); err != nil {
			return err
		}
	}
	r.clearScratchLater(id)
	return r.table.Sync()
}

// Drop forgets a job that its runner no longer has for this owner.
func (r *Records) Drop(id string) error {
	if err := artifact.RemoveAll(r.dir.Job(id)); err != nil {
		return err
	}
	return r.table.Delete(id)
}
