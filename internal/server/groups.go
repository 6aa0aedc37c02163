package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/group"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
)

// groupsAPI starts, shows, waits for and stops groups.
type groupsAPI struct {
	starts      *startAPI
	table       *jobtable.Table
	runner      *runner.Runner
	starter     *control.Starter
	coordinator *group.Coordinator
}

// errGroupLabel refuses a single start that claims to be part of a group.
var errGroupLabel = codec.InvalidArgument.Errorf("a job cannot join a group; start all its jobs at once, with `jobcar group start`")

func (a *groupsAPI) start(ctx context.Context, r *request, p *protocol.GroupStartRequest) (*codec.GroupStartReply, error) {
	return a.coordinator.Start(ctx, r.Requester, r.source(), p)
}

// checkJobs tells the sidecar of another session whether this one would run the jobs of its group.
func (a *groupsAPI) checkJobs(ctx context.Context, r *request, p *protocol.CheckJobsParams) (*codec.None, error) {
	if len(p.Jobs) == 0 {
		return nil, codec.InvalidArgument.Errorf("jobs is required")
	}
	for _, j := range p.Jobs {
		if err := a.starts.checkMaySubmit(r, j.Job.Resume); err != nil {
			return nil, err
		}
		params := protocol.SubmitParams{StartRequest: protocol.StartRequest{StartParams: j.Job}, Epoch: p.Epoch}
		err := protocol.Complete(&params.StartRequest)
		if err == nil {
			err = a.starter.Check(ctx, control.Request{SubmitParams: params, From: r.Requester, Source: r.source()})
		}
		if err != nil {
			return nil, joblines.AtLine(j.Line, err)
		}
	}
	return &codec.None{}, a.runner.CheckRoom(ctx, p.Total)
}

// findGroup returns the group with a name in the caller's current conversation.
func findGroup(r *request, name string) (delivery.GroupProgress, error) {
	if r.Session == nil {
		return delivery.GroupProgress{}, codec.InvalidArgument.Errorf("only the sidecar of %s knows its groups", r.Owner)
	}
	found := r.Session.Inbox.FindGroups(func(g delivery.GroupProgress) bool { return g.Current && g.Name == name })
	if len(found) == 0 {
		return delivery.GroupProgress{}, codec.NotFound.Errorf("this conversation has no group %.64q", name)
	}
	return found[0], nil
}

func (a *groupsAPI) show(ctx context.Context, r *request, p *codec.GroupRef) (*codec.GroupStatus, error) {
	a.table.AwaitPublished(ctx, r.Owner) // so that a job which the caller has seen to end is counted
	g, err := findGroup(r, p.Name)
	return &g.Status, err
}

func (a *groupsAPI) wait(ctx context.Context, r *request, p *codec.GroupWaitParams) (*codec.GroupWaitReply, error) {
	until := time.Now().Add(protocol.Millis(*p.TimeoutMS))
	g, err := findGroup(r, p.Name)
	if err != nil {
		return nil, err
	}
	if !g.Status.Done {
		a.table.AwaitPublished(ctx, r.Owner)
	}
	batch, status, err := r.Session.Inbox.TakeGroup(ctx, g.ID, p.Holder, p.Limit, until)
	if err != nil {
		return nil, err
	}
	return &codec.GroupWaitReply{
		GroupStatus: status,
		Offered:     codec.Offered{Results: batch.Results, DeliveryID: batch.DeliveryID, Redelivered: batch.Redelivered, More: batch.More},
		Messages:    batch.Messages,
		TimedOut:    (!status.Done || batch.More) && batch.Empty() && !time.Now().Before(until),
	}, nil
}

// stop returns when the group is done. It consumes nothing.
func (a *groupsAPI) stop(ctx context.Context, r *request, p *codec.GroupRef) (*codec.GroupStatus, error) {
	g, err := findGroup(r, p.Name)
	if err != nil || g.Status.Done {
		return &g.Status, err
	}
	inbox := r.Session.Inbox
	if err := inbox.StopGroup(ctx, g.ID); err != nil {
		return nil, err
	}
	for {
		progress, changed := inbox.WatchGroup(g.ID)
		if progress.Status.Done {
			return &progress.Status, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// listGroup is jobtable.Table.List for the members of one group.
func listGroup(table *jobtable.Table, r *request, p *codec.ListParams) (page []job.Record, total int, err error) {
	g, err := findGroup(r, p.Group)
	if err != nil {
		return nil, 0, err
	}
	var recs []job.Record
	for _, id := range g.MemberIDs() {
		rec, err := table.Get(id)
		if err != nil && !codec.NotFound.Is(err) {
			return nil, 0, err
		}
		if rec.Owner == r.Owner && (p.Status == "all" || p.Status == string(rec.Status)) {
			recs = append(recs, rec)
		}
	}
	slices.SortFunc(recs, func(x, y job.Record) int { return cmp.Compare(y.Order, x.Order) })
	page, _ = protocol.Cut(recs, p.Paging)
	return page, len(recs), nil
}
