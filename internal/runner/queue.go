package runner

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// inheritedFile is the scratch file that keeps a queued job's environment out of the store.
type inheritedFile struct {
	Version int                    `json:"v"`
	Env     string                 `json:"env"`
	State   *protocol.ProcessState `json:"state,omitempty"`
	Secrets []string               `json:"secrets,omitempty"`
}

const inheritedVersion = 1

func packInherited(in Inherited) []byte {
	return marshal.Pack(inheritedFile{Version: inheritedVersion, Env: in.Env, State: in.State, Secrets: in.Secrets})
}

// queuedEnvironment returns what was saved for a job when it was queued.
func (r *Runner) queuedEnvironment(id string) (Inherited, error) {
	inherited, err := readInherited(r.dir.Job(id).Scratch(home.QueuedFile))
	if err != nil {
		return inherited, fmt.Errorf("its environment cannot be read: %w", err)
	}
	return inherited, nil
}

func readInherited(path string) (Inherited, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Inherited{}, err
	}
	var saved inheritedFile
	err = marshal.UnpackVersioned(path, inheritedVersion, data, &saved)
	return Inherited{Env: saved.Env, State: saved.State, Secrets: saved.Secrets}, err
}

// serveQueue starts queued jobs, in order, as slots come free.
func (r *Runner) serveQueue() {
	ctx := r.tasks.Context()
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.toDequeue:
		case <-retry:
		}
		retry = nil
		if err := r.startQueued(ctx); err != nil {
			retry = time.After(time.Second) // no event tells of room on a disk
		}
	}
}

// startQueued starts queued jobs that there are slots for, and asks for another round if some may be left.
func (r *Runner) startQueued(ctx context.Context) error {
	overLimit := r.cfg.Disk.Check(ctx)
	if overLimit != nil && r.cfg.Disk.CheckFree() != nil {
		return overLimit
	}
	link, err := r.lockWithKeeper(ctx)
	if err != nil {
		return err
	}
	recs, err := r.dequeue(link, overLimit != nil)
	r.mu.Unlock()

	var orders []launchOrder
	for _, rec := range recs {
		inherited, err := r.queuedEnvironment(rec.ID)
		if err != nil {
			r.failToSpawn(rec.ID, err.Error())
			continue
		}
		orders = append(orders, launchOrder{rec: rec, inherited: inherited})
	}
	if len(orders) > 0 {
		r.launch(link, orders...)
	}
	if len(recs) == maxLaunches {
		r.awaitSpawned(ctx, recs[len(recs)-1].ID)
		r.toDequeue.Notify()
	}
	return cmp.Or(err, overLimit)
}

// maxLaunches is how many queued jobs are given to the keeper at once. If it were given
// hundreds, short jobs would wait to be reaped behind the others' spawns, and the search for
// each one's leftover processes would have to pass all the rest.
const maxLaunches = 16

// awaitSpawned waits a little for the keeper to answer for a job.
func (r *Runner) awaitSpawned(ctx context.Context, id string) {
	timeout := time.After(time.Second)
	for {
		rec, changed := r.table.Watch(id)
		if rec.Status != codec.Running || rec.Process.PID != 0 {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

// dequeue gives the free slots to queued jobs. It returns those that can be launched at
// once, even after an error. The caller holds the lock. For groupsOnly, see retention.ForGroup.
func (r *Runner) dequeue(link *keeper.Link, groupsOnly bool) ([]job.Record, error) {
	var recs []job.Record
	for !r.refusing && len(recs) < maxLaunches {
		a := r.slots.next(r.runs, groupsOnly)
		if a == nil {
			break
		}
		rec, err := r.table.Get(a.id)
		if err != nil {
			return recs, err
		}
		if r.needsPreparing(&rec) {
			r.beginPreparing(a, rec)
		} else {
			if rec, err = r.recordDequeued(a, link, rec.Dir); err != nil {
				return recs, err
			}
			recs = append(recs, rec)
		}
		r.slots.unqueue(a)
		r.slots.take(a)
	}
	return recs, nil
}

// recordDequeued stores that a queued job is about to be spawned in dir. The caller holds the lock.
func (r *Runner) recordDequeued(a *run, link *keeper.Link, dir string) (job.Record, error) {
	rec, err := r.table.Update(a.id, func(rec *job.Record) bool {
		rec.Status = codec.Running
		rec.Keeper = link.Instance
		rec.WasQueued = true
		rec.Dir = dir
		return true
	})
	if err == nil {
		a.phase = spawning
	}
	return rec, err
}
