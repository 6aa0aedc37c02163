// Package worker is a runner's side of a pool: it takes jobs from the pool's queue while
// it has room, claims each, and starts it. The owner's side is in package remote.
//
// What always holds: a job leaves the queue only once this sidecar has it on disk, as
// started or as refused, or its owner has given it up.
package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
)

// retryDelay is how long a job that cannot be dealt with now stays out of the queue.
const retryDelay = 2 * time.Second

// Config describes a Worker.
type Config struct {
	Settings *settings.Settings
	Bus      *bus.Bus
	Sessions *session.Registry
	Table    *jobtable.Table
	Runner   *runner.Runner
	Starter  *control.Starter
	Tracker  *remote.Tracker
	Disk     *retention.Disk
	HomeID   *remote.HomeID
	Tasks    *background.Group
	Log      *slog.Logger
	// Accepting ends when the sidecar drains, and takes no more jobs.
	Accepting context.Context
}

// Worker serves the pools that the settings name.
type Worker struct {
	cfg      Config
	name     string // the sidecar's session
	reporter *reporter
	agents   *agentFinder

	// mu is taken before the runner's lock.
	mu sync.Mutex
	// inFlight counts the jobs that have been fetched, and are neither started nor put back.
	inFlight int
	landed   chan struct{} // closed when inFlight next goes down
}

// New returns a worker, which takes nothing before Join.
func New(cfg Config) *Worker {
	w := &Worker{cfg: cfg, name: cfg.Sessions.Name(), landed: make(chan struct{})}
	w.reporter = &reporter{cfg: &w.cfg, pools: map[string]*poolActivity{}}
	w.agents = &agentFinder{cfg: &w.cfg}
	return w
}

// Join begins to serve the pools, in the background.
func (w *Worker) Join(ctx context.Context) error {
	if err := w.reporter.resume(ctx); err != nil {
		return err
	}
	if len(w.cfg.Settings.Pool) == 0 {
		return nil
	}
	if _, err := w.cfg.HomeID.Get(); err != nil { // no job can be claimed without it
		return err
	}
	for _, name := range w.cfg.Settings.Pool {
		queue, err := pool.Join(ctx, w.cfg.Bus, pool.Name{Pool: name}, w.name)
		if err != nil {
			return err
		}
		if err := w.reporter.enroll(ctx, name); err != nil {
			return err
		}
		w.cfg.Tasks.Go(func() { w.serve(queue) })
	}
	if w.cfg.Bus.Permissions.Isolated && !w.cfg.Bus.HasQueued() {
		w.cfg.Log.Error("these credentials cannot take the jobs that sessions with newer ones queue; make new ones with `jobcar fleet creds`")
	}
	return nil
}

// AwaitIdle returns true once no job runs here or is about to, or false if ctx ends first.
func (w *Worker) AwaitIdle(ctx context.Context) bool {
	return w.awaitLoad(ctx, func(load runner.Load, inFlight int) bool { return load.Jobs+inFlight == 0 })
}

func (w *Worker) awaitLoad(ctx context.Context, wanted func(load runner.Load, inFlight int) bool) bool {
	for ctx.Err() == nil {
		w.mu.Lock()
		load, jobEnded := w.cfg.Runner.Load()
		reached := wanted(load, w.inFlight)
		landed := w.landed
		w.mu.Unlock()
		if reached {
			return true
		}
		select {
		case <-jobEnded:
		case <-landed:
		case <-ctx.Done():
		}
	}
	return false
}

// room returns how many more jobs from pools could start at once.
func (w *Worker) room(load runner.Load, inFlight int) int {
	return min(w.cfg.Settings.PoolJobs-load.Pooled, w.cfg.Settings.MaxJobs-load.Running-load.Queued) - inFlight
}

func (w *Worker) serve(queue *pool.Queue) {
	defer queue.Close()
	ctx := w.cfg.Accepting
	var room int
	hasRoom := func(load runner.Load, inFlight int) bool {
		room = w.room(load, inFlight)
		return room > 0
	}
	for w.awaitLoad(ctx, hasRoom) {
		if err := w.fetch(ctx, queue, room); err != nil && ctx.Err() == nil {
			w.cfg.Log.Warn("cannot take a job from a pool", "error", err)
			w.cfg.Tasks.Sleep(retryDelay)
		}
	}
}

// fetch waits for up to limit jobs, and deals with them in the background.
func (w *Worker) fetch(ctx context.Context, queue *pool.Queue, limit int) error {
	if err := w.cfg.Disk.Check(ctx); err != nil {
		return err
	}
	messages, err := queue.Take(ctx, limit)
	for _, message := range messages {
		if !w.reserve() { // the sidecar filled up during the wait
			message.PutBack(w.cfg.Tasks.Context(), 0)
			continue
		}
		w.cfg.Tasks.Go(func() {
			defer w.unreserve()
			ctx := w.cfg.Tasks.Context()
			w.settle(ctx, message, w.take(ctx, message, nil))
		})
	}
	return err
}

// settle tells the queue what became of a job. err is what take returned.
func (w *Worker) settle(ctx context.Context, message pool.Message, err error) {
	if err == nil {
		fault.At(fault.PoolJobStarted)
		_ = message.Done(ctx) // if that fails, the queue only hands the job out again
		return
	}
	message.PutBack(ctx, retryDelay)
	if !errors.Is(err, errClaimedElsewhere) && !errors.Is(err, errLeftToAnother) && ctx.Err() == nil {
		w.cfg.Log.Warn("cannot take a job from a pool", "error", err)
	}
}

func (w *Worker) reserve() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	load, _ := w.cfg.Runner.Load()
	if w.room(load, w.inFlight) <= 0 || w.cfg.Accepting.Err() != nil {
		return false
	}
	w.inFlight++
	return true
}

func (w *Worker) unreserve() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inFlight--
	close(w.landed)
	w.landed = make(chan struct{})
}
