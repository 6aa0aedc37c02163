package sidecar

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
)

// current reports whether a job belongs to the caller's current conversation, as
// far as this sidecar can know.
func (r *request) current(rec store.Record) bool {
	if r.session == nil {
		return true
	}
	_, current := r.session.inbox.ResolveEpoch(rec.ID, rec.LatestEpoch())
	return current
}

func (r *request) epochs() []uint64 {
	if r.session == nil {
		return nil
	}
	return r.session.inbox.Epochs()
}

// agent returns the job that owner gave an agent id, in the first epoch that has one.
func (s *Sidecar) agent(owner string, epochs []uint64, agentID string) (store.Record, bool) {
	if agentID == "" {
		return store.Record{}, false
	}
	keys := make([]string, len(epochs))
	for i, epoch := range epochs {
		keys[i] = store.AgentKey(owner, epoch, agentID)
	}
	rec, found, _ := s.runner.ByKey(keys) // what cannot be read is not found
	return rec, found && rec.Owner == owner
}

// resolve finds one of the caller's jobs or messages by its id, or a job by its
// agent id in the current conversation.
func (s *Sidecar) resolve(ctx context.Context, r *request, id string) (store.Record, error) {
	if rec, err := s.runner.Get(id); err == nil && rec.Owner == r.owner {
		return rec, nil
	}
	epochs := r.epochs()
	if epochs == nil && !ids.IsItem(id) {
		epoch, err := s.epochOf(ctx, r.owner)
		epochs = []uint64{epoch}
		if err != nil {
			return store.Record{}, err
		}
	}
	if rec, found := s.agent(r.owner, epochs, id); found {
		return rec, nil
	}
	return s.find(r, id)
}

// snapshot offers what is selected, with the jobs that it concerns.
func (s *Sidecar) snapshot(ctx context.Context, r *request, selection delivery.Selection) (codec.Snapshot, []codec.Message, error) {
	// Noted first, so that a job which ends meanwhile is not missing from both lists.
	ids := slices.Concat(s.runner.Active(r.owner), slices.Collect(maps.Keys(selection.Jobs)))
	s.flush(ctx, r.owner)
	selection.Via = r.op
	batch, err := r.session.inbox.Select(ctx, selection)
	if err != nil {
		return codec.Snapshot{}, nil, err
	}
	ids = append(ids, s.runner.Active(r.owner)...)
	for _, result := range batch.Results {
		ids = append(ids, result.JobID)
	}
	slices.Sort(ids)
	var recs []store.Record
	for _, id := range slices.Compact(ids) {
		if rec, err := s.find(r, id); err == nil && r.current(rec) && rec.Daemon == nil {
			recs = append(recs, rec)
		}
	}
	slices.SortFunc(recs, func(a, b store.Record) int { return cmp.Compare(b.Order, a.Order) })
	jobs := make([]codec.Job, len(recs))
	for i, rec := range recs {
		jobs[i] = view(r, rec)
	}
	offered := codec.Offered{Results: batch.Results, DeliveryID: batch.DeliveryID, Redelivered: batch.Redelivered, More: batch.More}
	return codec.Snapshot{Jobs: jobs, Offered: offered}, batch.Messages, nil
}

func (s *Sidecar) hubJobs(ctx context.Context, r *request, p *codec.HubJobsParams) (*codec.Snapshot, error) {
	snapshot, _, err := s.snapshot(ctx, r, delivery.Selection{Holder: p.Holder, Until: time.Now()})
	return &snapshot, err
}

// reserve selects the named jobs that are the current conversation's, and keeps
// their results from other callers until release is called.
func (r *request) reserve(recs []store.Record, holder string) (_ delivery.Selection, release func()) {
	selection := delivery.Selection{Holder: holder, Until: time.Now(), Jobs: map[string]bool{}, Reserved: true}
	var waits []*delivery.Wait
	for _, rec := range recs {
		if r.current(rec) && rec.IsJob() && rec.Daemon == nil {
			selection.Jobs[rec.ID] = true
			waits = append(waits, r.session.inbox.Reserve(rec.ID, "", ""))
		}
	}
	return selection, func() {
		for _, w := range waits {
			w.Close()
		}
	}
}

func (s *Sidecar) hubWait(ctx context.Context, r *request, p *codec.HubWaitParams) (*codec.HubWaitReply, error) {
	recs := make([]store.Record, len(p.IDs))
	for i, id := range p.IDs {
		var err error
		if recs[i], err = s.resolve(ctx, r, id); err != nil {
			return nil, err
		} else if recs[i].Daemon != nil {
			return nil, notAwaitable(recs[i].ID)
		}
	}
	selection, release := r.reserve(recs, p.Holder)
	defer release()
	selection.Until = time.Now().Add(protocol.Millis(*p.TimeoutMS))
	selection.Messages = true
	if len(recs) == 0 {
		selection.Jobs = nil
		selection.Reserved = false
	}
	snapshot, messages, err := s.snapshot(ctx, r, selection)
	return &codec.HubWaitReply{Snapshot: snapshot, Messages: messages, TimedOut: snapshot.DeliveryID == "" && !time.Now().Before(selection.Until)}, err
}

func (s *Sidecar) hubCancel(ctx context.Context, r *request, p *codec.HubCancelParams) (*codec.HubCancelReply, error) {
	var recs []store.Record
	var running []string
	named := map[string]store.Record{}
	for _, id := range p.IDs {
		rec, err := s.resolve(ctx, r, id)
		if codec.NotFound.Is(err) || !rec.IsJob() {
			continue
		} else if err != nil {
			return nil, err
		}
		recs = append(recs, rec)
		named[id] = rec
		if !rec.Status.Ended() {
			running = append(running, rec.ID)
		} else {
			s.stopLost(ctx, rec)
		}
	}
	selection, release := r.reserve(recs, p.Holder)
	defer release()
	if err := s.stopJobs(ctx, running); err != nil {
		return nil, err
	}
	snapshot, _, err := s.snapshot(ctx, r, selection)
	reply := &codec.HubCancelReply{Offered: snapshot.Offered}
	for _, id := range p.IDs {
		outcome := "not_found"
		if before, found := named[id]; found {
			outcome = "already_completed"
			if after, _ := s.runner.Get(before.ID); !before.Status.Ended() && after.Status == codec.Cancelled {
				outcome = "cancelled"
			}
		}
		reply.Outcomes = append(reply.Outcomes, codec.CancelOutcome{ID: id, Outcome: outcome})
	}
	return reply, err
}
