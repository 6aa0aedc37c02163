package delivery

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// The functions in this file work whether or not a sidecar serves the session.

// SessionInfo is the part of a session's state that every other session may read.
type SessionInfo struct {
	Version int    `json:"v"`
	Seq     uint64 `json:"seq"` // the stream sequence of the last ledger record that it reflects
	Epoch   uint64 `json:"epoch"`
	Since   int64  `json:"since"` // when that epoch began, in Unix ms
	Closed  bool   `json:"closed"`
	Host    string `json:"host"` // the sidecar's machine; empty once the sidecar has left
	// OnlyFrom, if set, names the one session whose messages this one takes.
	OnlyFrom string `json:"only_from,omitempty"`

	writtenAt time.Time
}

// ReadSessionInfo returns the SessionInfo at an address. Its Epoch is 0 if the
// session has never been opened.
func ReadSessionInfo(ctx context.Context, b *bus.Bus, session string) (SessionInfo, error) {
	stored, err := b.Last(ctx, subjects.SessionStream, subjects.SessionInfo(session))
	if stored == nil {
		return SessionInfo{}, err
	}
	return infoIn(ctx, b, stored)
}

func decodeSessionInfo(stored *bus.Stored) (SessionInfo, error) {
	info := SessionInfo{writtenAt: stored.Time}
	err := marshal.UnpackVersioned(stored.Subject, formatVersion, stored.Data, &info)
	return info, err
}

// isValidAddress reports whether a sidecar could be serving the address: a job's
// session is hosted by another session, and any other hosts itself. Permissions do
// not check this. They let a host write under any session name.
func isValidAddress(address string) bool {
	name := subjects.Name(address)
	hostsItself := name == subjects.Host(address)
	if ids.IsJob(name) {
		return !hostsItself
	}
	return hostsItself
}

// Locate returns the address of the session with the given name. For a job's
// session that nobody is known to have served, it returns the name.
func Locate(ctx context.Context, b *bus.Bus, name string) (string, error) {
	if !ids.IsJob(name) {
		return name, nil
	}
	var hosts []string
	err := scanInfos(ctx, b, subjects.Address(name, subjects.Any), func(address string, _ SessionInfo) {
		hosts = append(hosts, subjects.Host(address))
	})
	hosts = slices.Compact(hosts) // one that is rewritten during the scan comes twice
	switch {
	case err != nil || len(hosts) == 0:
		return name, err
	case len(hosts) > 1:
		return name, codec.InvalidArgument.Errorf("both %s and %s say that they run %s", hosts[0], hosts[1], name)
	}
	return subjects.Address(name, hosts[0]), nil
}

// Sessions returns a page of all sessions, by name. It leaves out the sessions of
// jobs that have ended.
func Sessions(ctx context.Context, b *bus.Bus, p codec.Paging) (list codec.SessionList, err error) {
	infos := map[string]SessionInfo{} // by address, since one that is rewritten during the scan comes twice
	err = scanInfos(ctx, b, subjects.Any, func(address string, info SessionInfo) {
		endedJob := info.Closed && address != subjects.Host(address)
		if isValidAddress(address) && !endedJob {
			infos[address] = info
		}
	})
	if err != nil {
		return list, err
	}
	addresses, page := protocol.Cut(slices.Sorted(maps.Keys(infos)), p)
	list = codec.SessionList{Sessions: make([]codec.SessionSummary, len(addresses)), Page: page}
	var pings errgroup.Group
	pings.SetLimit(64)
	for i, address := range addresses {
		pings.Go(func() error {
			live, err := PingSession(ctx, b, address, Ping{})
			info := infos[address]
			list.Sessions[i] = codec.SessionSummary{Session: subjects.Name(address), Epoch: info.Epoch, Closed: info.Closed, Host: info.Host, Live: live != nil}
			return err
		})
	}
	return list, pings.Wait()
}

// Describe returns the state of a session, as the streams have it.
func Describe(ctx context.Context, b *bus.Bus, session string) (codec.Session, error) {
	address, err := Locate(ctx, b, session)
	if err != nil {
		return codec.Session{}, err
	}
	s, err := (&ledger{bus: b, owner: address}).load(ctx)
	if err != nil {
		return codec.Session{}, err
	}
	if s.Generation.Number == 0 { // describe it as it will be when first opened
		s.Generation.Advance("")
	}
	// These are sets of ids, because a result may have several copies.
	items := map[string]bool{}
	messages := map[string]bool{}
	err = b.Scan(ctx, subjects.ResultStream, subjects.Results(address), 0, func(stored *bus.Stored) error {
		m, _ := decodeResultMessage(stored) // an unreadable one would not be delivered either
		for _, r := range codec.OrZero(m).Results {
			if s.isConsumed(r.JobID) || !s.admits(r.JobID, m.Epoch) {
				continue
			}
			items[r.JobID] = true
			if r.Sender != nil {
				messages[r.JobID] = true
			}
		}
		return nil
	})
	return codec.Session{
		Session: subjects.Name(address), Epoch: s.Generation.Number, Closed: s.Generation.Closed,
		Running: s.Running, Pending: len(items), Messages: len(messages), Quiescent: s.Running == 0 && len(items) == 0,
	}, err
}

// EraseSession removes every result, message and dead letter of a session that
// will never be opened again, and returns their ids.
func EraseSession(ctx context.Context, b *bus.Bus, session string) (erased []string, err error) {
	err = b.Scan(ctx, subjects.ResultStream, subjects.Results(session), 0, func(stored *bus.Stored) error {
		m, _ := decodeResultMessage(stored) // an unreadable one is erased too
		for _, result := range codec.OrZero(m).Results {
			erased = append(erased, result.JobID)
		}
		return b.Erase(ctx, subjects.ResultStream, stored.Ref)
	})
	if err != nil {
		return nil, err
	}
	err = scanDeadLetters(ctx, b, session, subjects.Any, func(ref bus.Ref, dead codec.DeadLetter) error {
		erased = append(erased, dead.JobID)
		return b.Erase(ctx, subjects.DeadStream, ref)
	})
	return erased, err
}
