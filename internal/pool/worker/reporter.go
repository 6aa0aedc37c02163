package worker

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/version"
)

// takePause is how long a worker may pause between two takes, and still count as a runner.
const takePause = 5 * time.Second

// reporter tells `pool list` what this sidecar does for each of its pools.
type reporter struct {
	cfg *Config

	mu    sync.Mutex // no other lock is taken under it
	pools map[string]*poolActivity
}

// poolActivity is what the sidecar's workers have been asking of one pool.
type poolActivity struct {
	takes    int // in progress
	lastTake time.Time
}

// enroll enters the sidecar in a pool's roster until it leaves, unless it is there already.
func (r *reporter) enroll(ctx context.Context, name string) error {
	runner := r.cfg.Sessions.Name()
	if !pool.MayEnroll(r.cfg.Bus, name, runner) {
		return nil
	}
	r.mu.Lock()
	enrolled := r.pools[name] != nil
	if !enrolled {
		r.pools[name] = &poolActivity{}
	}
	r.mu.Unlock()
	if enrolled {
		return nil
	}
	membership, err := pool.Enroll(ctx, r.cfg.Bus, name, runner, r.cfg.Settings.LostAfter, func() codec.PoolMember { return r.status(name) })
	if err != nil {
		r.mu.Lock()
		delete(r.pools, name)
		r.mu.Unlock()
		return err
	}
	r.cfg.Tasks.Go(func() {
		membership.Hold(r.cfg.Tasks.Context())
		if r.cfg.Sessions.Root().Inbox.Context().Err() == nil { // or else the entry may be its successor's
			membership.Remove()
		}
	})
	return nil
}

// resume enrolls in the pools whose jobs an earlier sidecar has left running here.
func (r *reporter) resume(ctx context.Context) error {
	for name := range r.running() {
		if err := r.enroll(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// noteTake counts a worker's take as in progress, until end is called.
func (r *reporter) noteTake(name string) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	activity := r.pools[name]
	if activity == nil {
		return func() {}
	}
	activity.takes++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		activity.takes--
		activity.lastTake = time.Now()
	}
}

// poolJobs is how many of a pool's jobs a sidecar has.
type poolJobs struct{ all, tasks int }

func (r *reporter) running() map[string]poolJobs {
	byPool := map[string]poolJobs{}
	for _, id := range r.cfg.Table.Active("") {
		rec, _ := r.cfg.Table.Get(id) // one that is gone has no pool
		if rec.Pool == "" || rec.Remote || rec.Waiting {
			continue
		}
		jobs := byPool[rec.Pool]
		jobs.all++
		if rec.ForWorker {
			jobs.tasks++
		}
		byPool[rec.Pool] = jobs
	}
	return byPool
}

func (r *reporter) status(name string) codec.PoolMember {
	set := r.cfg.Settings
	jobs := r.running()[name]
	member := codec.PoolMember{Version: version.Release, Running: jobs.all, Draining: r.cfg.Accepting.Err() != nil}
	member.Host, _ = os.Hostname() // it is only shown
	if slices.Contains(set.Pool, name) {
		member.Slots = min(set.PoolJobs, set.MaxJobs)
		member.Agents = agent.Available(set.Agent, os.Getenv("PATH"))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	activity := codec.OrZero(r.pools[name])
	member.Worker = jobs.tasks > 0 || activity.takes > 0 || time.Since(activity.lastTake) < takePause
	return member
}
