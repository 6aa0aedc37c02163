package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
)

// jobsAPI shows, waits for and stops jobs.
type jobsAPI struct {
	find    *finder
	output  *outputAPI
	table   *jobtable.Table
	tracker *remote.Tracker
	stopper *control.Stopper
}

func (a *jobsAPI) list(_ context.Context, r *request, p *codec.ListParams) (*codec.JobList, error) {
	recs, total, err := a.listRecords(r, p)
	list := &codec.JobList{Jobs: make([]codec.Job, len(recs)), Page: p.Page(len(recs), total)}
	for i, rec := range recs {
		list.Jobs[i] = r.View(rec)
	}
	return list, err
}

func (a *jobsAPI) listRecords(r *request, p *codec.ListParams) (page []job.Record, total int, err error) {
	if p.Group != "" {
		return listGroup(a.table, r, p)
	}
	return a.table.List(r.Owner, p.Status, p.Paging)
}

func (a *jobsAPI) get(ctx context.Context, r *request, p *codec.JobRef) (*codec.Job, error) {
	rec, err := a.find.job(r, p.JobID)
	if err == nil && rec.Remote && (!rec.Ended() || rec.IsDaemon() || rec.Partial() && !a.tracker.IsAway(ctx, rec.Runner)) {
		rec, err = a.tracker.Refresh(ctx, rec)
	}
	return new(r.View(rec)), err
}

// wait waits for a job's end or for a line of its output. It offers the result of an
// ended job, if the caller may take it.
func (a *jobsAPI) wait(ctx context.Context, r *request, p *codec.WaitParams) (*codec.WaitReply, error) {
	deadline := time.Now().Add(protocol.Millis(*p.TimeoutMS))
	rec, err := a.find.job(r, p.JobID)
	if err != nil {
		return nil, err
	}
	if rec.IsDaemon() {
		return nil, errWaitForDaemon(rec.ID)
	}
	toOwnInbox := r.Session != nil && rec.Owner == r.Owner
	var reservation *delivery.Wait // nil unless the caller may take the result
	if toOwnInbox && !p.Peek {
		reservation = r.Session.Inbox.Reserve(rec.ID, p.Holder, r.op)
		defer reservation.Close()
	}
	// What a job prints for an earlier conversation is not shown to this one.
	hideOutput := func() bool { return toOwnInbox && !r.IsCurrent(rec) }

	var match codec.Match
	if p.Pattern != "" {
		if match, err = a.output.awaitLine(ctx, r, p, deadline); err != nil {
			return nil, err
		}
	}
	matched := codec.OrZero(match.Matched)
	if !matched {
		a.table.AwaitEnd(ctx, rec.ID, time.Until(deadline))
	} else if hideOutput() {
		match.Line = nil
	} else if !p.Peek {
		r.withdrawPrompts(ctx, rec, *match.NextOffset)
	}
	rec, err = a.find.job(r, p.JobID)
	if err != nil || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	rec = a.completeIfPartial(ctx, rec)
	reply := &codec.WaitReply{Job: r.View(rec), Match: match, TimedOut: !rec.Ended() && !matched}
	if !rec.Ended() {
		return reply, nil
	}
	if reservation != nil && rec.ConsumedAt == 0 {
		err = r.Session.Inbox.UntilFull(ctx, func(ctx context.Context) (err error) {
			reply.Taken, err = takeResult(ctx, reservation, rec, deadline)
			return err
		})
		if errors.Is(err, bus.ErrFull) {
			return nil, fmt.Errorf("%s has ended, and its result is kept until it can be delivered: %w", rec.ID, err)
		}
		if err != nil || reply.Consumed {
			return reply, err
		}
	}
	if hideOutput() {
		return reply, nil
	}
	result, err := a.table.Result(rec.ID)
	reply.OutputTail = &result.OutputTail
	return reply, err
}

// takeResult offers an ended job's result to its waiter. It returns the zero Taken if
// somebody else has it, or it does not reach the inbox in time.
func takeResult(ctx context.Context, reservation *delivery.Wait, rec job.Record, deadline time.Time) (codec.Taken, error) {
	if earliest := time.Now().Add(jobtable.ArrivalTimeout); deadline.Before(earliest) {
		deadline = earliest
	}
	batch, err := reservation.Take(ctx, rec.LatestEpoch(), deadline)
	if err != nil || batch.Empty() {
		return codec.Taken{}, err
	}
	result := &batch.Results[0]
	return codec.Taken{Consumed: true, Result: result, OutputTail: &result.OutputTail, DeliveryID: batch.DeliveryID}, nil
}

// completeIfPartial asks for the pid and command line that a remote job's record lacks.
// It waits only briefly, since the runner may have gone.
func (a *jobsAPI) completeIfPartial(ctx context.Context, rec job.Record) job.Record {
	if !rec.Partial() {
		return rec
	}
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	if refreshed, err := a.tracker.Refresh(ctx, rec); err == nil {
		return refreshed
	}
	return rec
}

func (a *jobsAPI) result(ctx context.Context, r *request, p *codec.JobRef) (*codec.Result, error) {
	rec, err := a.find.job(r, p.JobID)
	if err == nil && rec.Remote && (!rec.Ended() || rec.IsDaemon()) {
		rec, err = a.tracker.Refresh(ctx, rec)
	}
	if err != nil {
		return nil, err
	}
	if rec.Remote && rec.IsDaemon() { // only its runner has its text
		return remote.Ask(ctx, a.tracker, rec.Runner, rec.Owner, codec.OpResult, *p)
	}
	result, err := a.table.Result(p.JobID)
	if r.Session != nil && result.Epoch != r.Session.Inbox.Epoch() {
		result = notice.Move(result)
	}
	result.Epoch = r.View(rec).Epoch
	return &result, err
}

func (a *jobsAPI) stop(ctx context.Context, r *request, p *codec.JobRef) (*codec.StopReply, error) {
	rec, err := a.find.job(r, p.JobID)
	if err != nil {
		return nil, err
	}
	hadEnded := rec.Ended()
	if !hadEnded {
		if err := a.stopper.Stop(ctx, rec.ID); err != nil {
			return nil, err
		}
		if rec, err = a.find.job(r, p.JobID); err != nil {
			return nil, err
		}
	}
	reply := &codec.StopReply{Job: r.View(rec), Detail: codec.OrZero(rec.Outcome).Detail}
	if hadEnded || rec.Status != codec.Cancelled {
		reply.Detail = fmt.Sprintf("already in terminal state (%s); no action taken", rec.Status)
	}
	if a.tracker.StopIfLost(ctx, rec) {
		reply.Detail = "it was called lost, and stays so; its runner is back, and has stopped it"
	}
	return reply, a.table.Sync() // or a power cut could bring a queued job back, to run
}
