package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// This file is an owner's side of a pool. The runner's is in intake.go.

const (
	// inlineStdin is the largest stdin_file that waits in the queue with its job.
	inlineStdin = 64 << 10
	// repeatPatience is how long a caller has to repeat a start that was cut short.
	repeatPatience = time.Minute
)

// unstarted reports whether a job is, as far as its owner knows, still with its pool.
func unstarted(rec store.Record) bool {
	return rec.Remote && (rec.Runner == "" || rec.Pool != "" && rec.Status == codec.Queued)
}

func (s *Sidecar) pooled(rec store.Record) pool.Job {
	return pool.Job{Pool: rec.Pool, Caller: s.cfg.Session, ID: rec.ID}
}

// enqueue notes a job before it queues it, so that a repeat of the request queues
// the same job again. Only one of the two can be claimed.
func (s *Sidecar) enqueue(ctx context.Context, r *request, p protocol.SubmitParams, rec store.Record) (_ store.Record, err error) {
	if err := pool.Permitted(s.bus, p.Pool, "submit", subjects.Pool(p.Pool, s.cfg.Session)); err != nil {
		return rec, err
	}
	queued := protocol.PoolParams{StartParams: p.StartParams, Depth: rec.Depth, StdinHeld: len(p.StdinFile) > min(inlineStdin, s.bus.MaxBody()/4)}
	if !rec.Remote {
		rec.Runner = ""
		rec.Shell = ""
		rec.User = ""
		rec.HasStdin = queued.StdinHeld
		rec.QueueTimeoutMS = min(cmp.Or(p.QueueTimeoutMS, forever.Milliseconds()), s.cfg.Settings.DeadRetention.Milliseconds())
		rec.Place = pool.NewPosition(s.bus)
		if err := s.checkPoolRoom(p.Pool); err != nil {
			return rec, err
		}
		if err = entrust(ctx, r.session, rec.ID, delivery.Assignee{Pool: p.Pool}); err == nil {
			rec, err = s.runner.NotePooled(ctx, rec, p.StdinFile)
		}
		if err != nil {
			return rec, err
		}
	}
	if queued.StdinHeld {
		queued.StdinFile = ""
	}
	queued.JobID = rec.ID
	queued.Epoch = rec.Epoch
	queued.RequestID = ""
	queued.Caller = nil
	queued.Holder = ""
	header := nats.Header{}
	if r.session != s.root {
		header.Set(subjects.ForHeader, r.owner)
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	rec.Place, err = pool.Submit(ctx, s.bus, s.pooled(rec), rec.Place, header, marshal.Pack(queued), protocol.Millis(rec.QueueTimeoutMS)+time.Second)
	if codec.ResourceExhausted.Is(err) {
		return rec, cmp.Or(s.runner.DropNote(rec.ID), err)
	} else if err != nil {
		return rec, err
	}
	s.noteErrand(ctx, r.session, rec)
	submitted, err := s.runner.Submitted(rec.ID, rec.Place)
	if submitted.Judged || codec.NotFound.Is(err) { // it was stopped before it reached the queue
		err = cmp.Or(err, s.unqueue(ctx, rec))
	}
	return submitted, err
}

// checkPoolRoom keeps the limit on a caller's waiting jobs, which the server can
// do only where they share a subject.
func (s *Sidecar) checkPoolRoom(name string) error {
	if !s.bus.Permissions.Guarded || s.runner.CountElsewhere() < bus.MaxPooled {
		return nil
	}
	waiting := 0
	for _, id := range s.runner.Elsewhere()[""] {
		if rec, _ := s.runner.Get(id); rec.Pool == name {
			waiting++
		}
	}
	if waiting >= bus.MaxPooled {
		return codec.ResourceExhausted.Errorf("this session has %d jobs waiting in pool %s, which is the limit", waiting, name)
	}
	return nil
}

// unqueue removes a job that will never run, with its command and env, from the server.
func (s *Sidecar) unqueue(ctx context.Context, rec store.Record) error {
	err := pool.Remove(ctx, s.bus, s.pooled(rec), rec.Place)
	if errors.Is(err, pool.ErrNotRemovable) {
		s.log.Warn("cannot remove a job from the server", "job", rec.ID, "error", err)
		return nil
	}
	return err
}

// timeQueue withdraws a job that no runner takes in time, or that may never
// have reached its pool.
func (s *Sidecar) timeQueue(id string) {
	for {
		rec, changed := s.runner.NextChange(id)
		if rec.Runner != "" || rec.Status != codec.Queued {
			return
		}
		patience := protocol.Millis(rec.QueueTimeoutMS)
		if !rec.Submitted {
			patience = min(patience, repeatPatience)
		}
		select {
		case <-changed:
		case <-s.life.Done():
			return
		case <-time.After(time.Until(time.UnixMilli(rec.AcceptedAt).Add(patience))):
			_ = s.persist("withdraw a job from its pool", func() error { // the next sidecar tries again
				_, err := s.withdraw(s.life, rec, codec.Timeout)
				return err
			})
			return
		}
	}
}

// withdraw ends a job that is in a pool, unless a runner claims it first.
func (s *Sidecar) withdraw(ctx context.Context, rec store.Record, cause codec.Cause) (store.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	claim, err := pool.TryClaim(ctx, s.bus, s.pooled(rec), pool.Claim{By: s.cfg.Session, Withdrawn: cause}, s.claimRetention())
	if err != nil {
		return rec, err
	}
	return s.noteClaim(ctx, rec, claim)
}

// claimRetention outlasts a job's place in the queue, and its result.
func (s *Sidecar) claimRetention() time.Duration {
	return delivery.LedgerRetention(s.cfg.Settings.DeadRetention)
}

// findTaker fills in the runner of a job that was in a pool, if one can be found.
func (s *Sidecar) findTaker(ctx context.Context, rec store.Record) store.Record {
	if !rec.Remote || rec.Runner != "" || rec.Status.Ended() || !s.bus.Conn.IsConnected() {
		return rec
	}
	ctx, cancel := context.WithTimeout(ctx, arrivalPatience)
	defer cancel()
	if claim, err := pool.ClaimOn(ctx, s.bus, s.pooled(rec)); err == nil && claim.By != "" {
		if noted, err := s.noteClaim(ctx, rec, claim); err == nil {
			return noted
		}
	}
	return rec
}

func (s *Sidecar) noteClaim(ctx context.Context, rec store.Record, claim pool.Claim) (store.Record, error) {
	if claim.Withdrawn == "" {
		return s.runner.NoteTaker(rec.ID, claim.By)
	}
	outcome := codec.Outcome{Cause: codec.Stopped, Detail: "stopped before it started"}
	if claim.Withdrawn != codec.Stopped {
		outcome = untaken(rec.Pool, claim.At.Sub(time.UnixMilli(rec.AcceptedAt)))
	}
	// Removed first, so that a job which is seen to have ended is gone, also after a crash.
	if err := s.unqueue(ctx, rec); err != nil {
		return rec, err
	}
	if err := s.runner.Conclude(rec.ID, outcome); err != nil {
		return rec, err
	}
	return s.runner.Get(rec.ID)
}

func untaken(pool string, waited time.Duration) codec.Outcome {
	return codec.Outcome{Cause: codec.Timeout, Detail: fmt.Sprintf("no runner of pool %s took it in %s", pool, waited.Round(time.Millisecond))}
}

// heldStdin gives a large stdin_file to the runner that has claimed its job.
func (s *Sidecar) heldStdin(ctx context.Context, r *request, p *protocol.StdinParams) (*codec.Text, error) {
	rec, _ := s.runner.Get(p.JobID)
	if rec = s.findTaker(ctx, rec); !rec.Remote || !rec.HasStdin || rec.Runner != r.owner {
		return nil, store.NoSuchJob(p.JobID)
	}
	return pager{p.Offset, r.piece()}.file(rec, s.home.Session(s.cfg.Session).Job(rec.ID).Scratch(home.StdinFile), true)
}
