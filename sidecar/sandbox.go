package sidecar

import (
	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/store"
)

// checkRestartSandbox refuses a confined caller's restart of a daemon that would
// then run outside the caller's sandbox.
func checkRestartSandbox(rec store.Record, p *codec.DaemonRestartParams) error {
	switch {
	case len(p.Caller.Confinement()) == 0:
		return nil
	case rec.Remote:
		return codec.PermissionDenied.Errorf("%s runs on %s, where the caller's sandbox cannot confine it", rec.ID, rec.Runner)
	case len(rec.Sandbox) == 0 && !rec.Status.Ended():
		return codec.PermissionDenied.Errorf("%s runs outside the caller's sandbox; stop it first, and a restart then runs it inside", rec.ID)
	}
	return nil
}
