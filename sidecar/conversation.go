package sidecar

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
)

func (s *Sidecar) sessionNew(ctx context.Context, r *request, p *codec.SessionNewParams) (*codec.EpochReply, error) {
	inbox := r.session.inbox
	s.flush(ctx, r.owner)
	epoch, err := inbox.Advance(ctx, *p)
	if err != nil {
		return nil, err
	}
	if p.StopJobs {
		earlier := slices.DeleteFunc(s.runner.Active(r.owner), func(id string) bool {
			rec, _ := s.runner.Get(id)
			return r.current(rec)
		})
		if err := s.stopJobs(ctx, earlier); err != nil {
			return nil, err
		}
	}
	return &codec.EpochReply{Session: r.owner, Epoch: epoch, Running: len(s.runner.Active(r.owner))}, nil
}

func (s *Sidecar) sessionShow(ctx context.Context, r *request, _ *codec.None) (*codec.Session, error) {
	state := s.state(ctx, r)
	state.Yield = r.session.lastYield()
	return &state, nil
}

// state counts in the order in which a result moves, so that none slips between.
func (s *Sidecar) state(ctx context.Context, r *request) codec.Session {
	running := s.flush(ctx, r.owner)
	unpublished := s.outbox.Unpublished(r.owner)
	pending, messages := r.session.inbox.Pending()
	return codec.Session{
		Session: r.owner, Epoch: r.session.inbox.Epoch(), Live: true, Closed: r.session.inbox.Closed(),
		Running: running, Pending: unpublished + pending, Messages: messages, Quiescent: running+unpublished+pending == 0,
	}
}

func (s *Sidecar) sessionList(ctx context.Context, r *request, p *codec.Paging) (*codec.SessionList, error) {
	if r.session != s.root {
		return nil, forOperators(r.op)
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	list, err := delivery.Sessions(ctx, s.bus, *p)
	return &list, err
}

// sessionClose goes on even if its caller leaves: half closed is of no use.
func (s *Sidecar) sessionClose(_ context.Context, r *request, _ *codec.None) (*codec.Session, error) {
	if r.session != s.root {
		return nil, codec.InvalidArgument.Errorf("a job's session closes when the job ends")
	}
	// Closed first, so that the results of the stopped jobs become dead letters.
	if err := s.root.inbox.Close(s.life); err != nil {
		return nil, err
	}
	defer s.leave(keeper.Shutdown, nil)
	if err := s.stopEverything(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.life, lookPatience)
	defer cancel()
	return &codec.Session{Session: r.owner, Epoch: s.root.inbox.Epoch(), Closed: true, Quiescent: true}, s.settle(ctx, r)
}

// stopEverything stops the jobs that run here, and the session's jobs elsewhere
// as far as their runners can be reached.
func (s *Sidecar) stopEverything() error {
	if err := s.runner.StopAll(s.life); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.life, s.cfg.Settings.StopGrace+lookPatience)
	defer cancel()
	if err := s.stopJobs(ctx, s.runner.WithDaemons("")); err != nil {
		s.log.Warn("a job on another runner may still be running", "error", err)
	}
	var stopping errgroup.Group
	for _, list := range []string{string(codec.Failed), store.Daemons} {
		recs, _, _ := s.runner.List(s.cfg.Session, list, codec.Paging{Limit: s.cfg.Settings.MaxQueued}) // the latest will do
		for _, rec := range recs {
			stopping.Go(func() error { s.stopLost(ctx, rec); return nil })
		}
	}
	return stopping.Wait()
}

func (s *Sidecar) shutdown(_ context.Context, _ *request, p *protocol.ShutdownParams) (*codec.None, error) {
	how := keeper.Detach
	if p.StopJobs {
		if err := s.runner.StopAll(s.life); err != nil {
			return nil, err
		}
		how = keeper.Shutdown
	}
	s.leave(how, nil)
	return &codec.None{}, nil
}

func (s *Sidecar) makeRoom(context.Context, *request, *codec.None) (*codec.None, error) {
	s.runner.MakeWay()
	return &codec.None{}, nil
}
