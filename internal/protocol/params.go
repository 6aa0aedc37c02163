package protocol

import (
	"cmp"
	"math"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// SubmitParams hands a job from its owner's sidecar to a runner.
type SubmitParams struct {
	StartRequest
	JobID  string            `json:"job_id" required:"true"`
	Epoch  uint64            `json:"epoch" required:"true"`
	Daemon *codec.DaemonSpec `json:"daemon,omitempty"`
	Depth  int               `json:"depth,omitempty"` // how many jobs are above it
	// Attempt is as in job.Spec. Only the owner's sidecar sets it.
	Attempt int `json:"attempt,omitempty"`
}

// Check refuses an id that is not of the job's kind.
func (p *SubmitParams) Check() error {
	if !ids.IsJob(p.JobID) || ids.IsDaemon(p.JobID) != (p.Daemon != nil) {
		return codec.InvalidArgument.Errorf("job_id %.64q is not an id of that kind of job", p.JobID)
	}
	if p.Daemon != nil {
		if err := Complete(p.Daemon); err != nil {
			return err
		}
	}
	return p.StartRequest.Check()
}

// AdoptedParams tells a runner which epoch its owner has brought a job into.
type AdoptedParams struct {
	codec.JobRef
	Epoch uint64 `json:"epoch" required:"true"`
}

// ReassignParams gives a job on a runner to another owner.
type ReassignParams struct {
	codec.JobRef
	From  string `json:"from" required:"true"`
	To    string `json:"to" required:"true"`
	Epoch uint64 `json:"epoch" required:"true"`
	// Taken says that the new owner already has the job's dead letter.
	Taken bool `json:"taken,omitempty"`
}

// Check refuses a bad name.
func (p *ReassignParams) Check() error {
	for _, name := range []string{subjects.Name(p.To), subjects.Host(p.To)} {
		if err := subjects.CheckName(name); name != "" && err != nil {
			return codec.InvalidArgument.Errorf("to: %v", err)
		}
	}
	return nil
}

// ShutdownParams ends a sidecar.
type ShutdownParams struct {
	StopJobs bool `json:"stop_jobs,omitempty"`
}

// PoolParams is a job on a pool's subject. A sidecar fills in the id and the
// epoch; a hub that publishes by itself may leave them out.
type PoolParams struct {
	StartRequest
	JobID string `json:"job_id,omitempty"`
	Epoch uint64 `json:"epoch,omitempty"`
	Depth int    `json:"depth,omitempty"`
	// Attempt is as in SubmitParams.
	Attempt int `json:"attempt,omitempty"`
	// StdinHeld says that the owner's sidecar has the stdin_file. Only a job that release 1
	// has left in a queue has it set.
	StdinHeld bool `json:"stdin_held,omitempty"`
}

// Check refuses what makes no sense for a job that is already in a pool.
func (p *PoolParams) Check() error {
	switch {
	case p.JobID != "" && (!ids.IsJob(p.JobID) || ids.IsDaemon(p.JobID)):
		return codec.InvalidArgument.Errorf("job_id %.64q is not a job's id", p.JobID)
	case p.On != "" || len(p.Uploads()) > 0:
		return codec.InvalidArgument.Errorf("on and uploads do not go with a pool")
	}
	job := p.StartRequest
	job.Pool = cmp.Or(job.Pool, "unnamed") // the subject names the pool, so the body need not
	return job.Check()
}

// StdinParams asks a job's owner for a piece of its stdin_file.
type StdinParams struct {
	codec.JobRef
	Offset int64 `json:"offset,omitempty"`
}

// RemoteStatus is how a job stands with its runner, which has no such job if it is empty.
type RemoteStatus struct {
	Job   *codec.Job `json:"job"`
	Moved bool       `json:"moved"` // to another owner
}

// ServingParams asks whether a request is still being worked on.
type ServingParams struct {
	Reply string `json:"reply" required:"true"` // its reply subject
}

// ServingReply answers that.
type ServingReply struct {
	Serving bool `json:"serving"` // false if it has been answered, or has never arrived
}

// HolderLease is how long a holder on the bus stays present after its last request.
const HolderLease = 5 * time.Second

// HoldParams says that a holder is still there, or no longer is.
type HoldParams struct {
	Holder  string `json:"holder" required:"true"` // the name that it gave itself in a request; it is present for 5 s after each hold
	Release bool   `json:"release,omitempty"`      // it has left, which also ends its waiting call
}

// ErrNeedsSpawner answers a local start whose ProcessState the keeper cannot give
// to a job. The client launches a spawner, which can, and asks again.
var ErrNeedsSpawner = &codec.Error{Code: codec.Unavailable, Message: "the keeper cannot give a job this caller's priority, limits or groups"}

// CurrentEpoch tags a daemon's notice until it is published, in whichever epoch
// its owner is then.
const CurrentEpoch = math.MaxInt64
