package runner

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/store"
)

// Start accepts a job, and returns its record once it is running or queued.
// If a job has one of its keys, Start returns that one and runs nothing.
// The environment is NAME=value, separated by NUL.
func (r *Runner) Start(ctx context.Context, rec store.Record, env string) (store.Record, error) {
	fault.At(fault.StartReceived)
	if err := r.checkRoom(ctx); err != nil {
		return rec, err
	}
	for parked := false; ; {
		step, err := r.admit(ctx, &rec, parked)
		if parked && (err != nil || step.repeat) {
			_ = os.Remove(r.dir.Waiting(rec.ID))
		}
		switch {
		case err != nil:
			return rec, err
		case step.repeat:
			known, _, err := r.Known(ctx, rec.Keys)
			return known, err
		case step.park:
			if err := home.WriteFile(r.dir.Waiting(rec.ID), codec.Pack(waiting{waitingVersion, env})); err != nil {
				return rec, fmt.Errorf("cannot queue the job: %w", err)
			}
			parked = true
		case step.link == nil:
			return rec, r.store.Sync()
		default:
			r.launch(step.link, []store.Record{rec}, []string{env})
			return r.started(ctx, rec.ID)
		}
	}
}

// waiting is the file that keeps a queued job's environment out of the store.
type waiting struct {
	Version int    `json:"v"`
	Env     string `json:"env"`
}

const waitingVersion = 1

// Known returns the job that has one of the keys.
func (r *Runner) Known(ctx context.Context, keys []string) (store.Record, bool, error) {
	rec, found, err := r.store.ByKey(keys)
	if found {
		rec, err = r.started(ctx, rec.ID)
	}
	return rec, found, err
}

func (r *Runner) started(ctx context.Context, id string) (store.Record, error) {
	r.mu.Lock()
	started := alreadyClosed
	if a := r.active[id]; a != nil {
		started = a.started
	}
	r.mu.Unlock()
	if err := r.await(ctx, started); err != nil {
		return store.Record{}, err
	}
	return r.store.Get(id)
}

// admission says what Start does next.
type admission struct {
	repeat bool         // another call has just started the same request
	park   bool         // it must queue, so first save its environment
	link   *keeper.Link // it has a slot; nil if it was queued
}

func (r *Runner) admit(ctx context.Context, rec *store.Record, parked bool) (admission, error) {
	link, err := r.lockLinked(ctx)
	if err != nil {
		return admission{}, err
	}
	defer r.mu.Unlock()
	_, repeat, err := r.store.ByKey(rec.Keys)
	mustQueue := parked || r.running >= r.cfg.Settings.MaxJobs || len(r.queue) > 0
	switch {
	case repeat || err != nil:
		return admission{repeat: repeat}, err
	case r.refusing:
		return admission{}, errLeaving
	case len(r.queue) >= r.cfg.Settings.MaxQueued:
		return admission{}, codec.ResourceExhausted.Errorf("%d jobs are running and %d are queued, which is the limit (max_queued)", r.running, len(r.queue))
	case mustQueue && !parked:
		return admission{park: true}, nil
	}
	p := spawning
	rec.AcceptedAt, rec.Status, rec.Keeper = now(), codec.Running, link.Instance
	if mustQueue {
		p, link, rec.Status, rec.Keeper = queued, nil, codec.Queued, ""
	}
	if err := r.store.Add(rec, nil); err != nil {
		return admission{}, fmt.Errorf("cannot record the job: %w", err)
	}
	if r.track(rec, p); mustQueue {
		r.cfg.Changed(*rec)
		signal(r.toPump)
	}
	return admission{link: link}, nil
}

// lockLinked takes the lock at a time when there is a keeper.
func (r *Runner) lockLinked(ctx context.Context) (*keeper.Link, error) {
	for {
		r.mu.Lock()
		if r.link != nil {
			return r.link, nil
		}
		linked := r.linked
		r.mu.Unlock()
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		err := r.await(ctx, linked)
		if cancel(); err != nil {
			return nil, codec.Unavailable.Errorf("there is no keeper to run jobs; see %s", r.dir.Keeper().Path("log"))
		}
	}
}

// launch makes the starts durable, and only then has the keeper spawn them.
func (r *Runner) launch(link *keeper.Link, recs []store.Record, envs []string) {
	err := r.store.Sync()
	fault.At(fault.StartRecorded)
	for i, rec := range recs {
		if err != nil {
			r.fail(rec.ID, codec.SpawnFailed, "its start could not be recorded: "+err.Error())
			continue
		}
		link.Spawn(keeper.Spawn{
			ID: rec.ID, Argv: rec.Argv(), Env: envs[i], Dir: rec.Dir, MaxDuration: codec.Millis(rec.MaxDurationMS),
			MaxOutput: int64(r.cfg.Settings.MaxOutput), Grace: r.cfg.Settings.StopGrace,
		})
		fault.At(fault.SpawnSent)
	}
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
		if retry = nil; r.dequeue() != nil { // no event tells of room on a disk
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
	for len(r.queue) > 0 && r.running < r.cfg.Settings.MaxJobs && !r.refusing {
		var rec store.Record
		if rec, err = r.store.Update(r.queue[0], nil, func(rec *store.Record) bool {
			rec.Status, rec.Keeper, rec.WasQueued = codec.Running, link.Instance, true
			return true
		}); err != nil {
			break
		}
		r.queue, r.active[rec.ID].phase, r.running = r.queue[1:], spawning, r.running+1
		taken = append(taken, rec)
	}
	r.mu.Unlock()

	var recs []store.Record
	var envs []string
	for _, rec := range taken {
		var saved waiting
		data, err := os.ReadFile(r.dir.Waiting(rec.ID))
		if err == nil {
			err = codec.UnpackVersioned(r.dir.Waiting(rec.ID), waitingVersion, data, &saved)
		}
		if err != nil {
			r.fail(rec.ID, codec.SpawnFailed, "its environment cannot be read: "+err.Error())
			continue
		}
		recs, envs = append(recs, rec), append(envs, saved.Env)
	}
	r.launch(link, recs, envs)
	return err
}
