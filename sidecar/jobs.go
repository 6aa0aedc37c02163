package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
)

// arrivalPatience is how long a result may take from its job's end to the inbox,
// before a call that could use it goes on without.
const arrivalPatience = 5 * time.Second

// find returns one of the caller's jobs. Anybody else's does not exist.
func (s *Sidecar) find(r *request, id string) (store.Record, error) {
	rec, err := s.runner.Get(id)
	if err == nil && (rec.Owner != r.owner && !r.ownerless || !rec.IsJob()) {
		return store.Record{}, store.NoSuchJob(id)
	}
	return rec, err
}

// view returns a job with the epoch that it now counts as.
func view(r *request, rec store.Record) codec.Job {
	job := rec.Job()
	if r.session != nil && rec.Owner == r.owner {
		job.Epoch, _ = r.session.inbox.ResolveEpoch(rec.ID, job.Epoch)
	}
	return job
}

func (s *Sidecar) list(_ context.Context, r *request, p *codec.ListParams) (*codec.JobList, error) {
	recs, total, err := s.runner.List(r.owner, p.Status, p.Paging)
	list := &codec.JobList{Jobs: make([]codec.Job, len(recs)), Page: p.Page(len(recs), total)}
	for i, rec := range recs {
		list.Jobs[i] = view(r, rec)
	}
	return list, err
}

func (s *Sidecar) get(ctx context.Context, r *request, p *codec.JobRef) (*codec.Job, error) {
	rec, err := s.find(r, p.JobID)
	if err == nil && rec.Remote && (!rec.Status.Ended() || sketchy(rec) || rec.Daemon != nil) {
		rec, err = s.refresh(ctx, rec)
	}
	return new(view(r, rec)), err
}

func (s *Sidecar) awaitEnd(ctx context.Context, id string, timeout time.Duration) {
	select {
	case <-s.runner.Done(id):
	case <-time.After(timeout):
	case <-ctx.Done():
	}
}

// wait waits for a job's end or for a line, and offers the result of an ended
// job if the caller may take it.
func (s *Sidecar) wait(ctx context.Context, r *request, p *codec.WaitParams) (*codec.WaitReply, error) {
	id := p.JobID
	deadline := time.Now().Add(protocol.Millis(*p.TimeoutMS))
	rec, err := s.find(r, id)
	if err != nil {
		return nil, err
	} else if rec.Daemon != nil {
		return nil, notAwaitable(id)
	}
	var claim *delivery.Wait
	if r.session != nil && rec.Owner == r.owner {
		claim = r.session.inbox.Reserve(id, p.Holder, r.op)
		defer claim.Close()
	}
	var match codec.Match
	if p.Pattern != "" {
		if match, err = s.awaitLine(ctx, r, p, deadline); err != nil {
			return nil, err
		}
	}
	matched := codec.OrZero(match.Matched)
	if !matched {
		s.awaitEnd(ctx, id, time.Until(deadline))
	} else if claim != nil && !r.current(rec) {
		match.Line = nil // it was printed for another conversation
	}
	if rec, err = s.find(r, id); err != nil || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	if sketchy(rec) {
		brief, cancel := context.WithTimeout(ctx, time.Second/4) // its runner may have gone
		if refreshed, err := s.refresh(brief, rec); err == nil {
			rec = refreshed
		}
		cancel()
	}
	reply := &codec.WaitReply{Job: view(r, rec), Match: match, TimedOut: !rec.Status.Ended() && !matched}
	if !rec.Status.Ended() {
		return reply, nil
	}
	if claim != nil && rec.ConsumedAt == 0 {
		if least := time.Now().Add(arrivalPatience); deadline.Before(least) {
			deadline = least
		}
		batch, err := claim.Take(ctx, rec.LatestEpoch(), deadline)
		if err != nil {
			return nil, err
		}
		if !batch.Empty() {
			reply.Taken = codec.Taken{OutputTail: &batch.Results[0].OutputTail, Consumed: true, Result: &batch.Results[0], DeliveryID: batch.DeliveryID}
			return reply, nil
		}
	}
	if claim != nil && !r.current(rec) {
		return reply, nil // what it printed was for another conversation
	}
	result, err := s.runner.Result(id)
	reply.OutputTail = &result.OutputTail
	return reply, err
}

func (s *Sidecar) result(ctx context.Context, r *request, p *codec.JobRef) (*codec.Result, error) {
	job, err := s.get(ctx, r, p)
	if err != nil {
		return nil, err
	}
	if rec, _ := s.runner.Get(p.JobID); rec.Remote && rec.Daemon != nil { // only its runner has its text
		return ask(ctx, s, rec.Runner, rec.Owner, codec.OpResult, *p)
	}
	result, err := s.runner.Result(p.JobID)
	if r.session != nil && result.Epoch != r.session.inbox.Epoch() {
		result = notice.Move(result)
	}
	result.Epoch = job.Epoch
	return &result, err
}

func (s *Sidecar) stop(ctx context.Context, r *request, p *codec.JobRef) (*codec.StopReply, error) {
	rec, err := s.find(r, p.JobID)
	if err != nil {
		return nil, err
	}
	wasOver := rec.Status.Ended()
	if !wasOver {
		if err := s.stopJobs(ctx, []string{rec.ID}); err != nil {
			return nil, err
		}
		if rec, err = s.find(r, p.JobID); err != nil {
			return nil, err
		}
	}
	reply := &codec.StopReply{Job: view(r, rec), Detail: codec.OrZero(rec.Outcome).Detail}
	if wasOver || rec.Status != codec.Cancelled {
		reply.Detail = fmt.Sprintf("already in terminal state (%s); no action taken", rec.Status)
	}
	if s.stopLost(ctx, rec) {
		reply.Detail = "it was called lost, and stays so; its runner is back, and has stopped it"
	}
	return reply, s.runner.Sync() // or a power cut could bring a queued job back, to run
}

// stopJobs returns when the jobs have ended, and those that they started.
func (s *Sidecar) stopJobs(ctx context.Context, ids []string) error {
	var stopping errgroup.Group
	for _, id := range ids {
		stopping.Go(func() error {
			s.runner.Stop(id)
			if rec, err := s.runner.Get(id); err == nil && rec.Remote {
				if err := s.stopElsewhere(ctx, rec); err != nil || rec.Daemon != nil {
					return err
				}
			}
			s.awaitEnd(ctx, id, forever)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return s.stopJobs(ctx, s.runner.Active(id))
		})
	}
	return stopping.Wait()
}

// flush waits a little for the results of owner's ended jobs to be published,
// so that a job which was seen to end is not missing from the inbox. It returns
// how many of owner's jobs had not ended.
func (s *Sidecar) flush(ctx context.Context, owner string) (running int) {
	running = len(s.runner.Active(owner))
	ctx, cancel := context.WithTimeout(ctx, arrivalPatience)
	defer cancel()
	s.outbox.Flush(ctx, owner)
	return running
}
