package server

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/session"
)

// finder looks up the job that a request names, and hides those of other owners.
type finder struct {
	table    *jobtable.Table
	sessions *session.Registry
	tracker  *remote.Tracker
}

// job returns one of the caller's jobs or daemons.
func (f *finder) job(r *request, id string) (job.Record, error) {
	rec, err := f.table.Get(id)
	if err != nil {
		return rec, err
	}
	if !rec.IsJob() || (rec.Owner != r.Owner && !r.Ownerless) {
		return job.Record{}, job.NotFound(id)
	}
	return f.tracker.CompleteStub(rec), nil
}

// item returns anything of the caller's by its id, a message or notice too, or a job by
// its agent id in the current conversation.
func (f *finder) item(ctx context.Context, r *request, name string) (job.Record, error) {
	if rec, err := f.table.Get(name); err == nil && rec.Owner == r.Owner {
		return f.tracker.CompleteStub(rec), nil
	}
	epochs := r.Epochs()
	if epochs == nil && !ids.IsItem(name) {
		current, err := f.sessions.Epoch(ctx, r.Owner)
		if err != nil {
			return job.Record{}, err
		}
		epochs = []uint64{current}
	}
	if rec, found := f.table.ByAgentID(r.Owner, epochs, name); found {
		return f.tracker.CompleteStub(rec), nil
	}
	return f.job(r, name)
}

// replaceAgentID makes a reference that has an agent id name that agent's job.
func (f *finder) replaceAgentID(r *request, ref *codec.JobRef) {
	if ids.IsItem(ref.JobID) {
		return
	}
	if rec, found := f.table.ByAgentID(r.Owner, r.Epochs(), ref.JobID); found {
		ref.JobID = rec.ID
	}
}
