package server

import (
	"cmp"
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/pool/worker"
	"github.com/jobcar/jobcar/internal/runner"
)

// workAPI serves workers. The workers of one sidecar share its tasks.
type workAPI struct {
	taker  *worker.Taker
	leases runner.Leases
	outbox *delivery.Outbox
	table  *jobtable.Table
}

func (a *workAPI) take(ctx context.Context, r *request, p *codec.WorkTakeParams) (*codec.WorkTakeReply, error) {
	p.RequestID = cmp.Or(p.RequestID, codec.RandomToken())
	tasks, err := a.taker.Take(ctx, p, r.maxReply)
	if len(tasks) > 0 {
		fault.At(fault.TaskTaken)
		r.undelivered = func() { a.leases.HandBack(p.RequestID) }
	}
	return &codec.WorkTakeReply{Tasks: tasks}, err
}

func (a *workAPI) beat(_ context.Context, _ *request, p *codec.WorkBeatParams) (*codec.WorkBeatReply, error) {
	stop, err := a.leases.Beat(p)
	return &codec.WorkBeatReply{Stop: stop}, err
}

func (a *workAPI) finish(ctx context.Context, _ *request, p *codec.WorkFinishParams) (*codec.WorkFinishReply, error) {
	finishes := p.Tasks
	if len(finishes) == 0 {
		finishes = []codec.Finish{p.Finish}
	}
	refusals, err := a.leases.Finish(ctx, finishes)
	if err != nil {
		return nil, err
	}
	// A worker's machine may be switched off as soon as it has this answer.
	publishing, cancel := context.WithTimeout(ctx, jobtable.ArrivalTimeout)
	defer cancel()
	a.outbox.Flush(publishing, "")
	a.refuseGivenUp(publishing, finishes, refusals)
	if len(p.Tasks) == 0 && refusals[0] != nil {
		return nil, refusals[0]
	}
	reply := &codec.WorkFinishReply{Finished: []string{}, Refused: []codec.RefusedFinish{}}
	for i, f := range finishes {
		if refusals[i] == nil {
			reply.Finished = append(reply.Finished, f.JobID)
			continue
		}
		refusal := codec.AsError(refusals[i])
		reply.Refused = append(reply.Refused, codec.RefusedFinish{JobID: f.JobID, Code: refusal.Code, Message: refusal.Message})
	}
	fault.At(fault.TaskFinished)
	return reply, nil
}

// refuseGivenUp adds a refusal for each task that its owner has called lost, as it does when this
// sidecar is cut off for a lease. A task that took less time than that costs no question.
func (a *workAPI) refuseGivenUp(ctx context.Context, finishes []codec.Finish, refusals []error) {
	byOwner := map[string]map[string]int{}
	position := map[string]int{}
	for i, f := range finishes {
		rec, _ := a.table.Get(f.JobID)
		if refusals[i] != nil || rec.Lease == nil || rec.FinishedAt-rec.StartedAt < rec.Lease.LengthMS {
			continue
		}
		if byOwner[rec.Owner] == nil {
			byOwner[rec.Owner] = map[string]int{}
		}
		byOwner[rec.Owner][rec.ID] = rec.Attempt
		position[rec.ID] = i
	}
	for owner, attempts := range byOwner {
		for _, id := range a.outbox.GivenUp(ctx, owner, attempts) {
			refusals[position[id]] = codec.NotFound.Errorf("too late: its owner has called %s lost, having had no sign of this sidecar, so nothing more of it is delivered", id)
		}
	}
}

func (a *workAPI) read(_ context.Context, r *request, p *codec.WorkReadParams) (*codec.Text, error) {
	return a.leases.Read(p, r.pieceSize())
}

func (a *workAPI) write(ctx context.Context, _ *request, p *codec.WorkWriteParams) (*codec.None, error) {
	return &codec.None{}, a.leases.Write(ctx, p)
}
