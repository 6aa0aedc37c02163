package keeper

import (
	"context"
	"log/slog"
	"math"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

func init() { service.Define(service.Keeper, serve) }

type keeper struct {
	dir      home.Session
	log      *slog.Logger
	instance string
	state    *codec.ProcessState
	devNull  *os.File
	// spawning bounds the starts that are under way, each of which needs some descriptors.
	spawning chan struct{}
	changed  notify.Notifier
	parted   notify.Notifier // a sidecar has left on purpose

	mu      sync.Mutex
	jobs    map[string]*job // started, and not yet ended
	roots   map[int]bool    // the pids of their main processes
	ends    *ends
	inputs  inputLog
	news    bool // a daemon has changed since the last sidecar left
	drains  int  // pipes still open, including those of ended jobs
	sidecar *wire.Conn
	leaving bool
	revival *RestartSpec
	parting CloseMode // how the last sidecar left; empty if it died
}

func serve(ctx context.Context, p service.Process) error {
	tenancy, err := p.Slot.Acquire(ctx, service.HandoverTimeout)
	if err != nil {
		return err
	}
	defer tenancy.Release()
	k := &keeper{
		dir: home.Session(p.Slot.Dir), log: p.Log, instance: newInstance(home.Session(p.Slot.Dir)),
		changed: notify.New(), parted: notify.New(), jobs: map[string]*job{}, roots: map[int]bool{}, spawning: make(chan struct{}, 4),
	}
	k.state = procstate.Own()
	ctx = k.untilTerminated(ctx)
	if k.devNull, err = os.Open(os.DevNull); err != nil {
		return err
	}
	if k.ends, err = openEnds(p.Slot.Path("journal"), p.Log); err != nil {
		return err
	}
	// The process ends with this function, and takes its goroutines along.
	go k.accept(tenancy)
	p.Ready()

	select {
	case <-k.changed:
	case <-time.After(service.HandoverTimeout): // the launcher died before it could attach
	case <-ctx.Done():
	}
	k.supervise(ctx)
	k.stopAll()
	return nil
}

// stopAll ends the jobs that would otherwise be left without a parent. Their
// statuses stay in the journal for the next keeper to report.
func (k *keeper) stopAll() {
	for k.mu.Lock(); len(k.jobs) > 0; k.mu.Lock() {
		for _, j := range k.jobs {
			j.stop(codec.Stopped)
		}
		k.leaving = true
		k.mu.Unlock()
		<-k.changed
	}
	// The lock is kept for good: no job may start in a keeper that is leaving.
}

// supervise returns when the keeper is no longer needed.
func (k *keeper) supervise(ctx context.Context) {
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond),
		backoff.WithMaxInterval(10*time.Second), backoff.WithMaxElapsedTime(0))
	for {
		revival, leave := k.need()
		if leave || revival != nil && !k.revive(ctx, revival) {
			return
		}
		// A sidecar that cannot start, or dies at once, is tried ever more slowly.
		changed := k.changed
		pause := (<-chan time.Time)(nil)
		if revival != nil {
			changed = nil
			pause = time.After(pace.NextBackOff())
		} else {
			pace.Reset()
		}
		select {
		case <-changed:
		case <-pause:
		case <-ctx.Done():
			return
		}
	}
}

// need says whether to bring the sidecar back, or to leave.
func (k *keeper) need() (revive *RestartSpec, leave bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.sidecar != nil:
		return nil, false
	case k.parting == Shutdown:
		return nil, true
	case k.revival != nil && (len(k.ends.reports) > 0 || k.news || k.parting == "" && (k.revival.AtOnce || len(k.jobs) > 0)):
		return k.revival, false
	}
	return nil, len(k.jobs) == 0 && k.drains == 0
}

// revive reports false if the home is gone, and with it any reason to stay.
func (k *keeper) revive(ctx context.Context, r *RestartSpec) bool {
	if _, err := os.Stat(string(k.dir)); os.IsNotExist(err) {
		return false
	}
	if _, err := os.Stat(r.Launch.Executable); err != nil {
		r.Launch.Executable = ""
	}
	if conn, err := r.Launch.Ensure(ctx); err != nil {
		k.log.Warn("cannot bring the sidecar back yet", "error", err)
	} else {
		_ = conn.Close()
	}
	return true
}

func (k *keeper) notify() { k.changed.Notify() }

func (k *keeper) accept(listener net.Listener) {
	for {
		conn, err := service.Accept(listener)
		if err != nil {
			return
		}
		k.obey(wire.New(conn))
	}
}

// obey serves one sidecar until it is gone.
func (k *keeper) obey(conn *wire.Conn) {
	defer func() { _ = conn.Close() }()
	var hello attach
	if frame, err := conn.Receive(); err != nil || marshal.Unpack(frame.Body, &hello) != nil {
		return
	}
	k.attach(conn, hello)
	var parting CloseMode
	for {
		var o order
		if frame, err := conn.Receive(); err != nil || marshal.Unpack(frame.Body, &o) != nil {
			break
		}
		k.carryOut(o, conn)
		parting = o.Parting
	}
	k.mu.Lock()
	k.sidecar = nil
	k.parting = parting
	if parting != "" && k.revival != nil && !k.revival.AtOnce {
		k.revival = nil // whoever ran it in the foreground has ended it on purpose
	}
	k.mu.Unlock()
	if parting != "" {
		k.parted.Notify()
	}
	k.notify()
}

func (k *keeper) attach(conn *wire.Conn, hello attach) {
	k.mu.Lock()
	defer k.mu.Unlock()
	snapshot := Snapshot{Version: version, Instance: k.instance, State: k.state, OpenFiles: openFilesLimit()}
	for _, j := range k.jobs {
		snapshot.Jobs = append(snapshot.Jobs, j.report)
	}
	for _, report := range k.ends.reports {
		snapshot.Jobs = append(snapshot.Jobs, report)
	}
	k.sidecar = conn
	k.revival = hello.Revival
	k.news = false
	k.notify()
	// Sent under the lock, so that no later report can overtake it.
	_ = conn.Send(wire.Frame{Kind: kindSnapshot, Body: marshal.Pack(snapshot)})
}

func openFilesLimit() int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // 0 stands for unknown
	return int(min(limit.Cur, math.MaxInt32))
}

func (k *keeper) carryOut(o order, from *wire.Conn) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ends.collect(o.Collected)
	if o.Spawn != nil {
		j := newJob(k, *o.Spawn)
		k.jobs[o.Spawn.ID] = j
		if o.Spawn.Daemon == nil {
			go j.run()
		} else {
			k.ends.collect([]string{o.Spawn.ID}) // that of its last life
			j.daemon = newDaemon(j)
			go j.daemon.run()
		}
	}
	if j := k.jobs[o.Restart]; j != nil && j.daemon != nil {
		if len(o.Argv) > 0 {
			j.argv.Store(&o.Argv)
		}
		j.daemon.restart(o.Asked)
	}
	if o.Input != nil {
		reply := wire.Frame{Call: o.Call, Kind: kindAnswer, Body: marshal.Pack(k.input(*o.Input))}
		go func() { _ = from.Send(reply) }() // its successor is asked again
	}
	if j := k.jobs[o.Stop]; j != nil {
		j.stop(codec.Stopped)
	}
	if j := k.jobs[o.Watch]; j != nil {
		go j.output.watch(o.Past)
	}
}

// publish records a job's new state and tells the sidecar, if there is one.
func (k *keeper) publish(j *job, report Report) {
	k.tell(kindReport, marshal.Pack(k.record(j, report)))
}

// record returns the report with what only the keeper knows.
func (k *keeper) record(j *job, report Report) Report {
	k.mu.Lock()
	defer k.mu.Unlock()
	report.Resizes = j.report.Resizes
	delete(k.roots, j.report.Process.PID)
	j.report = report
	k.news = k.news || k.sidecar == nil && report.Daemon != nil
	if report.Outcome == nil {
		k.roots[report.Process.PID] = true
	} else {
		delete(k.jobs, report.ID)
		k.ends.add(report)
	}
	if k.leaving {
		k.notify()
	}
	report.Lingering = max(0, k.drains-len(k.jobs))
	return report
}

// isRoot reports whether pid is that of a running job's main process.
func (k *keeper) isRoot(pid int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.roots[pid]
}

func (k *keeper) tell(kind string, body []byte) {
	k.mu.Lock()
	sidecar := k.sidecar
	k.mu.Unlock()
	if sidecar == nil {
		k.notify()
		return
	}
	_ = sidecar.Send(wire.Frame{Kind: kind, Body: body}) // its successor gets a snapshot
}

func (k *keeper) countDrain(change int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.drains += change
	if k.sidecar == nil {
		k.notify()
	}
}
