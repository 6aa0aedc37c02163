package sidecar

import (
	"context"
	"math"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/store"
)

var everything = codec.Paging{Limit: math.MaxInt}

func (s *Sidecar) forget(ctx context.Context, r *request, p *codec.JobRef) (*codec.ForgetReply, error) {
	rec, err := s.find(r, p.JobID)
	if err != nil {
		return nil, err
	}
	// The records go last, so that a call which is cut short can be repeated.
	ids, err := s.eraseCopies(ctx, rec)
	if err != nil {
		return nil, err
	}
	return &codec.ForgetReply{JobID: rec.ID, Forgotten: true}, s.runner.Forget(ids...)
}

// eraseCopies erases what the streams and other runners have of a job, and of
// all that it started. It returns the ids of the records to remove, the job's last.
func (s *Sidecar) eraseCopies(ctx context.Context, rec store.Record) (ids []string, err error) {
	switch {
	case !rec.Status.Ended():
		return nil, codec.InvalidArgument.Errorf("job %s is still %s; `jobcar stop %s` ends it", rec.ID, rec.Status, rec.ID)
	case !rec.Remote:
		ids, err = s.eraseSessionOf(ctx, rec)
	case rec.Runner != "":
		_, err = ask(ctx, s, rec.Runner, rec.Owner, codec.OpForget, codec.JobRef{JobID: rec.ID})
		if codec.NotFound.Is(err) || rec.Judged { // what a lost runner may still have is out of reach
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	s.flush(ctx, rec.Owner)
	notices, _, err := s.runner.List(rec.ID, store.Notices, everything) // a daemon's hold some of its output
	if err != nil {
		return nil, err
	}
	for _, item := range append(notices, rec) {
		ids = append(ids, item.ID)
		if owner := s.served(item.Owner); owner != nil {
			if err := owner.inbox.Forget(ctx, item.ID); err != nil {
				return nil, err
			}
		}
	}
	return ids, nil
}

// eraseSessionOf is eraseCopies for what belongs to an ended job's own session.
// Nobody can act as that session any more, so nothing else could erase it.
func (s *Sidecar) eraseSessionOf(ctx context.Context, parent store.Record) (ids []string, err error) {
	if parent.Hosted { // it is still closing, and stopping its jobs
		hosted, err := s.openHosted(parent.ID)
		if err != nil {
			return nil, err
		}
		select {
		case <-hosted.inbox.Context().Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	for _, list := range []string{store.AllStatuses, store.Daemons} {
		children, _, err := s.runner.List(parent.ID, list, everything)
		if err != nil {
			return nil, err
		}
		for _, child := range children {
			erased, err := s.eraseCopies(ctx, child)
			if err != nil {
				return nil, err
			}
			ids = append(ids, erased...)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	stored, err := delivery.EraseSession(ctx, s.bus, s.address(parent.ID))
	for _, id := range stored {
		if item, _ := s.runner.Get(id); item.Sender != nil && item.Owner == parent.ID {
			ids = append(ids, id)
		}
	}
	return ids, err
}
