package sidecar

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/store"
)

func (s *Sidecar) daemonStart(ctx context.Context, r *request, p *codec.DaemonStartParams) (*codec.DaemonReply, error) {
	tag, err := s.epochOf(ctx, r.owner)
	if err != nil {
		return nil, err
	}
	process := p.Process()
	rec, err := s.accept(ctx, r, &protocol.SubmitParams{StartParams: process, Daemon: &p.DaemonSpec, JobID: s.newID(ids.DaemonPrefix, r.owner, &process), Epoch: tag})
	return &codec.DaemonReply{Job: view(r, rec), JobID: rec.ID}, err
}

// newDaemon returns what a submission adds to a job's record, or nil.
func newDaemon(p *protocol.SubmitParams) *store.Daemon {
	if p.Daemon == nil {
		return nil
	}
	return &store.Daemon{Spec: *p.Daemon, EnvNames: slices.Sorted(maps.Keys(p.Env)), Life: codec.RandomToken(), Asked: 1}
}

func (s *Sidecar) findDaemon(r *request, id string) (store.Record, error) {
	rec, err := s.find(r, id)
	switch {
	case codec.NotFound.Is(err):
		err = codec.NotFound.Errorf("this session has no daemon %.64q; `jobcar daemon list` shows its daemons", id)
	case err == nil && rec.Daemon == nil:
		err = codec.InvalidArgument.Errorf("%s is a job, not a daemon; `jobcar get %s` shows it", id, id)
	}
	return rec, err
}

// notAwaitable is the error for a wait on a daemon.
func notAwaitable(id string) error {
	return codec.InvalidArgument.Errorf("%s is a daemon, which has no end to wait for; its notices come to `jobcar inbox`, "+
		"and `jobcar daemon wait` waits for a line of its output", id)
}

func (s *Sidecar) daemonList(ctx context.Context, r *request, p *codec.Paging) (*codec.DaemonList, error) {
	recs, total, err := s.runner.List(r.owner, store.Daemons, *p)
	list := &codec.DaemonList{Daemons: make([]codec.Job, len(recs)), Page: p.Page(len(recs), total)}
	var asking errgroup.Group
	asking.SetLimit(32)
	for i, rec := range recs {
		asking.Go(func() error {
			if rec.Remote && !rec.Status.Ended() {
				rec, _ = s.refresh(ctx, rec) // else the note is the best answer
			}
			list.Daemons[i] = view(r, rec)
			return nil
		})
	}
	_ = asking.Wait()
	return list, err
}

func (s *Sidecar) daemonStatus(ctx context.Context, r *request, p *codec.DaemonRef) (*codec.Job, error) {
	if _, err := s.findDaemon(r, p.JobID); err != nil {
		return nil, err
	}
	return s.get(ctx, r, &codec.JobRef{JobID: p.JobID})
}

func (s *Sidecar) daemonWait(ctx context.Context, r *request, p *codec.DaemonWaitParams) (*codec.DaemonWaitReply, error) {
	if _, err := s.findDaemon(r, p.JobID); err != nil {
		return nil, err
	}
	line := codec.WaitParams{JobRef: codec.JobRef(p.DaemonRef), Pattern: p.Pattern, Offset: p.Offset}
	deadline := time.Now().Add(protocol.Millis(*p.TimeoutMS))
	match, err := s.awaitLine(ctx, r, &line, deadline)
	if err != nil {
		return nil, err
	}
	job, err := s.get(ctx, r, &line.JobRef)
	if err != nil {
		return nil, err
	}
	return &codec.DaemonWaitReply{Job: *job, Match: match, TimedOut: !*match.Matched && !job.Status.Ended()}, nil
}

func (s *Sidecar) daemonStop(ctx context.Context, r *request, p *codec.DaemonRef) (*codec.StopReply, error) {
	if _, err := s.findDaemon(r, p.JobID); err != nil {
		return nil, err
	}
	return s.stop(ctx, r, &codec.JobRef{JobID: p.JobID})
}

func (s *Sidecar) daemonRestart(ctx context.Context, r *request, p *codec.DaemonRestartParams) (*codec.DaemonReply, error) {
	rec, err := s.findDaemon(r, p.JobID)
	if err == nil {
		err = checkRestartSandbox(rec, p)
	}
	switch {
	case err != nil:
	case p.Caller != nil && r.socket == nil:
		err = errCallerOnBus
	case rec.Remote:
		var reply *codec.DaemonReply
		p.Caller = nil
		if reply, err = ask(ctx, s, rec.Runner, rec.Owner, codec.OpDaemonRestart, *p); err == nil {
			rec, err = s.noteAnswer(rec, reply.Job)
		}
	case len(p.Env) > 0 && !rec.Status.Ended() && (p.Call == "" || p.Call != rec.Daemon.Call):
		err = codec.InvalidArgument.Errorf("env: a daemon that is running keeps its environment; `jobcar daemon stop %s` ends it", rec.ID)
	default:
		rec, err = s.runner.Restart(ctx, rec.ID, p.Call, p.Caller.Confinement(), func(rec *store.Record) (runner.Inherited, error) {
			missing := slices.DeleteFunc(slices.Clone(rec.Daemon.EnvNames), func(name string) bool {
				_, given := p.Env[name]
				return given
			})
			if len(missing) > 0 {
				return runner.Inherited{}, codec.InvalidArgument.Errorf("%s has ended, so the values of its env are gone; give env again for %s", rec.ID, strings.Join(missing, ", "))
			}
			return s.inherited(rec, &codec.StartParams{Env: p.Env, Caller: p.Caller}), s.runner.CheckState(ctx, p.Caller)
		})
	}
	return &codec.DaemonReply{Job: view(r, rec), JobID: rec.ID}, err
}
