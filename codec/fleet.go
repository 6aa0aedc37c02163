package codec

import (
	"regexp"
	"strings"
	"sync"
)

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

// IsTraceparent reports whether text is a W3C trace context of a version that may be passed on.
func IsTraceparent(text string) bool {
	const version0, most = len("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"), 512
	if len(text) < version0 || len(text) > most {
		return false
	}
	parts := traceparentForm().FindStringSubmatch(text)
	return parts != nil && parts[1] != "ff" && (parts[1] != "00" || len(text) == version0) &&
		strings.Trim(parts[2], "0") != "" && strings.Trim(parts[3], "0") != ""
}

var traceparentForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-[!-~]*)?$`)
})

// TraceVariable carries trace context into and out of a process.
const TraceVariable = "TRACEPARENT"

// Trace sets the trace context from a header or a variable, unless the request
// has its own. One that is malformed is ignored, as the standard says.
func (p *StartParams) Trace(ambient string) {
	if p.Traceparent == "" && IsTraceparent(ambient) {
		p.Traceparent = ambient
	}
}
