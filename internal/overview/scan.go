package overview

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/internal/home"
)

// Found is the work that queries have found. Its zero value is ready for use.
type Found struct {
	// More says that some waiting results were left out.
	More bool
	// Unreadable says, by session, why it could not be read.
	Unreadable map[string]string

	mu   sync.Mutex // held while Search adds to it
	byID map[string]Entry
}

// Search adds what the given sessions have for a query.
func (f *Found) Search(ctx context.Context, q Query, sessions ...home.Session) {
	const maxConcurrent = 16
	var group errgroup.Group
	group.SetLimit(maxConcurrent)
	for _, dir := range sessions {
		group.Go(func() error {
			if q.DaemonsOnly && !dir.Keeper().Locked() { // nothing there is supervised
				return nil
			}
			entries, more, err := Read(ctx, dir, q)
			f.add(dir, entries, more, err)
			return nil
		})
	}
	_ = group.Wait() // each has recorded its own error
}

func (f *Found) add(dir home.Session, entries []Entry, more bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byID == nil {
		f.byID = map[string]Entry{}
		f.Unreadable = map[string]string{}
	}
	if err != nil {
		f.Unreadable[cmp.Or(dir.Name(), string(dir))] = err.Error()
	}
	f.More = f.More || more
	for _, e := range entries {
		// If both a job's owner and its runner are in this home, the runner knows best.
		if known, seen := f.byID[e.ID]; !seen || known.Remote && !e.Remote {
			f.byID[e.ID] = e
		}
	}
}

// Entries returns what runs, and then what waits, each newest first.
func (f *Found) Entries() []Entry {
	rank := func(e *Entry) int {
		if e.Waiting() {
			return 1
		}
		return 0
	}
	return slices.SortedFunc(maps.Values(f.byID), func(a, b Entry) int {
		return cmp.Or(rank(&a)-rank(&b), cmp.Compare(b.Since(), a.Since()), cmp.Compare(b.Order, a.Order), cmp.Compare(a.ID, b.ID))
	})
}

// Daemons returns the daemons that run in this home, in any session. If under is not
// empty, it returns only those in that directory or below it.
func Daemons(ctx context.Context, h home.Home, under string) []Entry {
	var found Found
	found.Search(ctx, Query{DaemonsOnly: true, Under: under}, h.Sessions()...)
	return slices.DeleteFunc(found.Entries(), func(e Entry) bool { return e.Remote })
}

// Locate finds the session that has a job, and looks in first before the others. It
// prefers the job's owner to its runner, since the owner has to learn of a stop.
func Locate(ctx context.Context, h home.Home, first home.Session, id string) (Entry, bool) {
	var found Found
	found.Search(ctx, Query{ID: id}, first)
	if len(found.byID) == 0 {
		others := slices.DeleteFunc(h.Sessions(), func(dir home.Session) bool { return dir == first })
		found.Search(ctx, Query{ID: id}, others...)
	}
	e, exists := found.byID[id]
	if exists && e.Owner != e.Store {
		if owners, _, _ := Read(ctx, h.Session(e.Owner), Query{ID: id}); len(owners) > 0 { // else the runner will do
			return owners[0], true
		}
	}
	return e, exists
}
