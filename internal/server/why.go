package server

import (
	"cmp"
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/why"
	"github.com/jobcar/jobcar/subjects"
)

// whyAPI tells what has become of jobs and results, and what they wait for. It is also the why.Sidecar.
type whyAPI struct {
	bus      *bus.Bus
	sessions *session.Registry
	table    *jobtable.Table
	runner   *runner.Runner
	outbox   *delivery.Outbox
}

func (a *whyAPI) why(ctx context.Context, r *request, p *codec.JobRef) (*codec.History, error) {
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	if a.bus.Conn.IsConnected() {
		if err := reconcile(ctx, a.table, r.Session); err != nil {
			return nil, err
		}
	}
	rec, err := a.table.Get(p.JobID)
	maySee := rec.Owner == r.Owner || r.Operator || codec.OrZero(rec.Sender).From == r.Owner
	if err != nil || !maySee {
		rec = job.Record{}
	}
	ledgerOf := r.Owner
	switch {
	case !a.bus.Permissions.Operator(): // these credentials show no other session's ledger
	case r.Operator && rec.Owner != r.Owner:
		ledgerOf = subjects.Any
	case rec.Kind() == job.KindMessage:
		ledgerOf = rec.Owner
	}
	tracer := why.Tracer{Bus: a.bus, Session: a.sessions.Name(), Sidecar: a}
	return tracer.Trace(ctx, a.sessions.Address(ledgerOf), p.JobID, rec)
}

// waiting answers an owner elsewhere.
func (a *whyAPI) waiting(_ context.Context, r *request, p *codec.JobRef) (*protocol.WaitingReply, error) {
	rec, err := a.table.Get(p.JobID)
	if err != nil || rec.Owner != r.Owner {
		return nil, job.NotFound(p.JobID)
	}
	return &protocol.WaitingReply{Waiting: a.Waiting(rec)}, nil
}

func (*whyAPI) pending(_ context.Context, r *request, _ *codec.None) (*protocol.PendingList, error) {
	return new(r.Session.Inbox.PendingList()), nil
}

func (a *whyAPI) Inbox(address string) *delivery.Inbox {
	return a.sessions.Inbox(a.sessions.OwnerAt(address))
}

func (a *whyAPI) Waiting(rec job.Record) *codec.Waiting {
	if rec.Waiting {
		return why.OfDeferred(rec)
	}
	return cmp.Or(a.runner.Waiting(rec.ID), a.outbox.Waiting(rec.Owner, rec.ID))
}
