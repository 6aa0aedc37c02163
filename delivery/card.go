package delivery

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// SessionInfo is what other sessions may know of a session.
type SessionInfo struct {
	Version int    `json:"v"`
	Seq     uint64 `json:"seq"` // the ledger record that it follows
	Epoch   uint64 `json:"epoch"`
	Since   int64  `json:"since"` // when that epoch began, in Unix ms
	Closed  bool   `json:"closed"`
	Host    string `json:"host"` // the machine; empty once its sidecar has left

	written time.Time
}

// ReadSessionInfo returns the card at an address. That of a session never opened has epoch 0.
func ReadSessionInfo(ctx context.Context, b *bus.Bus, session string) (SessionInfo, error) {
	m, err := b.Last(ctx, subjects.SessionStream, subjects.SessionInfo(session))
	if !m.Genuine() {
		return SessionInfo{}, err
	}
	return decodeCard(m)
}

func decodeCard(m *bus.Stored) (SessionInfo, error) {
	card := SessionInfo{written: m.Time}
	err := marshal.UnpackVersioned(m.Subject, version, m.Data, &card)
	return card, err
}

// mendCard has the card written again when a reply of the server's was aimed at it.
func (in *Inbox) mendCard(m *bus.Stored) {
	if !m.Genuine() {
		in.rewriteCard()
	}
}

func (in *Inbox) rewriteCard() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.enqueue(event{Kind: expired})
}

// isAddress reports whether a sidecar could be serving the session at an address.
// Permissions let one write under any name, so long as it is itself the host.
func isAddress(session string) bool {
	return ids.IsJob(subjects.Name(session)) != (subjects.Name(session) == subjects.Host(session))
}

// Locate returns the address of a session. For a job's session that nobody is
// known to have served, it returns the bare name.
func Locate(ctx context.Context, b *bus.Bus, name string) (string, error) {
	if !ids.IsJob(name) {
		return name, nil
	}
	address := name
	err := b.Scan(ctx, subjects.SessionStream, subjects.SessionInfo(subjects.Address(name, subjects.Any)), 0, func(m *bus.Stored) error {
		found := subjects.SessionOf(m.Subject)
		if address != name && address != found {
			return codec.InvalidArgument.Errorf("both %s and %s say that they run %s", subjects.Host(address), subjects.Host(found), name)
		}
		address = found
		return nil
	})
	return address, err
}
