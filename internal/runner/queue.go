package runner

import (
	"os"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/store"
)

// waiting is the file that keeps a queued job's environment out of the store.
type waiting struct {
	Version int                 `json:"v"`
	Env     string              `json:"env"`
	State   *codec.ProcessState `json:"state,omitempty"`
}

const waitingVersion = 1

// borrows reports whether a job of owner may start in its parent's slot. If every
// slot held a task that waits for a queued job of its own, none would ever end.
// The caller holds the lock.
func (r *Runner) borrows(owner string) bool { return r.active[owner] != nil && r.slots[owner] == 0 }

// occupy counts a job of owner into, or out of, the slots. The caller holds the lock.
func (r *Runner) occupy(owner string, change int) {
	r.running += change
	r.slots[owner] += change
	if r.slots[owner] == 0 {
		delete(r.slots, owner)
	}
}

// count is occupy for a job, and keeps the number of daemons. The caller holds the lock.
func (r *Runner) count(a *active, change int) {
	if a.daemon {
		r.daemons += change
	} else {
		r.occupy(a.owner, change)
	}
}

// nextQueued returns the place in the queue of a job that may start, or -1.
func (r *Runner) nextQueued() int {
	switch {
	case len(r.queue) == 0 || r.refusing:
		return -1
	case r.running < r.maxRunning():
		return 0
	}
	r.nested = slices.DeleteFunc(r.nested, func(id string) bool { return r.active[id] == nil || r.active[id].phase != queued })
	if at := slices.IndexFunc(r.nested, func(id string) bool { return r.borrows(r.active[id].owner) }); at >= 0 {
		return slices.Index(r.queue, r.nested[at])
	}
	return -1
}

// pump starts queued jobs, in order, as slots come free.
func (r *Runner) pump() {
	var retry <-chan time.Time
	for {
		select {
		case <-r.life.Done():
			return
		case <-r.toPump:
		case <-retry:
		}
		retry = nil
		if r.dequeue() != nil { // no event tells of room on a disk
			retry = time.After(time.Second)
		}
	}
}

func (r *Runner) dequeue() error {
	if err := r.checkRoom(r.life); err != nil {
		return err
	}
	link, err := r.lockLinked(r.life)
	if err != nil {
		return err
	}
	var taken []store.Record
	for at := r.nextQueued(); at >= 0; at = r.nextQueued() {
		var rec store.Record
		if rec, err = r.store.Update(r.queue[at], nil, func(rec *store.Record) bool {
			rec.Status = codec.Running
			rec.Keeper = link.Instance
			rec.WasQueued = true
			return true
		}); err != nil {
			break
		}
		copy(r.queue[1:], r.queue[:at])
		r.queue = r.queue[1:]
		r.active[rec.ID].phase = spawning
		r.occupy(rec.Owner, +1)
		taken = append(taken, rec)
	}
	r.mu.Unlock()

	var recs []store.Record
	var inherited []Inherited
	for _, rec := range taken {
		var saved waiting
		path := r.dir.Job(rec.ID).Scratch(home.WaitingFile)
		data, err := os.ReadFile(path)
		if err == nil {
			err = marshal.UnpackVersioned(path, waitingVersion, data, &saved)
		}
		if err != nil {
			r.fail(rec.ID, codec.SpawnFailed, "its environment cannot be read: "+err.Error())
			continue
		}
		recs = append(recs, rec)
		inherited = append(inherited, Inherited{saved.Env, saved.State})
	}
	if len(recs) > 0 {
		r.launch(link, recs, inherited)
	}
	return err
}
