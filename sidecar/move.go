package sidecar

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/store"
)

// This file lets a session that has moved to this home find its jobs elsewhere.

// homeToken tells a session's directory from any other that it has had. It is
// made at its first use, which most sessions never come to.
type homeToken struct {
	mu   sync.Mutex
	word string
}

func (s *Sidecar) homeToken() (string, error) {
	s.token.mu.Lock()
	defer s.token.mu.Unlock()
	if s.token.word != "" {
		return s.token.word, nil
	}
	path := s.home.Session(s.cfg.Session).File("token")
	token, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		token = []byte(codec.RandomToken())
		err = home.WriteFile(path, token)
	}
	if err == nil {
		s.token.word = string(token)
	}
	return s.token.word, err
}

// noteErrand tells the ledger of a job that has gone to a runner or a pool. The
// job is under way whatever becomes of that, so the start neither fails nor waits long.
func (s *Sidecar) noteErrand(ctx context.Context, owner *session, rec store.Record) {
	if owner != s.root || ids.IsDaemon(rec.ID) { // a job's session cannot move, and a daemon's end is no result
		return
	}
	ctx, cancel := context.WithTimeout(ctx, arrivalPatience)
	defer cancel()
	token, err := s.homeToken()
	if err == nil {
		err = owner.inbox.RecordRemoteJob(ctx, token, errandOf(rec))
	}
	if err != nil && ctx.Err() == nil {
		s.log.Warn("cannot note a job in the ledger", "job", rec.ID, "error", err)
	}
}

// findJobsElsewhere gives the ledger a head start on callers, one of whom may be
// repeating a start. A long one is read while they are served.
func (s *Sidecar) findJobsElsewhere() {
	recalled := make(chan struct{})
	s.calls.run(func() {
		var ids []string
		_ = s.persist("recall this session's jobs", func() (err error) { // the next sidecar tries again
			ids, err = s.recall()
			return err
		})
		close(recalled)
		// The last sidecar may have withdrawn a job from its pool, and died before noting that.
		s.refreshAll(append(s.runner.Elsewhere()[""], ids...))
		for _, id := range ids {
			s.dropIfLeftBehind(id)
		}
		s.askRunners()
	})
	select {
	case <-recalled:
	case <-time.After(arrivalPatience):
	}
}

// recall restores the notes that only another home has, and returns their ids.
func (s *Sidecar) recall() (ids []string, err error) {
	inbox := s.root.inbox
	if inbox.RemoteJobsHome() == "" {
		return nil, nil
	}
	token, err := s.homeToken()
	if err != nil || token == inbox.RemoteJobsHome() {
		return nil, err
	}
	errands, err := inbox.RemoteJobs(s.life)
	for _, e := range errands {
		ids = append(ids, e.ID)
		err = cmp.Or(err, s.runner.Recall(s.noteOf(e), inbox.HasArrived(e.ID)))
	}
	// A home that it has come back to may await results that were consumed meanwhile.
	for _, id := range s.runner.Active(s.cfg.Session) {
		if rec, _ := s.runner.Get(id); rec.Remote && !rec.Status.Ended() && inbox.Consumed(id) {
			err = cmp.Or(err, s.runner.DropNote(id))
		}
	}
	if err = cmp.Or(err, s.runner.Sync()); err != nil {
		return nil, err
	}
	return ids, inbox.SetRemoteJobsHome(s.life, token)
}

func errandOf(rec store.Record) delivery.RemoteJob {
	return delivery.RemoteJob{
		Assignee: delivery.Assignee{Runner: rec.Runner, Pool: rec.Pool},
		ID:       rec.ID, Epoch: rec.Epoch, Keys: rec.Keys, Type: rec.Type, AgentID: rec.AgentID, AcceptedAt: rec.AcceptedAt, QueueTimeoutMS: rec.QueueTimeoutMS,
		QueuePosition: rec.Place,
	}
}

// noteOf is the reverse of errandOf. The job's runner fills in the rest.
func (s *Sidecar) noteOf(e delivery.RemoteJob) store.Record {
	status := codec.Running
	if e.Pool != "" {
		status = codec.Queued
	}
	return store.Record{
		ID: e.ID, Owner: s.cfg.Session, Remote: true, Runner: e.Runner, Pool: e.Pool, Submitted: e.Pool != "", Status: status,
		Epoch: e.Epoch, Keys: e.Keys, Type: e.Type, AgentID: e.AgentID, AcceptedAt: e.AcceptedAt, QueueTimeoutMS: e.QueueTimeoutMS,
		Description: "a job that was started on another machine", Background: true, Place: e.QueuePosition,
	}
}

// dropIfLeftBehind forgets a job that the session took from a pool itself, in
// its old home. Like any that ran there, it is that home's to deliver.
func (s *Sidecar) dropIfLeftBehind(id string) {
	if rec, _ := s.runner.Get(id); rec.Remote && rec.Runner == s.cfg.Session && !rec.Status.Ended() {
		token, unread := s.homeToken()
		if claim, err := pool.ClaimOn(s.life, s.bus, s.pooled(rec)); cmp.Or(unread, err) == nil && claim.Home != token {
			_ = s.runner.DropNote(id) // it only stays in the list
		}
	}
}

// askRunners finds what is no errand: daemons, and jobs that were adopted or that
// a hub sent by itself. A runner that does not answer now is not asked again.
func (s *Sidecar) askRunners() {
	for _, runner := range s.root.inbox.Runners() {
		for _, status := range []codec.Status{codec.Running, codec.Queued, ""} {
			for p, more := (codec.Paging{Limit: 4}), true; more; p.Offset += p.Limit { // few, as a command can be long
				var jobs []codec.Job
				if status == "" {
					list, _ := ask(s.life, s, runner, s.cfg.Session, codec.OpDaemonList, p)
					jobs = codec.OrZero(list).Daemons
					more = codec.OrZero(list).HasMore
				} else {
					list, _ := ask(s.life, s, runner, s.cfg.Session, codec.OpList, codec.ListParams{Status: string(status), Paging: p})
					jobs = codec.OrZero(list).Jobs
					more = codec.OrZero(list).HasMore
				}
				s.noteUnknown(runner, jobs)
				more = more && p.Offset < s.cfg.Settings.MaxQueued
			}
		}
	}
}

func (s *Sidecar) noteUnknown(runner string, jobs []codec.Job) {
	for _, job := range jobs {
		_, unknown := s.runner.Get(job.ID)
		if codec.NotFound.Is(unknown) && !job.Status.Ended() && codec.OrZero(job.Runner) == runner && s.root.inbox.WasAssigned(job.ID, runner) {
			_, _ = s.runner.NoteJob(s.cfg.Session, job, nil, false) // its result comes all the same
		}
	}
}
