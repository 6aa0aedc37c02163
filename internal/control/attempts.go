package control

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/deferred"
	"github.com/jobcar/jobcar/internal/job"
)

// This file has the starts of jobs with after or max_attempts. See package deferred.

// deferIfNeeded gives a job to the deferred.Driver, unless it can run once and now.
// In that case it leaves req ready for any runner, and handled is false.
func (s *Starter) deferIfNeeded(ctx context.Context, req *Request, keys []string) (rec job.Record, handled bool, err error) {
	if req.MaxAttempts == 1 {
		req.Attempt = 1
	}
	retries := req.MaxAttempts > 1 && req.Attempt == 0
	switch {
	case !retries && len(req.After) == 0:
		return rec, false, nil
	case req.From.Session == nil || req.Source == FromPool:
		return rec, true, codec.InvalidArgument.Errorf("after and max_attempts are carried out by the owner's sidecar; send the start there, with on or pool")
	case req.Function != nil:
		return rec, true, codec.InvalidArgument.Errorf("after and max_attempts are not for a Go function, which cannot be kept until later")
	}
	after, open, err := s.cfg.Deferred.Dependencies(req.From, req.After)
	if err != nil {
		return rec, true, err
	}
	req.After = nil
	if !retries && len(open) == 0 {
		return rec, false, nil
	}
	if err := s.cfg.Disk.Reserve(ctx, int64(len(req.StdinFile))); err != nil {
		return rec, true, err
	}
	rec = s.newRecord(req, keys)
	rec.Attempt = 0
	rec.After = after
	rec.WaitingFor = open
	rec.Runner = s.runnerOf(req)
	if req.Pool != "" {
		rec.Runner = ""
	}
	if rec.Runner != s.name { // the caller's environment is not needed, so it is not saved
		req.Caller = nil
		// A runner that is away now may be back when the job's time comes.
		if err := s.cfg.Tracker.CheckSealing(ctx, req.From.Owner, req.StartParams); err != nil && !codec.Unavailable.Is(err) {
			return rec, true, err
		}
	}
	rec, err = s.cfg.Deferred.Add(rec, deferred.Start{SubmitParams: req.SubmitParams, Source: int(req.Source)})
	return rec, true, err
}

// StartAttempt starts one attempt of a deferred job, whose record is given. The job's
// limits were checked when it was accepted.
func (s *Starter) StartAttempt(ctx context.Context, rec job.Record, p deferred.Start) error {
	owner, err := s.cfg.Manager.Open(rec.Owner)
	if err != nil {
		return err
	}
	req := &Request{SubmitParams: p.SubmitParams, From: owner.Requester(), Source: Source(p.Source)}
	req.From.Ownerless = rec.Ownerless
	req.Epoch = rec.Epoch
	switch {
	case s.runnerOf(req) != s.name:
		err = s.cfg.Tracker.SendAttempt(ctx, owner, req.SubmitParams)
	case req.Pool != "" && rec.Remote:
		_, err = s.cfg.Tracker.Enqueue(ctx, owner, req.StartRequest, rec)
	default:
		_, err = s.dispatch(ctx, req, nil)
	}
	return err
}

// DropEarlierAttempt makes way for an attempt of another session's job, if an earlier
// attempt ran here. One that still runs, having been called lost, is stopped first.
func (s *Starter) DropEarlierAttempt(ctx context.Context, owner, id string, attempt int) error {
	if attempt <= 1 {
		return nil
	}
	// A repeated request must not remove the files of the attempt that the first has begun.
	_, err, _ := s.dropping.Do(id, func() (any, error) {
		rec, _ := s.cfg.Table.Get(id)
		if !rec.PrecedesAttempt(owner, attempt) {
			return nil, nil
		}
		return nil, s.drop(ctx, id)
	})
	return err
}

func (s *Starter) drop(ctx context.Context, id string) error {
	if err := s.cfg.Stopper.Stop(ctx, id); err != nil {
		return err
	}
	rec, err := s.cfg.Table.Get(id)
	if err != nil {
		return err
	}
	if rec.Hosted {
		if err := s.cfg.Manager.AwaitClosed(ctx, id); err != nil {
			return err
		}
	}
	if err := s.cfg.Runner.ClearAttempt(ctx, rec); err != nil {
		return err
	}
	return s.cfg.Table.Delete(id)
}
