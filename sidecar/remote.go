package sidecar

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// This file is an owner's side of a job that another sidecar runs.

// address returns where an owner is on the bus. The store has the sessions of
// this sidecar's own jobs under their bare names.
func (s *Sidecar) address(owner string) string {
	if ids.IsJob(owner) {
		return subjects.Address(owner, s.cfg.Session)
	}
	return owner
}

// ownerAt is the reverse of address.
func (s *Sidecar) ownerAt(address string) string {
	if subjects.Host(address) == s.cfg.Session {
		return subjects.Name(address)
	}
	return address
}

// ask calls another runner on behalf of caller.
func ask[P, R any](ctx context.Context, s *Sidecar, runner, caller string, op codec.Op[P, R], params P) (*R, error) {
	c, err := client.OverNATS(s.bus.Conn, runner, s.address(caller))
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return client.Call(ctx, c, op, params)
}

// askFiles asks for something of a job's that only its runner has.
func askFiles[P, R any](ctx context.Context, s *Sidecar, rec store.Record, op codec.Op[P, R], params P) (*R, error) {
	if unstarted(rec) {
		return nil, codec.NotFound.Errorf("no runner has started %s, so it has left nothing", rec.ID)
	}
	reply, err := ask(ctx, s, rec.Runner, rec.Owner, op, params)
	if codec.Unavailable.Is(err) && ctx.Err() == nil {
		err = codec.Unavailable.Errorf("the output and artifacts of %s have gone with its runner, unless that comes back: %v", rec.ID, err)
	} else if codec.NotFound.Is(err) && err.Error() == store.NoSuchJob(rec.ID).Error() {
		err = codec.NotFound.Errorf("the output and artifacts of %s are not in the present home of its runner %s", rec.ID, rec.Runner)
	}
	return reply, err
}

// send gives a job to another runner.
func (s *Sidecar) send(ctx context.Context, r *request, p protocol.SubmitParams, keys []string) (store.Record, error) {
	runner := p.On
	if err := entrust(ctx, r.session, p.JobID, delivery.Assignee{Runner: runner}); err != nil {
		return store.Record{}, err
	}
	if p.RequestID == "" && p.Holder != "" { // so that the runner knows a repeat by this sidecar's successor
		p.RequestID = "call/" + p.Holder
	}
	p.On = ""
	p.Caller = nil
	p.Holder = ""
	job, err := ask(ctx, s, runner, r.owner, protocol.OpSubmit, p)
	if err != nil {
		return store.Record{}, err
	}
	if codec.OrZero(job.Runner) != runner || !ids.IsJob(job.ID) {
		return store.Record{}, codec.Internal.Errorf("%s answered with a job that is not its own", runner)
	}
	s.noteErrand(ctx, r.session, store.Record{
		ID: job.ID, Runner: runner, Epoch: job.Epoch, Keys: keys, Type: p.Type, AgentID: p.AgentID, AcceptedAt: time.Now().UnixMilli(),
	})
	return s.runner.NoteJob(r.owner, *job, keys, false)
}

// entrust notes who has a job's whole series. See newID.
func entrust(ctx context.Context, owner *session, jobID string, to delivery.Assignee) error {
	series, _, _ := ids.Split(jobID)
	return owner.inbox.Assign(ctx, series, to)
}

// sketchy reports whether a note has only a result's word on a job, as when a
// pool's runner was quick. It then lacks the process and the command as executed.
func sketchy(rec store.Record) bool {
	return rec.Remote && rec.Seq == 0 && rec.Status.Ended() && !rec.Judged && rec.IsJob()
}

// stopLost ends what a runner that has come back still has of a job that was called lost.
func (s *Sidecar) stopLost(ctx context.Context, rec store.Record) (stopped bool) {
	if !rec.Remote || codec.OrZero(rec.Outcome).Cause != codec.Lost || rec.Late != nil || !rec.Judged && rec.Daemon == nil {
		return false
	}
	reply, err := ask(ctx, s, rec.Runner, rec.Owner, codec.OpStop, codec.JobRef{JobID: rec.ID})
	return err == nil && reply.Job.Status == codec.Cancelled
}

// refreshUnstarted returns a job that may have left its pool, as it is now.
func (s *Sidecar) refreshUnstarted(ctx context.Context, rec store.Record) store.Record {
	if unstarted(rec) && !rec.Status.Ended() {
		if refreshed, err := s.refresh(ctx, rec); err == nil {
			return refreshed
		}
	}
	return rec
}

// refresh asks a job's runner how it stands. If that cannot be reached, the
// owner's own note is the best answer.
func (s *Sidecar) refresh(ctx context.Context, rec store.Record) (store.Record, error) {
	if rec = s.findTaker(ctx, rec); rec.Runner == "" || rec.Runner == s.cfg.Session || rec.Judged {
		return rec, nil
	}
	standing, err := ask(ctx, s, rec.Runner, rec.Owner, protocol.OpRemoteStatus, codec.JobRef{JobID: rec.ID})
	switch {
	case err != nil, standing.Job == nil && rec.Status.Ended(),
		standing.Job == nil && unstarted(rec) && time.Since(time.UnixMilli(rec.ClaimedAt)) < s.cfg.Settings.LostAfter: // it is about to start
		return rec, nil //nolint:nilerr // see above
	case standing.Moved:
		return rec, errors.Join(store.NoSuchJob(rec.ID), s.runner.DropNote(rec.ID))
	case standing.Job == nil:
		s.lose(ctx, []string{rec.ID}, "its runner "+rec.Runner+" is there, and no longer knows of it")
		return s.runner.Get(rec.ID)
	case standing.Job.Status.Ended() && rec.Daemon == nil:
		s.awaitEnd(ctx, rec.ID, arrivalPatience)
	}
	return s.noteAnswer(rec, *standing.Job)
}

func (s *Sidecar) standing(_ context.Context, r *request, p *codec.JobRef) (*protocol.RemoteStatus, error) {
	rec, err := s.runner.Get(p.JobID)
	switch {
	case err != nil && !codec.NotFound.Is(err):
		return nil, err
	case rec.ID == "" || !rec.IsJob() || rec.Remote:
		return &protocol.RemoteStatus{}, nil
	case rec.Owner != r.owner:
		return &protocol.RemoteStatus{Moved: rec.Moved}, nil
	}
	// An owner asks after a job whose result it lacks. If that was handed over long
	// ago, the streams have lost it. A second copy does no harm.
	if rec.Stage == store.Handed && rec.ConsumedAt == 0 && rec.Daemon == nil && time.Since(time.UnixMilli(rec.FinishedAt)) > arrivalPatience {
		s.outbox.Post(delivery.Item{JobID: rec.ID, Owner: rec.Owner, Epoch: rec.LatestEpoch()})
	}
	return &protocol.RemoteStatus{Job: new(rec.Job())}, nil
}

// noteAnswer records what a runner has answered about one of its jobs.
func (s *Sidecar) noteAnswer(rec store.Record, job codec.Job) (store.Record, error) {
	if job.ID != rec.ID || codec.OrZero(job.Runner) != rec.Runner {
		return rec, codec.Internal.Errorf("%s answered with another job than %s", rec.Runner, rec.ID)
	}
	return s.runner.NoteJob(rec.Owner, job, nil, false)
}

// hearNews keeps a note current between questions. What is missed is mended by the next one.
func (s *Sidecar) hearNews(m *nats.Msg) {
	var job codec.Job
	if marshal.Unpack(m.Data, &job) != nil {
		return
	}
	rec, _ := s.runner.Get(job.ID)
	if rec.Remote && (sketchy(rec) || !rec.Status.Ended() && (rec.Status != job.Status || rec.Daemon != nil)) {
		if rec = s.findTaker(s.life, rec); rec.Runner == subjects.JobUpdateFrom(m.Subject) {
			_, _ = s.noteAnswer(rec, job)
		}
	}
}

// stopElsewhere asks for the end of a job that this sidecar does not run.
func (s *Sidecar) stopElsewhere(ctx context.Context, rec store.Record) error {
	if rec.Runner == "" {
		var err error
		if rec, err = s.withdraw(ctx, rec, codec.Stopped); err != nil || rec.Status.Ended() {
			return err
		}
	}
	patience, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	for {
		now, changed := s.runner.NextChange(rec.ID)
		if !now.Remote { // this sidecar has taken it itself
			s.runner.Stop(rec.ID)
			return nil
		}
		reply, err := ask(ctx, s, rec.Runner, rec.Owner, codec.OpStop, codec.JobRef{JobID: rec.ID})
		if err == nil && rec.Daemon != nil { // no result will tell of its end
			_, err = s.noteAnswer(rec, reply.Job)
		}
		if !codec.NotFound.Is(err) {
			return err
		} else if !unstarted(rec) {
			now, gone := s.refresh(ctx, rec)
			if now.Status.Ended() {
				return nil
			}
			return cmp.Or(gone, err)
		}
		// Its runner has claimed it, and is about to start it.
		select {
		case <-changed:
		case <-patience.Done():
			return codec.Unavailable.Errorf("%s has claimed %s, and has not started it yet", rec.Runner, rec.ID)
		}
	}
}
