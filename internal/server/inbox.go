package server

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/subjects"
)

// inboxAPI hands a session its results, and lists its dead letters.
type inboxAPI struct {
	bus      *bus.Bus
	sessions *session.Registry
	table    *jobtable.Table
}

func (a *inboxAPI) next(ctx context.Context, r *request, p *codec.InboxParams) (*codec.Batch, error) {
	a.table.AwaitPublished(ctx, r.Owner)
	var batch *codec.Batch
	err := a.bus.UntilFull(ctx, func(ctx context.Context) (err error) {
		batch, err = r.Session.Inbox.Next(ctx, *p)
		return err
	})
	if err == nil && batch.Empty() {
		err = a.bus.Full()
	}
	return batch, err
}

func (a *inboxAPI) ack(ctx context.Context, r *request, p *codec.AckParams) (*codec.AckReply, error) {
	first, err := r.Session.Inbox.Ack(ctx, p.DeliveryID, p.Reject...)
	return &codec.AckReply{DeliveryID: p.DeliveryID, Consumed: first}, err
}

// hold has nothing left to do: trackHolder has acted on it, in the order of arrival.
func (*inboxAPI) hold(context.Context, *request, *protocol.HoldParams) (*codec.None, error) {
	return &codec.None{}, nil
}

// reconcile makes a session's dead letters reflect every job that has been seen to end.
func reconcile(ctx context.Context, table *jobtable.Table, s *session.Session) error {
	table.AwaitPublished(ctx, s.Name)
	return s.Inbox.Reconcile(ctx)
}

func (a *inboxAPI) deadList(ctx context.Context, r *request, p *codec.DeadListParams) (*codec.DeadList, error) {
	owner := a.sessions.Address(r.Owner)
	if p.All {
		if !r.Operator || !a.bus.Permissions.Operator() {
			return nil, errOperatorsOnly("all")
		}
		owner = subjects.Any
	}
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	if err := reconcile(ctx, a.table, r.Session); err != nil {
		return nil, err
	}
	list, err := delivery.DeadLetters(ctx, a.bus, owner, p.Paging)
	return &list, err
}
