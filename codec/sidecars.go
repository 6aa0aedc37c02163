package codec

import (
	"cmp"

	"github.com/jobcar/jobcar/subjects"
)

// These pass between jobcar's own processes.

// UploadParams sends one piece of a large stdin_file ahead of its start.
type UploadParams struct {
	Upload string `json:"upload" required:"true"` // a key that the caller makes up
	Size   int64  `json:"size"`                   // of the whole
	Offset int64  `json:"offset"`
	Data   []byte `json:"data"`
}

// SubmitParams hands a job from its owner's sidecar to a runner.
type SubmitParams struct {
	StartParams
	JobID  string      `json:"job_id" required:"true"`
	Epoch  uint64      `json:"epoch" required:"true"`
	Daemon *DaemonSpec `json:"daemon,omitempty"`
	Depth  int         `json:"depth,omitempty"` // how many jobs are above it
}

// Check refuses an id that is not of the job's kind.
func (p *SubmitParams) Check() error {
	if !IsJobID(p.JobID) || IsDaemonID(p.JobID) != (p.Daemon != nil) {
		return InvalidArgument.Errorf("job_id %.64q is not an id of that kind of job", p.JobID)
	}
	if p.Daemon != nil {
		if err := Complete(p.Daemon); err != nil {
			return err
		}
	}
	return p.StartParams.Check()
}

// AdoptedParams tells a runner which epoch its owner has brought a job into.
type AdoptedParams struct {
	JobRef
	Epoch uint64 `json:"epoch" required:"true"`
}

// ReassignParams gives a job on a runner to another owner.
type ReassignParams struct {
	JobRef
	From  string `json:"from" required:"true"`
	To    string `json:"to" required:"true"`
	Epoch uint64 `json:"epoch" required:"true"`
	// Taken says that the new owner already has the job's dead letter.
	Taken bool `json:"taken,omitempty"`
}

// Check refuses a bad name.
func (p *ReassignParams) Check() error {
	return cmp.Or(checkSession("to", subjects.Name(p.To)), checkSession("to", subjects.Host(p.To)))
}

// ShutdownParams ends a sidecar.
type ShutdownParams struct {
	StopJobs bool `json:"stop_jobs,omitempty"`
}

// PoolParams is a job on a pool's subject. A sidecar fills in the id and the
// epoch; a hub that publishes by itself may leave them out.
type PoolParams struct {
	StartParams
	JobID string `json:"job_id,omitempty"`
	Epoch uint64 `json:"epoch,omitempty"`
	Depth int    `json:"depth,omitempty"`
	// StdinHeld says that the owner's sidecar has a stdin_file too large to come along.
	StdinHeld bool `json:"stdin_held,omitempty"`
}

// Check refuses what makes no sense for a job that is already in a pool.
func (p *PoolParams) Check() error {
	switch {
	case p.JobID != "" && (!IsJobID(p.JobID) || IsDaemonID(p.JobID)):
		return InvalidArgument.Errorf("job_id %.64q is not a job's id", p.JobID)
	case p.On != "" || p.StdinUpload != "":
		return InvalidArgument.Errorf("on and stdin_upload do not go with a pool")
	}
	return p.checkProcess()
}

// StdinParams asks a job's owner for a piece of its stdin_file.
type StdinParams struct {
	JobRef
	Offset int64 `json:"offset,omitempty"`
}

// Standing is how a job stands with its runner, which has no such job if it is empty.
type Standing struct {
	Job   *Job `json:"job"`
	Moved bool `json:"moved"` // to another owner
}

// ServingParams asks whether a request is still being worked on.
type ServingParams struct {
	Reply string `json:"reply" required:"true"` // its reply subject
}

// ServingReply answers that.
type ServingReply struct {
	Serving bool `json:"serving"`
}
