// Package runner runs the jobs of this sidecar: it admits and queues them, has the
// keeper spawn them, and turns each end into a stored result. It knows nothing of
// NATS, or of jobs that run elsewhere.
//
// What always holds:
//
//   - A start is on disk before its process exists, so no job runs twice.
//   - Each job ends exactly once. One whose keeper is gone ends as lost, after what
//     is left of its processes has been killed.
//   - The keeper is told to forget an exit status only once the store has it.
package runner

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/settings"
)

// Inboxes tells what waits in the sessions of jobs.
type Inboxes interface {
	// UnreadMessages is called with no lock held.
	UnreadMessages(jobID string) int
}

// Config describes a Runner.
type Config struct {
	Name     string // the sidecar's session
	Home     home.Home
	Settings *settings.Settings
	Table    *jobtable.Table
	Keeper   *KeeperClient
	Expiry   *retention.Expiry
	Disk     *retention.Disk
	Inboxes  Inboxes
	Busy     *background.Activity
	Log      *slog.Logger

	// These are called in order, before a job's launch and after its end.
	Preparers  []Preparer
	Collectors []Collector
}

// Runner is safe for concurrent use.
type Runner struct {
	cfg       Config
	dir       home.Session
	table     *jobtable.Table
	tasks     *background.Group
	renderer  *renderer
	toDequeue notify.Notifier

	// clearing keeps the removal of a daemon's scratch files apart from its next start.
	// It is taken before mu.
	clearing sync.RWMutex

	// mu guards the fields below and every run. It is taken before the KeeperClient's
	// lock and the table's, and is released before a sync.
	mu       sync.Mutex
	runs     map[string]*run
	slots    slots
	leases   leaseIndex
	pooled   int           // how many runs came from a pool
	runEnded chan struct{} // see Load; nil if nobody waits
	refusing bool          // StopAll has been called
}

// run is a local job that has not ended.
type run struct {
	id, owner          string
	phase              phase
	daemon, pooled     bool
	nested             bool // a job started it
	inGroup            bool
	rank               int   // see protocol.Rank
	fromEarlierSidecar bool  // an earlier sidecar started it
	ending             bool  // its end is being recorded
	answered           int64 // see job.Daemon.StartsAnswered

	// started is closed once its start can be answered. If it was spawned at once,
	// asStarted is then its record of that moment.
	started   chan struct{}
	asStarted *job.Record

	// These are set only for a function, a worker's task, and a job that has to be prepared.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// lease is set only for a worker's task.
	lease *lease
}

type phase int

const (
	queued    phase = iota
	preparing       // it has a slot, and its record still says queued
	spawning        // it has a slot, and the keeper has not yet answered
	running         // the keeper has spawned it
	inProcess       // it is a function
	leased          // a worker has it
)

// withKeeper reports whether the keeper has been given the job, or is about to be.
func (a *run) withKeeper() bool { return a.phase == spawning || a.phase == running }

func (a *run) hasSlot() bool { return a.phase == preparing || a.withKeeper() }

func (a *run) markStarted() {
	select {
	case <-a.started:
	default:
		close(a.started)
	}
}

// New returns a runner, which must be closed. Nothing runs before Resume.
func New(cfg Config) *Runner {
	dir := cfg.Home.Session(cfg.Name)
	return &Runner{
		cfg:       cfg,
		dir:       dir,
		table:     cfg.Table,
		tasks:     background.NewGroup(cfg.Log),
		renderer:  newRenderer(cfg, dir),
		toDequeue: notify.New(),
		runs:      map[string]*run{},
		leases:    newLeaseIndex(),
		slots:     slots{maxJobs: cfg.Settings.MaxJobs, byOwner: map[string]int{}},
	}
}

// Close disconnects from the keeper, and returns when all background work has stopped.
func (r *Runner) Close(mode keeper.CloseMode) {
	r.mu.Lock()
	r.tasks.Cancel()
	link := r.cfg.Keeper.current()
	r.mu.Unlock()
	if link != nil {
		_ = r.table.Sync() // closing the store reports a failure
		link.SetCloseMode(mode)
		link.Close()
	}
	r.tasks.Stop()
}

func (r *Runner) closed() bool { return r.tasks.Context().Err() != nil }

func (r *Runner) files(rec job.Record) home.Job { return rec.Files(r.cfg.Home, r.dir) }

// add begins a run. The caller holds the lock.
func (r *Runner) add(rec *job.Record, p phase) *run {
	a := &run{
		id:      rec.ID,
		owner:   rec.Owner,
		phase:   p,
		daemon:  rec.IsDaemon(),
		pooled:  rec.Pool != "" && p != leased,
		nested:  rec.Depth > 0,
		inGroup: rec.Group != "",
		rank:    protocol.Rank(rec.Priority),
		started: make(chan struct{}),
	}
	r.runs[a.id] = a
	switch p {
	case queued:
		a.markStarted()
		r.slots.enqueue(a)
	case preparing, spawning, running:
		r.slots.take(a)
	case inProcess, leased:
		a.ctx, a.cancel = context.WithCancelCause(r.tasks.Context())
	}
	if a.pooled {
		r.pooled++
	}
	r.cfg.Busy.Add(+1)
	return a
}

// remove ends a run, and frees its slot. The caller holds the lock.
func (r *Runner) remove(a *run) {
	delete(r.runs, a.id)
	a.markStarted()
	if a.hasSlot() {
		r.slots.release(a)
		if len(r.slots.queue) > 0 {
			r.toDequeue.Notify()
		}
	}
	if a.cancel != nil {
		a.cancel(nil)
	}
	if a.lease != nil {
		close(a.lease.recorded)
	}
	if a.pooled {
		r.pooled--
	}
	r.cfg.Busy.Add(-1)
	if r.runEnded != nil {
		close(r.runEnded)
		r.runEnded = nil
	}
}

// Load is what a runner has to do.
type Load struct {
	Running, Queued, Daemons int
	// Pooled counts the running and queued jobs that came from a pool.
	Pooled int
	// Jobs counts all that have not ended, functions too, but no daemons.
	Jobs int
}

// Load returns the present load, and a channel that is closed when a job next ends.
func (r *Runner) Load() (Load, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.runEnded == nil {
		r.runEnded = make(chan struct{})
	}
	return Load{
		Running: r.slots.running,
		Queued:  len(r.slots.queue),
		Daemons: r.slots.daemons,
		Pooled:  r.pooled,
		Jobs:    len(r.runs) - r.slots.daemons,
	}, r.runEnded
}

var errLeaving = codec.Unavailable.Errorf("the sidecar is leaving")

// await waits for an event, unless ctx ends or the runner closes first.
func (r *Runner) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-r.tasks.Context().Done():
		return errLeaving
	}
}

// lockWithKeeper takes the lock at a time when there is a keeper. After an error
// the lock is not held.
func (r *Runner) lockWithKeeper(ctx context.Context) (*keeper.Link, error) {
	const timeout = 30 * time.Second
	for {
		r.mu.Lock()
		if link := r.cfg.Keeper.current(); link != nil {
			return link, nil
		}
		r.mu.Unlock()
		waiting, cancel := context.WithTimeout(ctx, timeout)
		err := r.await(waiting, r.cfg.Keeper.connected())
		cancel()
		if err != nil {
			return nil, codec.Unavailable.Errorf("there is no keeper to run jobs; see %s", r.dir.Keeper().Path("log"))
		}
	}
}

// awaitKeeper returns the link to the keeper, once there is one.
func (r *Runner) awaitKeeper(ctx context.Context) (*keeper.Link, error) {
	link, err := r.lockWithKeeper(ctx)
	if err == nil {
		r.mu.Unlock()
	}
	return link, err
}
