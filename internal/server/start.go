package server

import (
	"context"
	"log/slog"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
)

// startAPI starts jobs.
type startAPI struct {
	jobs     *jobsAPI
	settings *settings.Settings
	sessions *session.Registry
	table    *jobtable.Table
	starter  *control.Starter
	uploads  *control.Uploads
	log      *slog.Logger
}

func (a *startAPI) start(ctx context.Context, r *request, p *protocol.StartRequest) (*codec.StartReply, error) {
	if p.Group != "" {
		return nil, errGroupLabel
	}
	current, err := a.sessions.Epoch(ctx, r.Owner)
	if err != nil {
		return nil, err
	}
	id := a.sessions.NewID(ids.JobPrefix, r.Owner, delivery.Assignee{Runner: p.On, Pool: p.Pool})
	if !p.Background && r.Session != nil {
		// Reserved before the job exists, or a caller that follows the inbox could get its result first.
		reservation := r.Session.Inbox.Reserve(id, p.Holder, r.op)
		defer reservation.Close()
	}
	params := protocol.SubmitParams{StartRequest: *p, JobID: id, Epoch: current}
	rec, err := a.starter.Start(ctx, control.Request{SubmitParams: params, From: r.Requester, Source: r.source()})
	if err != nil {
		return nil, err
	}
	if p.Background {
		return &codec.StartReply{Job: r.View(rec), JobID: rec.ID}, nil
	}
	if r.started != nil {
		r.started(rec.ID)
	}
	timeoutMS := job.Forever.Milliseconds()
	if p.BackgroundAfterMS > 0 { // counted from the first call, if this is a repeat
		timeoutMS = p.BackgroundAfterMS - max(0, job.Now()-rec.AcceptedAt)
	}
	waited, err := a.jobs.wait(ctx, r, &codec.WaitParams{JobRef: codec.JobRef{JobID: rec.ID}, TimeoutMS: &timeoutMS, Holding: p.Holding})
	if err != nil {
		return nil, err
	}
	if waited.TimedOut {
		waited.Job.Background = true
		if err := a.table.SetBackground(rec.ID); err != nil { // its result goes to the inbox all the same
			a.log.Warn("cannot record that a job is in the background", "job", rec.ID, "error", err)
		}
	}
	return &codec.StartReply{Job: waited.Job, JobID: rec.ID, Taken: waited.Taken}, nil
}

// submit takes a job from its owner's sidecar, which has chosen its id and epoch.
func (a *startAPI) submit(ctx context.Context, r *request, p *protocol.SubmitParams) (*codec.Job, error) {
	if err := a.checkMaySubmit(r, p.Resume); err != nil {
		return nil, err
	}
	if r.Session != nil || p.On != "" || p.Pool != "" {
		return nil, codec.InvalidArgument.Errorf("submit is for another session's sidecar; use start")
	}
	// Holder is also the key that detects a repeated start. A repeat finds the job by it, and like the first
	// request is answered only once the job has started.
	p.Holder = p.JobID
	if rec, err := a.table.Get(p.JobID); err == nil && !slices.Contains(rec.Keys, job.CallKey(r.Owner, p.Holder)) {
		return nil, codec.InvalidArgument.Errorf("job_id %s is taken", p.JobID)
	}
	rec, err := a.starter.Start(ctx, control.Request{SubmitParams: *p, From: r.Requester, Source: r.source()})
	return new(rec.View()), err
}

func (a *startAPI) upload(ctx context.Context, r *request, p *protocol.UploadParams) (*codec.None, error) {
	return &codec.None{}, a.uploads.Write(ctx, r.Owner, p)
}
