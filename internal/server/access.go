package server

import (
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// access says who may call an operation.
type access int

const (
	anySession      access = iota // about its own jobs
	allowedSessions               // one that is served here, or is named in allow
	ownSessions                   // one that is served here
	operatorsOnly                 // the sidecar's own user
)

// check refuses a request to the named sidecar, whose setting allow is given.
func (who access) check(r *request, sidecar string, allow []string) error {
	switch {
	case who == allowedSessions && r.Session == nil && !slices.Contains(allow, subjects.Host(r.Owner)):
		return codec.PermissionDenied.Errorf("%s runs no jobs for %s; allow it there with `jobcar --session %[1]s up --allow %[2]s`", sidecar, subjects.Host(r.Owner))
	case who == ownSessions && r.Session == nil:
		return codec.PermissionDenied.Errorf("%s of session %s is for its own sidecar, not that of %s", r.op, r.Owner, sidecar)
	case who == operatorsOnly && !r.Operator:
		return errOperatorsOnly(r.op)
	}
	return nil
}

func errOperatorsOnly(what string) error {
	return codec.PermissionDenied.Errorf("%s is for operators only", what)
}

// allowedWhenConfined lists what a local caller may do that is more confined than the
// sidecar: look, take results, and talk. None starts, types into or signals a process.
var allowedWhenConfined = []string{
	codec.OpList.Name, codec.OpGet.Name, codec.OpWait.Name, codec.OpResult.Name, codec.OpOutput.Name, codec.OpLogs.Name, codec.OpRead.Name,
	codec.OpDaemonList.Name, codec.OpDaemonStatus.Name, codec.OpDaemonWait.Name,
	codec.OpInbox.Name, codec.OpAck.Name, protocol.OpHold.Name, codec.OpWhy.Name, codec.OpDeadList.Name, codec.OpSessionShow.Name, codec.OpSessionList.Name,
	codec.OpHubJobs.Name, codec.OpHubWait.Name, codec.OpHubSend.Name, codec.OpHubPeers.Name, codec.OpYield.Name, codec.OpPoolList.Name,
}

// checkConfined refuses an operation that would take a client out of its sandbox.
// confined is as confine.Peer returns it.
func checkConfined(op, confined string) error {
	if confined == "" || slices.Contains(allowedWhenConfined, op) {
		return nil
	}
	return confine.Refusal(op, confined)
}
