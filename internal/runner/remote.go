package runner

import (
	"cmp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// An owner keeps a note of each job that another sidecar runs for it, so that
// it can list it, wait for it, and knows whom to ask about it.

// NoteJob records what a job's runner has said of it.
// An adopted one does not bring its agent id along as a name.
func (r *Runner) NoteJob(owner string, job codec.Job, keys []string, adopted bool) (store.Record, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	rec, err := r.note(owner, job.ID, codec.OrZero(job.Runner), nil, func(rec *store.Record) {
		rec.Moved = rec.Moved || adopted
		rec.Description = job.Description
		rec.Command = job.Command
		rec.Background = rec.Background || job.Background
		rec.Dir = job.WorkingDir
		rec.User = job.User
		rec.Type = job.Type
		rec.AgentID = codec.OrZero(job.AgentID)
		rec.PTY = job.PTY
		rec.Pool = job.Pool
		rec.Trace = job.Traceparent
		rec.RemoteArgv, rec.Seq, rec.Keys = job.CommandArgv, codec.OrZero(job.Seq), append(rec.Keys, keys...)
		if job.Status == codec.Queued && rec.StartedAt != 0 { // later news has overtaken this
			return
		}
		rec.Process.PID = codec.OrZero(job.PID)
		rec.StartedAt = codec.OrZero(job.StartedAt)
		if ids.IsDaemon(job.ID) {
			r.noteDaemon(rec, job)
		} else if rec.Outcome == nil { // which only the result brings
			rec.Epoch = job.Epoch
			rec.Status = job.Status
			if job.Status.Ended() {
				rec.Status = codec.Running
			}
		}
	})
	r.toSync.Notify()
	return rec, err
}

// Recall restores the note of a job that was sent out from another home. If its
// result has arrived, only the note which that made is completed.
func (r *Runner) Recall(bones store.Record, arrived bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := r.store.Update(bones.ID, nil, func(rec *store.Record) (lacking bool) {
		if lacking = rec.Keys == nil; lacking {
			rec.Keys = bones.Keys
		}
		return lacking
	})
	if !codec.NotFound.Is(err) {
		return err
	} else if arrived {
		return nil
	}
	if err = r.store.Add(&bones, nil); err == nil {
		r.track(&bones, elsewhere)
	}
	return err
}

// Sync returns once every note so far is on disk.
func (r *Runner) Sync() error { return r.store.Sync() }

// noteDaemon takes a runner's word for all of a daemon's state. No result brings
// its end, and that need not be for good.
func (r *Runner) noteDaemon(rec *store.Record, job codec.Job) {
	rec.Epoch = job.Epoch
	rec.Status = job.Status
	rec.Outcome = nil
	rec.FinishedAt = codec.OrZero(job.FinishedAt)
	rec.Daemon = &store.Daemon{
		Ready: codec.OrZero(job.DaemonReady), Port: codec.OrZero(job.DaemonPort), URL: codec.OrZero(job.DaemonURL),
		Restarts: codec.OrZero(job.DaemonRestarts), Detail: codec.OrZero(job.Detail),
	}
	if job.Status.Ended() {
		rec.Outcome = &codec.Outcome{Cause: codec.OrZero(job.Cause), ExitCode: job.ExitCode, Signal: codec.OrZero(job.Signal), Detail: codec.OrZero(job.Detail)}
		rec.ExpiresAt = r.expireIn(r.cfg.Settings.DeadRetention)
	}
}

// noteExit ends the note of a daemon, unless it has been restarted since the notice.
func (r *Runner) noteExit(owner string, exit codec.Result) error {
	rec, _ := r.store.Get(exit.DaemonID)
	if !rec.Remote || rec.Owner != owner || rec.Runner != exit.Runner || rec.Daemon == nil || rec.Daemon.Restarts > exit.DaemonRestarts {
		return nil
	}
	_, err := r.note(owner, rec.ID, rec.Runner, nil, func(rec *store.Record) {
		r.noteDaemon(rec, codec.Job{
			Epoch: rec.Epoch, Status: exit.Status, Cause: &exit.Cause, ExitCode: exit.ExitCode, Signal: exit.Signal, Detail: exit.Detail,
			FinishedAt: &exit.FinishedAt, DaemonRestarts: &exit.DaemonRestarts,
		})
	})
	return err
}

// NoteResult records the end of a job that ran elsewhere, or a message or notice
// from there. It returns false for one that must not be delivered, because the
// job runs here, or its owner has already called it lost.
func (r *Runner) NoteResult(owner string, result codec.Result) (deliver bool) {
	if result.Runner == r.cfg.Name && result.Pool == "" {
		return true
	}
	// Under the lock, so that the job is either concluded or ended by this.
	r.mu.Lock()
	defer r.mu.Unlock()
	switch rec, err := r.store.Get(result.JobID); {
	case err != nil:
	case !rec.Remote:
		return result.Runner == rec.Runner
	case rec.Judged && (result.Cause != rec.Outcome.Cause || result.FinishedAt != rec.FinishedAt):
		_, _ = r.store.Update(rec.ID, nil, func(rec *store.Record) bool { // it is only for show
			rec.Late = &result
			return true
		})
		r.toSync.Notify()
		return false
	case rec.Outcome != nil && rec.Owner == owner:
		return true
	}
	text := &store.Text{Result: result.Result, Tail: result.OutputTail, Structured: result.Structured, Images: result.Images, Omitted: result.Omitted}
	_, err := r.note(owner, result.JobID, result.Runner, text, func(rec *store.Record) {
		rec.Type = result.Type
		rec.AgentID = codec.OrZero(result.AgentID)
		rec.Moved = result.Moved
		rec.Sender = result.Sender
		rec.Notice = protocol.OrNil(result.DaemonNotice)
		rec.Pool = result.Pool
		rec.Trace = result.Traceparent
		rec.Outcome = &codec.Outcome{Cause: result.Cause, ExitCode: result.ExitCode, Signal: codec.OrZero(result.Signal), Detail: codec.OrZero(result.Detail)}
		rec.Status = rec.Outcome.Status()
		rec.Description = result.Label
		rec.Epoch = result.Epoch
		rec.StartedAt = result.FinishedAt - result.DurationMS
		rec.FinishedAt = result.FinishedAt
		rec.ExpiresAt = r.expireIn(r.cfg.Settings.DeadRetention + expirySlack)
	})
	if err == nil && result.DaemonEvent == codec.DaemonExited {
		err = r.noteExit(owner, result)
	}
	if err != nil {
		r.cfg.Log.Warn("cannot note a result; it is still delivered", "job", result.JobID, "error", err)
	}
	return true
}

// note drops an agent id that is no name, since a runner's word becomes a path.
// The caller holds the lock.
func (r *Runner) note(owner, id, runner string, text *store.Text, change func(*store.Record)) (store.Record, error) {
	edit := func(rec *store.Record) {
		change(rec)
		if subjects.CheckName(rec.AgentID) != nil {
			rec.AgentID = ""
		}
	}
	rec, err := r.store.Update(id, text, func(rec *store.Record) bool {
		// No runner has a say in another's job.
		own := rec.Remote && cmp.Or(rec.Runner, runner) == runner
		if own {
			rec.Owner = owner
			rec.Runner = runner
			edit(rec)
		}
		return own
	})
	if codec.NotFound.Is(err) {
		rec = store.Record{ID: id, Owner: owner, Runner: runner, Remote: true, AcceptedAt: now()}
		edit(&rec)
		err = r.store.Add(&rec, text)
	}
	switch {
	case !rec.Remote:
	case rec.Status.Ended():
		r.untrack(id)
		if rec.HasStdin {
			r.spawn(func() { r.clear(id) })
		}
	case err == nil && r.active[id] == nil:
		r.track(&rec, elsewhere)
	case err == nil:
		r.active[id].runner = rec.Runner
		r.active[id].wakeReaders()
	}
	return rec, err
}

// DropNote forgets a job that its runner no longer has for this owner.
func (r *Runner) DropNote(id string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.untrack(id)
	return shelf{r.dir, r.store}.remove(id)
}
