package protocol

import "github.com/jobcar/jobcar/codec"

// The requests of a group's start.
var (
	OpGroupStart = codec.Op[GroupStartRequest, codec.GroupStartReply]{Name: codec.OpGroupStart.Name}
	OpCheckJobs  = codec.Op[CheckJobsParams, codec.None]{Name: "check_jobs", Summary: "Say whether the jobs of a group would be accepted, and start none"}
)

// GroupStartRequest asks for a group. It is codec.GroupStartParams with what jobcar's own
// clients add to a start, in the defaults and in each line.
type GroupStartRequest struct {
	codec.GroupRef
	Jobs codec.JobLines `json:"jobs" required:"true" unless:"jobs_upload" help:"the jobs"`
	// JobsUpload stands in for Jobs that are too large for one request. See UploadParams.
	JobsUpload   string      `json:"jobs_upload,omitempty"`
	Until        codec.Until `json:"until,omitempty" default:"all" oneof:"all first_success first_failure" help:"the condition"`
	StartRequest `optional:"true"`
}

// Check refuses bad names. The defaults are checked with each job.
func (r *GroupStartRequest) Check() error {
	return (&codec.GroupStartParams{GroupRef: r.GroupRef, StartParams: r.StartParams}).Check()
}

// CheckJobsParams asks a runner about some of the jobs that a group is about to give it.
type CheckJobsParams struct {
	Total int           `json:"total"` // how many it is to get in all
	Epoch uint64        `json:"epoch"`
	Jobs  []NumberedJob `json:"jobs"`
}

// NumberedJob is a job of a group, with its line, by which an error names it.
type NumberedJob struct {
	Line int               `json:"line"`
	Job  codec.StartParams `json:"job"`
}
