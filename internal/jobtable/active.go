package jobtable

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
)

// ArrivalTimeout is how long a result may take from its job's end to the inbox,
// before a call that could use it goes on without.
const ArrivalTimeout = 5 * time.Second

// entry is a job that has not ended.
type entry struct {
	owner, runner  string
	remote, daemon bool
	forWorker      bool
	order          uint64
	waiting        bool          // see job.Deferral
	done           chan struct{} // closed when it ends
	changed        chan struct{} // closed at its next change; nil if nobody watches
}

func (e *entry) wake() {
	if e.changed != nil {
		close(e.changed)
		e.changed = nil
	}
}

var closedChannel = func() chan struct{} {
	ch := make(chan struct{})
	close(ch)
	return ch
}()

// index makes a record's entry match it. The caller holds the lock.
func (t *Table) index(rec *job.Record) {
	if rec.Ended() {
		t.deactivate(rec.ID)
		return
	}
	e := t.active[rec.ID]
	if e == nil {
		e = &entry{done: make(chan struct{})}
		t.active[rec.ID] = e
	} else {
		t.disown(e)
	}
	t.owned[rec.Owner]++
	e.owner = rec.Owner
	e.runner = rec.Runner
	e.remote = rec.Remote
	e.waiting = rec.Waiting
	e.daemon = rec.IsDaemon()
	e.forWorker = rec.ForWorker
	e.order = rec.Order
	e.wake()
}

func (t *Table) deactivate(id string) {
	if e := t.active[id]; e != nil {
		delete(t.active, id)
		t.disown(e)
		e.wake()
		close(e.done)
	}
}

func (t *Table) disown(e *entry) {
	t.owned[e.owner]--
	if t.owned[e.owner] == 0 {
		delete(t.owned, e.owner)
	}
}

// Active returns the ids of owner's jobs that have not ended, or everyone's if owner
// is empty. Daemons are included only if owner is a job that has ended or is between
// attempts, since they then have to be stopped.
func (t *Table) Active(owner string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.active[owner]
	return t.ownedBy(owner, ids.IsJob(owner) && (e == nil || e.waiting))
}

// AllActive returns the ids of all jobs and daemons that have not ended.
func (t *Table) AllActive() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ownedBy("", true)
}

func (t *Table) ownedBy(owner string, withDaemons bool) []string {
	if owner != "" && t.owned[owner] == 0 {
		return nil
	}
	var jobIDs []string
	for id, e := range t.active {
		if (owner == "" || e.owner == owner) && (withDaemons || !e.daemon) {
			jobIDs = append(jobIDs, id)
		}
	}
	return jobIDs
}

// CountActive returns how many jobs and daemons have not ended.
func (t *Table) CountActive() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.active)
}

// RemoteByRunner returns the ids of the remote jobs that have not ended. Those that
// wait in a pool are under "".
func (t *Table) RemoteByRunner() map[string][]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	jobIDs := map[string][]string{}
	for id, e := range t.active {
		if e.remote {
			jobIDs[e.runner] = append(jobIDs[e.runner], id)
		}
	}
	return jobIDs
}

// Done returns a channel that is closed once the job has ended.
func (t *Table) Done(id string) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.active[id]; e != nil {
		return e.done
	}
	return closedChannel
}

// AwaitEnd returns when the job has ended, the timeout has passed, or ctx ends.
func (t *Table) AwaitEnd(ctx context.Context, id string, timeout time.Duration) {
	select {
	case <-t.Done(id):
	case <-time.After(timeout):
	case <-ctx.Done():
	}
}

// Watch returns a record, and a channel that is closed when the record or the job's
// output may have changed. For a job that is not active it is closed already.
func (t *Table) Watch(id string) (job.Record, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rec, _ := t.store.Get(id) // one that is gone does not change
	e := t.active[id]
	if e == nil {
		return rec, closedChannel
	}
	if e.changed == nil {
		e.changed = make(chan struct{})
	}
	return rec, e.changed
}

// Wake wakes a job's watchers, as when it has written more output.
func (t *Table) Wake(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.active[id]; e != nil {
		e.wake()
	}
}

// AwaitPublished waits, for at most ArrivalTimeout, until the results of owner's
// ended jobs are published. So a job that a caller has seen to end is not missing
// from the inbox. It returns how many of owner's jobs had not ended beforehand.
func (t *Table) AwaitPublished(ctx context.Context, owner string) (running int) {
	// Active takes the lock, and so waits for an End that has stored an outcome but not posted it.
	running = len(t.Active(owner))
	ctx, cancel := context.WithTimeout(ctx, ArrivalTimeout)
	defer cancel()
	t.outbox.Flush(ctx, owner)
	return running
}
