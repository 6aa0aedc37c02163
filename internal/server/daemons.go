package server

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/store"
)

// daemonsAPI serves the daemon commands. Most are a job's, for an id that must be a daemon's.
type daemonsAPI struct {
	find     *finder
	jobs     *jobsAPI
	output   *outputAPI
	sessions *session.Registry
	table    *jobtable.Table
	tracker  *remote.Tracker
	starter  *control.Starter
	starts   control.DaemonStarts
}

func errWaitForDaemon(id string) error {
	return codec.InvalidArgument.Errorf("%s is a daemon, which has no end to wait for; its notices come to `jobcar inbox`, "+
		"and `jobcar daemon wait` waits for a line of its output", id)
}

func (a *daemonsAPI) findDaemon(r *request, id string) (job.Record, error) {
	rec, err := a.find.job(r, id)
	switch {
	case codec.NotFound.Is(err):
		return rec, codec.NotFound.Errorf("this session has no daemon %.64q; `jobcar daemon list` shows its daemons", id)
	case err == nil && !rec.IsDaemon():
		return rec, codec.InvalidArgument.Errorf("%s is a job, not a daemon; `jobcar get %s` shows it", id, id)
	}
	return rec, err
}

func (a *daemonsAPI) start(ctx context.Context, r *request, p *protocol.DaemonStartRequest) (*codec.DaemonReply, error) {
	current, err := a.sessions.Epoch(ctx, r.Owner)
	if err != nil {
		return nil, err
	}
	id := a.sessions.NewID(ids.DaemonPrefix, r.Owner, delivery.Assignee{Runner: p.On})
	params := protocol.SubmitParams{StartRequest: p.AsJob(), Daemon: &p.DaemonSpec, JobID: id, Epoch: current}
	rec, same, err := a.starts.Start(ctx, a.starter, control.Request{SubmitParams: params, From: r.Requester, Source: r.source()})
	return &codec.DaemonReply{Job: r.View(rec), JobID: rec.ID, Duplicates: same}, err
}

func (a *daemonsAPI) restart(ctx context.Context, r *request, p *protocol.DaemonRestartRequest) (*codec.DaemonReply, error) {
	rec, err := a.findDaemon(r, p.JobID)
	if err != nil {
		return nil, err
	}
	rec, err = a.starter.RestartDaemon(ctx, rec, *p, r.source())
	return &codec.DaemonReply{Job: r.View(rec), JobID: rec.ID}, err
}

func (a *daemonsAPI) list(ctx context.Context, r *request, p *codec.Paging) (*codec.DaemonList, error) {
	const maxConcurrent = 32
	recs, total, err := a.table.List(r.Owner, store.Daemons, *p)
	list := &codec.DaemonList{Daemons: make([]codec.Job, len(recs)), Page: p.Page(len(recs), total)}
	var group errgroup.Group
	group.SetLimit(maxConcurrent)
	for i, rec := range recs {
		group.Go(func() error {
			if rec.Remote && !rec.Ended() {
				rec, _ = a.tracker.Refresh(ctx, rec) // else the record is the best answer
			}
			list.Daemons[i] = r.View(rec)
			return nil
		})
	}
	_ = group.Wait()
	return list, err
}

func (a *daemonsAPI) status(ctx context.Context, r *request, p *codec.DaemonRef) (*codec.Job, error) {
	if _, err := a.findDaemon(r, p.JobID); err != nil {
		return nil, err
	}
	return a.jobs.get(ctx, r, &codec.JobRef{JobID: p.JobID})
}

func (a *daemonsAPI) wait(ctx context.Context, r *request, p *codec.DaemonWaitParams) (*codec.DaemonWaitReply, error) {
	rec, err := a.findDaemon(r, p.JobID)
	if err != nil {
		return nil, err
	}
	ref := codec.JobRef{JobID: p.JobID}
	deadline := time.Now().Add(protocol.Millis(*p.TimeoutMS))
	match, err := a.output.awaitLine(ctx, r, &codec.WaitParams{JobRef: ref, Pattern: p.Pattern, Offset: p.Offset}, deadline)
	if err != nil {
		return nil, err
	}
	if *match.Matched {
		r.withdrawPrompts(ctx, rec, *match.NextOffset)
	}
	view, err := a.jobs.get(ctx, r, &ref)
	if err != nil {
		return nil, err
	}
	return &codec.DaemonWaitReply{Job: *view, Match: match, TimedOut: !*match.Matched && !view.Status.Ended()}, nil
}

func (a *daemonsAPI) stop(ctx context.Context, r *request, p *codec.DaemonRef) (*codec.StopReply, error) {
	if _, err := a.findDaemon(r, p.JobID); err != nil {
		return nil, err
	}
	return a.jobs.stop(ctx, r, &codec.JobRef{JobID: p.JobID})
}
