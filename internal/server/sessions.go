package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/structured"
)

// sessionsAPI shows and ends sessions and their conversations, and takes their yields.
type sessionsAPI struct {
	settings  *settings.Settings
	bus       *bus.Bus
	sessions  *session.Registry
	table     *jobtable.Table
	outbox    *delivery.Outbox
	stopper   *control.Stopper
	lifecycle Lifecycle
	tasks     *background.Group
}

func (a *sessionsAPI) newConversation(ctx context.Context, r *request, p *codec.SessionNewParams) (*codec.EpochReply, error) {
	a.table.AwaitPublished(ctx, r.Owner)
	current, err := r.Session.Inbox.Advance(ctx, *p)
	if err != nil {
		return nil, err
	}
	if p.StopJobs {
		earlier := slices.DeleteFunc(a.table.Active(r.Owner), func(id string) bool {
			rec, _ := a.table.Get(id)
			return r.IsCurrent(rec)
		})
		if err := a.stopper.Stop(ctx, earlier...); err != nil {
			return nil, err
		}
	}
	return &codec.EpochReply{Session: r.Owner, Epoch: current, Running: len(a.table.Active(r.Owner))}, nil
}

func (a *sessionsAPI) show(ctx context.Context, r *request, _ *codec.None) (*codec.Session, error) {
	state := a.state(ctx, r.Session)
	state.Yield = r.Session.Yields.State(r.Session.Inbox.Epoch())
	return &state, nil
}

// state counts running, unpublished and pending results in the order in which a result
// moves, so that none is missed between two counts.
func (a *sessionsAPI) state(ctx context.Context, s *session.Session) codec.Session {
	running := a.table.AwaitPublished(ctx, s.Name)
	unpublished := a.outbox.Unpublished(s.Name)
	pending, messages := s.Inbox.Pending()
	return codec.Session{
		Session:   s.Name,
		Epoch:     s.Inbox.Epoch(),
		Live:      true,
		Closed:    s.Inbox.Closed(),
		Running:   running,
		Pending:   unpublished + pending,
		Messages:  messages,
		Announced: s.Inbox.Announced(),
		Quiescent: running+unpublished+pending == 0,
	}
}

func (a *sessionsAPI) list(ctx context.Context, r *request, p *codec.Paging) (*codec.SessionList, error) {
	if r.Session != a.sessions.Root() {
		return nil, errOperatorsOnly(r.op)
	}
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	list, err := delivery.Sessions(ctx, a.bus, *p)
	return &list, err
}

// close goes on even if its caller leaves, since a half-closed session is of no use.
func (a *sessionsAPI) close(_ context.Context, r *request, _ *codec.None) (*codec.Session, error) {
	if r.Session != a.sessions.Root() {
		return nil, codec.InvalidArgument.Errorf("a job's session closes when the job ends")
	}
	ctx := a.tasks.Context()
	// It is closed first, so that the results of the stopped jobs become dead letters.
	if err := r.Session.Inbox.Close(ctx); err != nil {
		return nil, err
	}
	defer a.lifecycle.Leave(keeper.Shutdown)
	if err := a.stopper.StopAll(ctx, r.Owner); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	return &codec.Session{Session: r.Owner, Epoch: r.Session.Inbox.Epoch(), Closed: true, Quiescent: true}, reconcile(ctx, a.table, r.Session)
}

// yield stores an agent's answer: as final if nothing is running or waiting for it, or else as held.
func (a *sessionsAPI) yield(ctx context.Context, r *request, p *codec.YieldParams) (*codec.YieldReply, error) {
	yield := artifact.Yield{Epoch: r.Session.Inbox.Epoch()}
	if p.Data != "" {
		data, err := structured.Parse(marshal.DecodeText([]byte(p.Data)), a.settings.MaxDepth)
		if err != nil {
			return nil, codec.InvalidArgument.Errorf("data: %v", err)
		}
		yield.Data = codec.RawJSON(structured.UnquoteFence(data, a.settings.MaxDepth))
	}
	for {
		deliveries := r.Session.Yields.Deliveries()
		state := a.state(ctx, r.Session)
		yield.State = codec.Held
		if state.Quiescent {
			yield.State = codec.Final
		}
		stored, err := r.Session.Yields.Set(yield, deliveries)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if stored {
			return &codec.YieldReply{State: yield.State, Running: state.Running, Pending: state.Pending}, nil
		}
	}
}
