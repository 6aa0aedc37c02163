// Package runner is a sidecar's table of jobs: it accepts and queues them, has
// the keeper run them, and turns each end into a stored result.
//
// What always holds:
//
//   - A start is on disk before its process exists, so no job runs twice.
//   - Each job ends exactly once. One whose keeper is gone ends as lost, after
//     what is left of it has been ended.
//   - The keeper is told to forget an exit status only once the store has it.
package runner

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/journal"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
)

// Config describes a Runner.
type Config struct {
	Name     string
	Home     home.Home
	Settings settings.Settings
	Revival  *keeper.RestartSpec
	Log      *slog.Logger
	// Changed is told of each new status of a job that runs here. It is called
	// under the runner's lock, so it must neither block nor call the runner.
	Changed func(store.Record)
	// Unsent is called like Changed, for an ended job that the outbox must take on.
	// Of one that did not end under this sidecar, a result may already be out.
	Unsent func(rec store.Record, justEnded bool)
	// Hosting is called like Changed, for a job whose own session an earlier sidecar left open.
	Hosting func(jobID string)
	// Expecting is called like Changed, for a job that is to end elsewhere.
	Expecting func(store.Record)
	// Busy is called with +1 and -1 as jobs begin and end.
	Busy func(change int)
	// UnreadMessages returns how many messages wait in a job's own session.
	UnreadMessages func(jobID string) int
	// Swept is called after expired jobs have been removed.
	Swept func()
	// Crowded asks another live sidecar of the home to make room.
	Crowded func(context.Context, home.Session)
}

// Runner is safe for concurrent use.
type Runner struct {
	cfg   Config
	dir   home.Session
	store *store.Store
	disk  disk
	// clearing keeps the removal of a daemon's files apart from its next start.
	clearing sync.RWMutex
	// sweepAt is when the next job expires, in Unix ms.
	sweepAt atomic.Int64

	life                    context.Context
	end                     context.CancelFunc
	workers                 sync.WaitGroup
	toPump, toSync, toSweep notify.Notifier
	rendering               chan struct{} // bounds the large outputs in memory

	mu            sync.Mutex
	link          *keeper.Link  // nil while the keeper is being replaced
	linked        chan struct{} // closed once link is set
	active        map[string]*active
	queue         []string
	nested        []string       // those of the queue that jobs started, and some that have left it
	slots         map[string]int // running, by owner
	running       int
	daemons       int // that run here; they take no slots
	lingering     int // see keeper.Report
	local, pooled int // see Load
	relieved      chan struct{}
	refusing      bool
}

// active is a job that has not ended.
type active struct {
	owner          string
	phase          phase
	daemon, pooled bool
	runner         string // of one that is elsewhere
	answered       int64  // see store.Daemon
	inherited      bool   // from an earlier sidecar
	ending         bool   // its end is being recorded
	started, done  chan struct{}
	asStarted      *store.Record // set before started is closed, if it did start
	output         chan struct{} // closed when there is more, or any other change; nil if nobody asks
	// function is the context of a job that runs in this process.
	function context.Context
	cancel   context.CancelCauseFunc
}

type phase int

const (
	queued    phase = iota
	spawning        // it has a slot, and the keeper has not yet answered
	running         // here
	inProcess       // a function
	elsewhere       // on another runner
)

// Open opens the job store. Nothing runs before Resume.
func Open(cfg Config) (*Runner, error) {
	r := &Runner{
		cfg: cfg, dir: cfg.Home.Session(cfg.Name), active: map[string]*active{}, slots: map[string]int{}, linked: make(chan struct{}),
		toPump: notify.New(), toSync: notify.New(), toSweep: notify.New(),
		rendering: make(chan struct{}, 2),
	}
	var err error
	if r.store, err = store.Open(r.dir, service.HandoverTimeout, cfg.Log); err != nil {
		return nil, err
	}
	r.life, r.end = context.WithCancel(context.Background())
	return r, nil
}

// Close leaves the keeper, and returns when all background work has stopped.
func (r *Runner) Close(how keeper.CloseMode) error {
	r.mu.Lock()
	r.end()
	link := r.link
	r.mu.Unlock()
	if link != nil {
		_ = r.store.Sync() // Close reports a failure
		link.SetCloseMode(how)
		link.Close()
	}
	r.workers.Wait()
	return r.store.Close()
}

// spawn runs work in the background. The caller holds the lock.
func (r *Runner) spawn(work func()) {
	if r.life.Err() == nil {
		r.workers.Go(work)
	}
}

// track adds a job to the table. The caller holds the lock.
func (r *Runner) track(rec *store.Record, p phase) *active {
	a := &active{owner: rec.Owner, phase: p, daemon: rec.Daemon != nil, pooled: rec.Pool != "", runner: rec.Runner, started: make(chan struct{}), done: make(chan struct{})}
	if noted := r.active[rec.ID]; noted != nil { // see takeOverNote
		a.done = noted.done
		noted.wakeReaders()
	}
	r.active[rec.ID] = a
	switch p {
	case spawning:
		r.count(a, +1)
	case inProcess:
		a.function, a.cancel = context.WithCancelCause(r.life)
	default:
		close(a.started)
	}
	if p == queued {
		r.queue = append(r.queue, rec.ID)
		if rec.Depth > 0 {
			r.nested = append(r.nested, rec.ID)
		}
	}
	if p == elsewhere {
		r.cfg.Expecting(*rec)
	} else {
		r.weigh(a, +1)
	}
	return a
}

// untrack removes a job from the table. The caller holds the lock.
func (r *Runner) untrack(id string) {
	a := r.active[id]
	if a == nil {
		return
	}
	delete(r.active, id)
	a.markStarted()
	a.wakeReaders()
	close(a.done)
	switch a.phase {
	case spawning, running:
		r.count(a, -1)
		if len(r.queue) > 0 {
			r.toPump.Notify()
		}
	case inProcess:
		a.cancel(nil)
	default:
	}
	if a.phase != elsewhere {
		r.weigh(a, -1)
	}
}

func (a *active) markStarted() {
	select {
	case <-a.started:
	default:
		close(a.started)
	}
}

// Get returns a job's record.
func (r *Runner) Get(id string) (store.Record, error) { return r.store.Get(id) }

// List returns a page of owner's jobs, newest first, and how many there are.
func (r *Runner) List(owner, status string, p codec.Paging) ([]store.Record, int, error) {
	return r.store.List(owner, status, p)
}

// Active returns the ids of owner's jobs that have not ended, or everyone's if
// owner is empty. Each job that Get showed as ended has been passed to Unsent.
// Daemons count only for a job that has ended, which has to stop them.
func (r *Runner) Active(owner string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.owned(owner, ids.IsJob(owner) && r.active[owner] == nil)
}

// WithDaemons is Active with every daemon.
func (r *Runner) WithDaemons(owner string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.owned(owner, true)
}

func (r *Runner) owned(owner string, daemons bool) (ids []string) {
	for id, a := range r.active {
		if (owner == "" || a.owner == owner) && (daemons || !a.daemon) {
			ids = append(ids, id)
		}
	}
	return ids
}

var alreadyClosed = func() chan struct{} {
	ch := make(chan struct{})
	close(ch)
	return ch
}()

// Done returns a channel that is closed once the job has ended.
func (r *Runner) Done(id string) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.active[id]; a != nil {
		return a.done
	}
	return alreadyClosed
}

// syncSoon syncs changes that no caller waits for. An end is published at once
// and JetStream syncs it, so this only matters while the bus is down.
//
// What one round writes the next one syncs, unless a start has done so meanwhile.
func (r *Runner) syncSoon() {
	const lag = 25 * time.Millisecond
	for written := journal.Mark(0); r.await(r.life, r.toSync) == nil; {
		select {
		case <-time.After(lag):
		case <-r.life.Done():
		}
		unsynced := r.store.SyncTo(written)
		latest, unwritten := r.store.Flush()
		if err := errors.Join(unsynced, unwritten); err != nil {
			r.cfg.Log.Error("cannot sync the job store", "error", err)
		}
		if latest > written {
			written = latest
			r.toSync.Notify()
		}
	}
}

var errLeaving = codec.Unavailable.Errorf("the sidecar is leaving")

func (r *Runner) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-r.life.Done():
		return errLeaving
	}
}

func now() int64 { return time.Now().UnixMilli() }
