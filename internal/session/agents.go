package session

import (
	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// onlySender returns the address of the one session whose messages the named session takes,
// or "" if it takes anyone's. The job of a coding agent takes only its owner's.
func (m *Manager) onlySender(name string) string {
	if !ids.IsJob(name) {
		return ""
	}
	rec, err := m.cfg.Table.Get(name)
	if err != nil || rec.Agent == nil {
		return ""
	}
	return m.cfg.Registry.Address(rec.Owner)
}

// refuses reports whether an item is a message that the named session does not take.
// The inbox has verified which sidecar sent it, so that is compared as well as the name.
func (m *Manager) refuses(name string, item *codec.Result) bool {
	if item.Sender == nil {
		return false
	}
	only := m.onlySender(name)
	return only != "" && (item.Sender.From != subjects.Name(only) || item.Runner != subjects.Host(only))
}
