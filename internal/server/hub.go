package server

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
)

// hubAPI serves an agent that directs several jobs: each reply has their states, and
// offers their results.
type hubAPI struct {
	find    *finder
	table   *jobtable.Table
	tracker *remote.Tracker
	stopper *control.Stopper
}

func (a *hubAPI) jobs(ctx context.Context, r *request, p *codec.HubJobsParams) (*codec.Snapshot, error) {
	snapshot, _, err := a.snapshot(ctx, r, delivery.Selection{Holder: p.Holder, Until: time.Now()})
	return &snapshot, err
}

func (a *hubAPI) wait(ctx context.Context, r *request, p *codec.HubWaitParams) (*codec.HubWaitReply, error) {
	var named []job.Record
	for _, name := range p.IDs {
		rec, err := a.find.item(ctx, r, name)
		if err != nil {
			return nil, err
		}
		if rec.IsDaemon() {
			return nil, errWaitForDaemon(rec.ID)
		}
		named = append(named, rec)
	}
	selection := delivery.Selection{Holder: p.Holder, Until: time.Now().Add(protocol.Millis(*p.TimeoutMS)), Messages: true}
	if len(named) > 0 {
		release := reserve(r, named, &selection)
		defer release()
	}
	snapshot, batch, err := a.snapshot(ctx, r, selection)
	if err != nil {
		return nil, err
	}
	timedOut := snapshot.DeliveryID == "" && !time.Now().Before(selection.Until)
	return &codec.HubWaitReply{Snapshot: snapshot, Messages: batch.Messages, Events: batch.Events, TimedOut: timedOut}, nil
}

func (a *hubAPI) cancel(ctx context.Context, r *request, p *codec.HubCancelParams) (*codec.HubCancelReply, error) {
	named := map[string]job.Record{} // as they were before the stop
	var running []string
	for _, name := range p.IDs {
		rec, err := a.find.item(ctx, r, name)
		if codec.NotFound.Is(err) || !rec.IsJob() {
			continue
		}
		if err != nil {
			return nil, err
		}
		named[name] = rec
		if rec.Ended() {
			a.tracker.StopIfLost(ctx, rec)
		} else {
			running = append(running, rec.ID)
		}
	}
	selection := delivery.Selection{Holder: p.Holder, Until: time.Now()}
	release := reserve(r, slices.Collect(maps.Values(named)), &selection)
	defer release()
	if err := a.stopper.Stop(ctx, running...); err != nil {
		return nil, err
	}
	snapshot, _, err := a.snapshot(ctx, r, selection)
	reply := &codec.HubCancelReply{Offered: snapshot.Offered}
	for _, name := range p.IDs {
		reply.Outcomes = append(reply.Outcomes, codec.CancelOutcome{ID: name, Outcome: a.cancelOutcome(named[name])})
	}
	return reply, err
}

func (a *hubAPI) cancelOutcome(before job.Record) string {
	if before.ID == "" {
		return "not_found"
	}
	if after, _ := a.table.Get(before.ID); !before.Ended() && after.Status == codec.Cancelled {
		return "cancelled"
	}
	return "already_completed"
}

// reserve narrows a selection to those of the jobs that are the current conversation's,
// and keeps their results from other callers until release is called.
func reserve(r *request, recs []job.Record, selection *delivery.Selection) (release func()) {
	selection.Jobs = map[string]bool{}
	selection.Reserved = true
	var reservations []*delivery.Wait
	for _, rec := range recs {
		if r.IsCurrent(rec) && rec.IsJob() && !rec.IsDaemon() {
			selection.Jobs[rec.ID] = true
			reservations = append(reservations, r.Session.Inbox.Reserve(rec.ID, "", ""))
		}
	}
	return func() {
		for _, reservation := range reservations {
			reservation.Close()
		}
	}
}

// snapshot offers what is selected, and lists the jobs that it concerns or that are running.
func (a *hubAPI) snapshot(ctx context.Context, r *request, selection delivery.Selection) (codec.Snapshot, *codec.Batch, error) {
	// The running jobs are listed before as well as after, so that one which ends meanwhile is not left out.
	jobIDs := slices.AppendSeq(a.table.Active(r.Owner), maps.Keys(selection.Jobs))
	a.table.AwaitPublished(ctx, r.Owner)
	selection.Via = r.op
	batch, err := r.Session.Inbox.Select(ctx, selection)
	if err != nil {
		return codec.Snapshot{}, nil, err
	}
	jobIDs = append(jobIDs, a.table.Active(r.Owner)...)
	for _, result := range batch.Results {
		jobIDs = append(jobIDs, result.JobID)
	}
	slices.Sort(jobIDs)
	var recs []job.Record
	for _, id := range slices.Compact(jobIDs) {
		if rec, err := a.find.job(r, id); err == nil && r.IsCurrent(rec) && !rec.IsDaemon() {
			recs = append(recs, rec)
		}
	}
	slices.SortFunc(recs, func(x, y job.Record) int { return cmp.Compare(y.Order, x.Order) })
	views := make([]codec.Job, len(recs))
	for i, rec := range recs {
		views[i] = r.View(rec)
	}
	offered := codec.Offered{Results: batch.Results, DeliveryID: batch.DeliveryID, Redelivered: batch.Redelivered, More: batch.More}
	return codec.Snapshot{Jobs: views, Offered: offered}, batch, nil
}
