package server

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/shipping"
	"github.com/jobcar/jobcar/internal/store"
)

// forgetAPI erases an ended job, with all that it started, wherever there are copies.
type forgetAPI struct {
	find     *finder
	bus      *bus.Bus
	sessions *session.Registry
	manager  *session.Manager
	table    *jobtable.Table
	tracker  *remote.Tracker
	sweeper  *retention.Sweeper
	stored   *retention.Stored
	parts    *shipping.Reader
}

func (a *forgetAPI) forget(ctx context.Context, r *request, p *codec.JobRef) (*codec.ForgetReply, error) {
	rec, err := a.find.job(r, p.JobID)
	if err != nil {
		return nil, err
	}
	// The records go last, so that a call which is cut short can be repeated.
	recordIDs, err := a.eraseCopies(ctx, rec)
	if err != nil {
		return nil, err
	}
	return &codec.ForgetReply{JobID: rec.ID, Forgotten: true}, a.sweeper.Forget(recordIDs...)
}

// eraseCopies erases what the streams and other runners have of a job, and of all that it
// started. It returns the ids of the records to remove, the job's last.
func (a *forgetAPI) eraseCopies(ctx context.Context, rec job.Record) (recordIDs []string, err error) {
	switch {
	case !rec.Ended():
		return nil, codec.InvalidArgument.Errorf("job %s is still %s; `jobcar stop %s` ends it", rec.ID, rec.Status, rec.ID)
	case !rec.Remote:
		recordIDs, err = a.eraseSessionOf(ctx, rec)
	case a.parts.WasShipped(rec) && a.tracker.IsAway(ctx, rec.Runner):
		// Its runner may be gone for good. If it comes back, its copy goes with its retention.
	case rec.Runner != "":
		_, err = remote.Ask(ctx, a.tracker, rec.Runner, rec.Owner, codec.OpForget, codec.JobRef{JobID: rec.ID})
		isSilent := codec.Unavailable.Is(err) && ctx.Err() == nil && a.parts.WasShipped(rec)
		if codec.NotFound.Is(err) || rec.EndedByOwner || isSilent { // what a lost runner may still have is out of reach
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	a.table.AwaitPublished(ctx, rec.Owner)
	notices, err := a.table.ListAll(rec.ID, store.Notices) // a daemon's hold some of its output
	if err != nil {
		return nil, err
	}
	for _, item := range append(notices, rec) {
		recordIDs = append(recordIDs, item.ID)
		if inbox := a.sessions.Inbox(item.Owner); inbox != nil {
			if err := inbox.Forget(ctx, item.ID); err != nil {
				return nil, err
			}
		}
	}
	return recordIDs, a.stored.Remove(ctx, rec)
}

// eraseSessionOf is eraseCopies for what belongs to an ended job's own session. Nobody
// can act as that session any more, so nothing else could erase it.
func (a *forgetAPI) eraseSessionOf(ctx context.Context, parent job.Record) (recordIDs []string, err error) {
	if parent.Hosted {
		if err := a.manager.AwaitClosed(ctx, parent.ID); err != nil {
			return nil, err
		}
	}
	children, err := a.table.ListAll(parent.ID, store.AllStatuses, store.Daemons)
	if err != nil {
		return nil, err
	}
	for _, child := range children {
		erased, err := a.eraseCopies(ctx, child)
		if err != nil {
			return nil, err
		}
		recordIDs = append(recordIDs, erased...)
	}
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	erased, err := delivery.EraseSession(ctx, a.bus, a.sessions.Address(parent.ID))
	for _, id := range erased { // messages are in no list, so only the streams name them
		if item, _ := a.table.Get(id); item.Kind() == job.KindMessage && item.Owner == parent.ID {
			recordIDs = append(recordIDs, id)
		}
	}
	return recordIDs, err
}
