package bus

import (
	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// CheckServing refuses a connection on which a sidecar cannot, or must not, serve the session.
func (s Permissions) CheckServing(session string, bus settings.Bus) error {
	if !s.May(subjects.Ledger(session)) {
		return codec.PermissionDenied.Errorf("these credentials are not for session %s", session)
	}
	return bus.CheckTrust(s.Guarded)
}
