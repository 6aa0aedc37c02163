package protocol

import (
	"cmp"

	"github.com/jobcar/jobcar/codec"
)

// A request that starts a process has the user's parameters, and a few more that
// jobcar's own clients add. These types are those requests as they cross the wire.

// The operations of package codec, with the requests that a sidecar receives for them.
var (
	OpStart         = codec.Op[StartRequest, codec.StartReply]{Name: codec.OpStart.Name}
	OpDaemonStart   = codec.Op[DaemonStartRequest, codec.DaemonReply]{Name: codec.OpDaemonStart.Name}
	OpDaemonRestart = codec.Op[DaemonRestartRequest, codec.DaemonReply]{Name: codec.OpDaemonRestart.Name}
)

// StartRequest asks for a job.
type StartRequest struct {
	codec.StartParams
	// StdinUpload stands in for a StdinFile too large for one request. See UploadParams.
	StdinUpload string `json:"stdin_upload,omitempty"`
	// Attached are the large bodies that go with the job, by name.
	Attached map[string]Attachment `json:"attached,omitempty"`
	// Caller is filled in by a client on the sidecar's own socket. It never crosses the bus.
	Caller *Caller `json:"caller,omitempty"`
	// Sealed stands in for Env and Secret from one sidecar to another.
	Sealed *Sealed `json:"sealed,omitempty"`
	codec.Holding
}

// Check refuses bad parameters, and a sandbox that could not confine the job.
func (r *StartRequest) Check() error {
	if err := cmp.Or(r.StartParams.Check(), r.checkAttached()); err != nil {
		return err
	}
	if len(r.Caller.Confinement()) > 0 && (r.On != "" || r.Pool != "") {
		return codec.PermissionDenied.Errorf("the caller's sandbox cannot confine a job that runs elsewhere; leave out on and pool")
	}
	return checkSandbox(r.Caller, r.Variables())
}

// DaemonCall is what a client adds to a request that starts a daemon.
type DaemonCall struct {
	// Call names one call, so that the sidecar can tell when it is sent again.
	Call string `json:"call,omitempty"`
	// Caller is as in StartRequest.
	Caller *Caller `json:"caller,omitempty"`
}

func (c *DaemonCall) checkName() error {
	const maxBytes = 256
	if len(c.Call) > maxBytes {
		return codec.InvalidArgument.Errorf("call has %d bytes; the limit is %d", len(c.Call), maxBytes)
	}
	return nil
}

// DaemonStartRequest asks for a daemon.
type DaemonStartRequest struct {
	codec.DaemonStartParams
	DaemonCall
}

// AsJob returns the part of the request that a daemon shares with a job.
func (r *DaemonStartRequest) AsJob() StartRequest {
	return StartRequest{StartParams: r.Process(), Caller: r.Caller, Holding: codec.Holding{Holder: r.Call}}
}

// Check refuses what no daemon could be given.
func (r *DaemonStartRequest) Check() error {
	return cmp.Or(new(r.AsJob()).Check(), r.DaemonSpec.Check(), r.checkName())
}

// DaemonRestartRequest starts a daemon again.
type DaemonRestartRequest struct {
	codec.DaemonRestartParams
	DaemonCall
	// Sealed is as in StartRequest.
	Sealed *Sealed `json:"sealed,omitempty"`
}

// Check refuses what no process could be given.
func (r *DaemonRestartRequest) Check() error {
	return cmp.Or(r.DaemonRestartParams.Check(), checkSandbox(r.Caller, r.Env), checkSandbox(r.Caller, r.Secret), r.checkName())
}
