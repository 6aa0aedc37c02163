package keeper

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

func init() { service.Define(service.Keeper, serve) }

// maxConcurrentStarts limits the jobs that are being started at once, because
// each needs several extra file descriptors until it runs.
const maxConcurrentStarts = 4

// keeper is the state of a keeper process.
//
// Lock order: keeper.mu comes first. These may be taken while it is held:
//
//   - inputWriter.mu, to queue a job's input
//   - a watch.Watcher's own lock
//   - the wire.Conn's own lock, to send the snapshot to a sidecar that attaches
//
// drain.mu is held together with no lock but its watcher's, so a job that floods its
// output delays no other job. No lock is held over a sync: the keeper makes none.
type keeper struct {
	dir      home.Session
	log      *slog.Logger
	instance string                 // see newInstance
	state    *protocol.ProcessState // the keeper's own priority, limits and so on
	devNull  *os.File
	starting chan struct{} // a semaphore of size maxConcurrentStarts

	changed     notify.Notifier // wakes supervise and stopAll
	sidecarLeft notify.Notifier // a sidecar has disconnected on purpose

	mu       sync.Mutex
	jobs     map[string]*job // started, and not yet ended
	rootPIDs map[int]bool    // the main processes of those jobs
	exits    *exitLog        // ended, and not yet collected
	inputs   inputLog
	// openDrains counts the output pipes that are still open. An ended job's stays
	// open while a process that it left behind holds the other end.
	openDrains int
	stopping   bool // stopAll is waiting for the jobs to end

	sidecar     *wire.Conn   // nil while no sidecar is attached
	restartSpec *RestartSpec // how to restart the sidecar; nil if that is not allowed
	closeMode   CloseMode    // how the last sidecar left; empty if it died
	unreported  bool         // a daemon has changed, or a watch had an event, while no sidecar was attached
}

// serve is the main function of a keeper process.
func serve(ctx context.Context, p service.Process) error {
	lock, err := p.Slot.Acquire(ctx, service.HandoverTimeout)
	if err != nil {
		return err
	}
	defer lock.Release()
	dir := home.Session(p.Slot.Dir)
	k := &keeper{
		dir:         dir,
		log:         p.Log,
		instance:    newInstance(dir),
		state:       procstate.Own(),
		starting:    make(chan struct{}, maxConcurrentStarts),
		changed:     notify.New(),
		sidecarLeft: notify.New(),
		jobs:        map[string]*job{},
		rootPIDs:    map[int]bool{},
	}
	ctx = k.untilTerminated(ctx)
	if k.devNull, err = os.Open(os.DevNull); err != nil {
		return err
	}
	if k.exits, err = openExitLog(dir, p.Log); err != nil {
		return err
	}
	// Nothing waits for this goroutine: the process exits when serve returns.
	go k.accept(lock)
	p.Ready()

	// Wait for the first sidecar. Before it attaches, the keeper would look unneeded.
	select {
	case <-k.changed:
	case <-time.After(service.HandoverTimeout): // the launcher died before it could attach
	case <-ctx.Done():
	}
	k.supervise(ctx)
	k.stopAll()
	return nil
}

// publish records a job's new state, and sends it to the sidecar if one is attached.
func (k *keeper) publish(j *job, report Report) {
	k.send(kindReport, marshal.Pack(k.record(j, report)))
}

// record stores a job's new state. If the job has ended, it moves from the table
// of jobs to the exit log. It returns the report with Resizes, WatchEvents and Lingering filled in.
func (k *keeper) record(j *job, report Report) Report {
	var files *fingerprint
	if report.Outcome != nil && report.Daemon == nil {
		files = takeFingerprint(k.dir.Job(report.ID), report.Silent) // reads files, so not under the lock
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	report.Resizes = j.report.Resizes
	report.WatchEvents = j.report.WatchEvents
	delete(k.rootPIDs, j.report.Process.PID)
	j.report = report
	if k.sidecar == nil && report.Daemon != nil {
		k.unreported = true
	}
	if report.Outcome == nil {
		k.rootPIDs[report.Process.PID] = true
	} else {
		delete(k.jobs, report.ID)
		k.exits.add(report, files)
	}
	if k.stopping {
		k.changed.Notify()
	}
	report.Lingering = max(0, k.openDrains-len(k.jobs))
	return report
}

// latestReport returns what record last stored for the job.
func (k *keeper) latestReport(j *job) Report {
	k.mu.Lock()
	defer k.mu.Unlock()
	return j.report
}

// isRoot reports whether pid is the main process of a running job.
func (k *keeper) isRoot(pid int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.rootPIDs[pid]
}

// countDrain adds change to the number of open output pipes.
func (k *keeper) countDrain(change int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.openDrains += change
	if k.sidecar == nil {
		k.changed.Notify()
	}
}
