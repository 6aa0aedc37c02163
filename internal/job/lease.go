package job

import "github.com/jobcar/jobcar/codec"

// Lease is what the record of a worker's task has beyond a job's, in the worker's own
// sidecar. Copies of a record share it, so change it only through Record.EditLease.
type Lease struct {
	LengthMS int64 `json:"ms"`
	// Deadline is never later than the real one, which is in memory. So the next sidecar
	// cannot give a worker time that the job's owner has not given it.
	Deadline int64 `json:"deadline"`
	// Take is the key of the take that the task was given to, and LastBeat that of the
	// latest beat which added output.
	Take     string `json:"take,omitempty"`
	LastBeat string `json:"beat,omitempty"`
	// Finished says that the task was ended by its worker's finish.
	Finished bool `json:"finished,omitempty"`
	// Input and Schema are kept until the task ends.
	Input  codec.RawJSON `json:"input,omitempty"`
	Schema codec.RawJSON `json:"schema,omitempty"`
}

// EditLease gives the record its own copy of its Lease, and returns that.
func (r *Record) EditLease() *Lease {
	r.Lease = new(codec.OrZero(r.Lease))
	return r.Lease
}
