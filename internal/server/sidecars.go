package server

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
)

// sidecarsAPI answers what an owner and a runner ask each other about a remote job.
type sidecarsAPI struct {
	files   *jobFiles
	table   *jobtable.Table
	tracker *remote.Tracker
}

// status tells an owner elsewhere the state of a job that runs here.
func (a *sidecarsAPI) status(_ context.Context, r *request, p *codec.JobRef) (*protocol.RemoteStatus, error) {
	rec, err := a.table.Get(p.JobID)
	switch {
	case err != nil && !codec.NotFound.Is(err):
		return nil, err
	case rec.ID == "" || !rec.IsJob() || rec.Remote:
		return &protocol.RemoteStatus{}, nil
	case rec.Owner != r.Owner:
		return &protocol.RemoteStatus{Moved: rec.Moved}, nil
	}
	// An owner asks after a job whose result it lacks. If that was handed over long ago, the
	// streams have lost it. A second copy does no harm.
	overdue := time.Since(time.UnixMilli(rec.FinishedAt)) > jobtable.ArrivalTimeout
	if rec.Stage == job.HandedOver && rec.ConsumedAt == 0 && !rec.IsDaemon() && overdue {
		a.table.Republish(rec)
	}
	return &protocol.RemoteStatus{Job: new(rec.View())}, nil
}

// stdin gives a pool job's large stdin_file to the runner that has claimed it.
func (a *sidecarsAPI) stdin(ctx context.Context, r *request, p *protocol.StdinParams) (*codec.Text, error) {
	rec, _ := a.table.Get(p.JobID)
	rec = a.tracker.FindRunner(ctx, rec)
	if !rec.Remote || !rec.HasStdin || rec.Runner != r.Owner {
		return nil, job.NotFound(p.JobID)
	}
	page := pager{offset: p.Offset, limit: r.pieceSize()}
	return page.file(rec, a.files.dir.Job(rec.ID).Scratch(home.StdinFile), true)
}

// sealKey tells a sender the public key of the jobs that come here with --on.
func (a *sidecarsAPI) sealKey(context.Context, *request, *codec.None) (*protocol.SealKeyReply, error) {
	key, err := a.tracker.OwnKey()
	return &protocol.SealKeyReply{Key: key}, err
}
