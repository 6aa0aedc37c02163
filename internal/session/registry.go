package session

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// Registry finds the sessions that are open here, and translates between the names of
// owners and their addresses on the bus. Only the Manager adds and removes sessions.
type Registry struct {
	name string // of the root
	bus  *bus.Bus

	mu     sync.Mutex // no other lock is taken under it
	open   map[string]*Session
	series map[string]map[seriesKey]*ids.Series // by owner
}

type seriesKey struct {
	prefix string
	to     delivery.Assignee
}

// NewRegistry returns an empty registry for the sidecar of the named session.
func NewRegistry(name string, b *bus.Bus) *Registry {
	return &Registry{name: name, bus: b, open: map[string]*Session{}, series: map[string]map[seriesKey]*ids.Series{}}
}

// Name returns the name of the sidecar's own session.
func (r *Registry) Name() string { return r.name }

// Root returns the sidecar's own session, or nil until it has been opened.
func (r *Registry) Root() *Session { return r.Get(r.name) }

// Get returns the named session, or nil if it is not open here.
func (r *Registry) Get(name string) *Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.open[name]
}

// Inbox returns the named session's inbox, or nil if it is not open here.
func (r *Registry) Inbox(name string) *delivery.Inbox {
	if s := r.Get(name); s != nil {
		return s.Inbox
	}
	return nil
}

func (r *Registry) all() []*Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.open))
}

func (r *Registry) add(s *Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[s.Name] = s
}

func (r *Registry) remove(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, name)
	delete(r.series, name)
}

// Address returns where an owner is on the bus. Records have the sessions of this
// sidecar's own jobs under their bare names, which the bus qualifies with the runner's.
func (r *Registry) Address(owner string) string {
	if ids.IsJob(owner) {
		return subjects.Address(owner, r.name)
	}
	return owner
}

// OwnerAt is the reverse of Address.
func (r *Registry) OwnerAt(address string) string {
	if subjects.Host(address) == r.name {
		return subjects.Name(address)
	}
	return address
}

// BusRequester identifies a caller on the bus. It may speak for a job that it runs,
// named by forJob, and the owner is then that job's session.
func (r *Registry) BusRequester(caller, forJob string) (Requester, error) {
	switch {
	case forJob != "" && (!ids.IsJob(forJob) || caller == subjects.Operator):
		return Requester{}, codec.InvalidArgument.Errorf("%s must be the id of a job that the caller runs", subjects.ForHeader)
	case forJob != "":
		owner := r.OwnerAt(subjects.Address(forJob, caller))
		return Requester{Owner: owner, Session: r.Get(owner)}, nil
	case caller == subjects.Operator:
		return Requester{Owner: r.name, Session: r.Root(), Operator: true, Ownerless: true}, nil
	case subjects.CheckName(caller) != nil:
		return Requester{}, codec.InvalidArgument.Errorf("%.64q is no session", caller)
	case ids.IsJob(caller): // only a job's runner can speak for it, so this is not that job's session
		return Requester{Owner: caller}, nil
	default:
		return Requester{Owner: caller, Session: r.Get(caller)}, nil
	}
}

// Epoch returns the epoch that a session is in now, wherever it is served.
func (r *Registry) Epoch(ctx context.Context, name string) (uint64, error) {
	if s := r.Get(name); s != nil {
		return s.Inbox.Epoch(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, ReadTimeout)
	defer cancel()
	info, err := delivery.ReadSessionInfo(ctx, r.bus, r.Address(name))
	return max(info.Epoch, epoch.First), err
}

// NewID returns an id for something of owner's that goes to the given runner or pool,
// or stays here if that is empty. Each owner has its own series, so that the ids which
// it sees have no gaps. So has each destination, so that an id says who may answer for it.
func (r *Registry) NewID(prefix, owner string, to delivery.Assignee) string {
	return r.NewIDs(prefix, owner, to, 1)[0]
}

// NewIDs is NewID for several ids that follow each other.
func (r *Registry) NewIDs(prefix, owner string, to delivery.Assignee, count int) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.series[owner] == nil {
		r.series[owner] = map[seriesKey]*ids.Series{}
	}
	key := seriesKey{prefix, to}
	if r.series[owner][key] == nil {
		r.series[owner][key] = ids.NewSeries(prefix)
	}
	newIDs := make([]string, count)
	for i := range newIDs {
		newIDs[i] = r.series[owner][key].Next()
	}
	return newIDs
}

// UnreadMessages returns how many messages wait in a session that is open here.
func (r *Registry) UnreadMessages(name string) int {
	s := r.Get(name)
	if s == nil {
		return 0
	}
	_, messages := s.Inbox.Pending()
	return messages
}

// Compact gives back the space of what has expired in the root session's streams.
func (r *Registry) Compact() {
	if root := r.Root(); root != nil {
		root.Inbox.Compact()
	}
}
