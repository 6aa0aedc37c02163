package home

import "github.com/jobcar/jobcar/internal/service"

// TokenVariable has the token with which a job under a wrapper proves to its sidecar which job it is.
const TokenVariable = "JOBCAR_TOKEN"

// WrappedJobs returns the slot of the sidecar's second socket, which serves the jobs that run
// under a wrapper. It has a directory of its own, which a sandbox can be given without
// the rest of the home, and which outlasts the socket when the sidecar is restarted.
func (s Session) WrappedJobs() service.Slot {
	return service.Slot{Dir: s.File("wrapped"), Role: service.Sidecar}
}
