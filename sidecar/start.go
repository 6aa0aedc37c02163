package sidecar

import (
	"context"
	"fmt"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/sidecar/client"
)

// forever is the timeout of a foreground start.
const forever = 100 * 365 * 24 * time.Hour

func (s *Sidecar) start(ctx context.Context, r *request, p *codec.StartParams) (*codec.StartReply, error) {
	tag, err := s.epochOf(ctx, r)
	if err != nil {
		return nil, err
	}
	id := s.newJobID(r.owner)
	if !p.Background && r.session != nil {
		// From before the job exists, or a follower could be given its result first.
		defer r.session.inbox.Reserve(id, p.Holder, r.op).Close()
	}
	rec, err := s.accept(ctx, r, &codec.SubmitParams{StartParams: *p, JobID: id, Epoch: tag})
	if err != nil {
		return nil, err
	}
	if p.Background {
		return &codec.StartReply{Job: view(r, rec), JobID: rec.ID}, nil
	}
	r.started(rec.ID)
	ended, err := s.await(ctx, r, rec.ID, p.Holder, forever)
	if err != nil {
		return nil, err
	}
	return &codec.StartReply{Job: ended.Job, JobID: rec.ID, Taken: ended.Taken}, nil
}

// submit takes a job whose id and epoch its owner's sidecar has chosen.
func (s *Sidecar) submit(ctx context.Context, r *request, p *codec.SubmitParams) (*codec.Job, error) {
	if r.session != nil || p.On != "" || !codec.IsJobID(p.JobID) {
		return nil, codec.InvalidArgument.Errorf("submit is for another session's sidecar; use start")
	}
	rec, err := s.runner.Get(p.JobID)
	if codec.NotFound.Is(err) {
		p.Holder = p.JobID // a repeat of this request then finds the same job
		rec, err = s.accept(ctx, r, p)
	} else if rec.Owner != r.owner {
		err = codec.InvalidArgument.Errorf("job_id %s is taken", p.JobID)
	}
	return new(rec.Job()), err
}

// epochOf returns the epoch in which the request's owner is now.
func (s *Sidecar) epochOf(ctx context.Context, r *request) (uint64, error) {
	if r.session != nil {
		return r.session.inbox.Epoch(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	card, err := delivery.ReadCard(ctx, s.bus, r.owner)
	return max(card.Epoch, epoch.First), err
}

// newJobID keeps a series for each owner, so that the ids which it sees have no gaps.
func (s *Sidecar) newJobID(owner string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.series[owner] == nil {
		s.series[owner] = codec.NewSeries(codec.JobPrefix)
	}
	return s.series[owner].Next()
}

func (s *Sidecar) accept(ctx context.Context, r *request, p *codec.SubmitParams) (store.Record, error) {
	limits := s.cfg.Settings
	switch size := len(store.Script(p.Command, p.Args)); {
	case size > int(limits.MaxCommand):
		return store.Record{}, overLimit("the command with its args", size, limits.MaxCommand, "max_command")
	case len(p.Description) > int(limits.MaxDescription):
		return store.Record{}, overLimit("the description", len(p.Description), limits.MaxDescription, "max_description")
	case p.Caller != nil && r.socket == nil:
		return store.Record{}, codec.InvalidArgument.Errorf(`unknown parameter "caller"`)
	}
	keys := requestKeys(r.owner, p)
	if known, found, err := s.runner.Known(ctx, keys); found || err != nil {
		return known, err
	}
	if p.On != "" && p.On != s.cfg.Session {
		return s.send(ctx, r, *p, keys)
	}
	dir, err := s.workingDir(&p.StartParams)
	if err != nil {
		return store.Record{}, err
	}
	rec := store.Record{
		ID: p.JobID, Owner: r.owner, Ownerless: r.ownerless, Epoch: p.Epoch, Keys: keys, Runner: s.cfg.Session,
		Description: p.Description, Command: p.Command, Args: p.Args, Shell: s.shell, Dir: dir, User: s.user,
		Background: p.Background, MaxDurationMS: p.MaxDurationMS,
	}
	return s.runner.Start(ctx, rec, s.environment(&rec, &p.StartParams))
}

// requestKeys returns the keys by which a repeat finds the job. A request_id
// holds within its epoch. A holder names one call, whenever it is sent again.
func requestKeys(owner string, p *codec.SubmitParams) (keys []string) {
	if p.RequestID != "" {
		keys = append(keys, fmt.Sprintf("%s/%d/%s", owner, p.Epoch, p.RequestID))
	}
	if p.Holder != "" {
		keys = append(keys, owner+"/call/"+p.Holder)
	}
	return keys
}

// send gives a job to another runner.
func (s *Sidecar) send(ctx context.Context, r *request, p codec.SubmitParams, keys []string) (store.Record, error) {
	if r.session == nil {
		return store.Record{}, codec.InvalidArgument.Errorf("on: send the request to %s itself", p.On)
	}
	runner := p.On
	if p.RequestID == "" && p.Holder != "" { // so that the runner knows a repeat by this sidecar's successor
		p.RequestID = "call/" + p.Holder
	}
	p.On, p.Caller, p.Holder = "", nil, ""
	job, err := ask(ctx, s, runner, r.owner, codec.OpSubmit, p)
	if err != nil {
		return store.Record{}, err
	}
	if job.Runner != runner || !codec.IsJobID(job.ID) {
		return store.Record{}, codec.Internal.Errorf("%s answered with a job that is not its own", runner)
	}
	return s.runner.NoteJob(r.owner, *job, keys)
}

// ask calls another runner on behalf of caller.
func ask[P, R any](ctx context.Context, s *Sidecar, runner, caller string, op codec.Op[P, R], params P) (*R, error) {
	c, err := client.OverNATS(s.bus.Conn, runner, caller)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return client.Call(ctx, c, op, params)
}
