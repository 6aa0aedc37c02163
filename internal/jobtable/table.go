// Package jobtable is a sidecar's table of jobs, local and remote: their records,
// which of them have not ended, and channels to wait on. Package runner and package
// remote both write through it, so neither needs to know of the other.
//
// What always holds:
//
//   - A record is active exactly while it has not ended.
//   - When a job stops being active, its result is already in the outbox, if this
//     sidecar is the one to publish it.
//   - No two records share a request key or an agent key.
package jobtable

import (
	"context"
	"math"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/store"
)

// Outbox publishes results. *delivery.Outbox is the real one.
type Outbox interface {
	// Post is called under the table's lock, and must not block.
	Post(delivery.Item)
	Flush(ctx context.Context, owner string)
}

// Events is told when a job's status changes. It may be called under locks, so it
// must not block.
type Events interface {
	JobChanged(job.Record)
}

// Table is safe for concurrent use.
type Table struct {
	store  *store.Store
	outbox Outbox
	events Events

	// mu makes a change to a record and to its entry one step. It is taken after an
	// inbox's lock or the runner's, and before the store's, the outbox's and the
	// events'. Callers sync after it has been released.
	mu     sync.Mutex
	active map[string]*entry
	// owned counts the active jobs by owner. Each stop asks for the jobs of the stopped
	// one, which mostly has none.
	owned map[string]int
}

// New returns a table over a store. Call Load before starting any job.
func New(s *store.Store, outbox Outbox, events Events) *Table {
	return &Table{store: s, outbox: outbox, events: events, active: map[string]*entry{}, owned: map[string]int{}}
}

// Get returns a record, or a NotFound error.
func (t *Table) Get(id string) (job.Record, error) { return t.store.Get(id) }

// List returns a page of one of owner's lists, newest first, and the list's length.
func (t *Table) List(owner, list string, p codec.Paging) ([]job.Record, int, error) {
	return t.store.List(owner, list, p)
}

// ListAll returns the whole of each of owner's given lists.
func (t *Table) ListAll(owner string, lists ...string) ([]job.Record, error) {
	var all []job.Record
	for _, list := range lists {
		recs, _, err := t.store.List(owner, list, codec.Paging{Limit: math.MaxInt})
		if err != nil {
			return nil, err
		}
		all = append(all, recs...)
	}
	return all, nil
}

// ByKey returns the record that has one of the keys.
func (t *Table) ByKey(keys []string) (job.Record, bool, error) { return t.store.ByKey(keys) }

// ByAgentID returns the job that owner gave an agent id, in the first of the epochs that has one.
func (t *Table) ByAgentID(owner string, epochs []uint64, agentID string) (job.Record, bool) {
	if agentID == "" {
		return job.Record{}, false
	}
	keys := make([]string, len(epochs))
	for i, epoch := range epochs {
		keys[i] = job.AgentKey(owner, epoch, agentID)
	}
	rec, found, _ := t.store.ByKey(keys) // what cannot be read is not found
	return rec, found && rec.Owner == owner
}

// CheckAgentID refuses an agent id that owner has already used in the epoch.
func (t *Table) CheckAgentID(owner string, epoch uint64, agentID string) error {
	if agentID == "" {
		return nil
	}
	other, taken, err := t.store.ByKey([]string{job.AgentKey(owner, epoch, agentID)})
	if taken {
		return codec.InvalidArgument.Errorf("agent_id %s already names %s in this conversation", agentID, other.ID)
	}
	return err
}

// Result returns an ended job's result as callers get it, once that is on disk.
func (t *Table) Result(id string) (codec.Result, error) {
	result, err := t.store.Result(id)
	return result.ForCaller(), err
}

// Sync returns once every change so far is on disk.
func (t *Table) Sync() error { return t.store.Sync() }

// Announce publishes a job's new status to whoever is watching.
func (t *Table) Announce(rec job.Record) { t.events.JobChanged(rec) }
