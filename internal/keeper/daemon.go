package keeper

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/ring"
)

const (
	// The delay before a restart doubles from the first of these to the second.
	minRestartDelay = time.Second
	maxRestartDelay = 30 * time.Second
	// After crashLoopExits exits a daemon is in a crash loop. Its owner then gets no
	// more events until it has stayed up for stableAfter.
	crashLoopExits = 3
	stableAfter    = 5 * time.Minute
	// maxEvents is how many of the latest events are kept for a sidecar that is away.
	maxEvents = 32
)

// daemon is a job whose process is restarted when it exits, or on request.
type daemon struct {
	*job
	spec codec.DaemonSpec

	requested atomic.Int64    // the number of the latest start that was requested
	requests  notify.Notifier // requested has changed
	changed   notify.Notifier // there is a new report for sendReports

	// Only the goroutine of run uses these.
	state       DaemonState
	process     proc.ID // zero between two processes
	tree        *proc.Tree
	began       time.Time // when the current process started
	outputStart int64     // the offset of its first byte of output
	exits       int       // since the daemon was last stable
}

func newDaemon(j *job) *daemon {
	start := j.spawn.Daemon
	j.output.resume(ring.Resume(j.keeper.dir.Job(j.spawn.ID).Ring(), j.spawn.MaxOutput))
	d := &daemon{
		job:      j,
		spec:     start.Spec,
		requests: notify.New(),
		changed:  notify.New(),
		state:    DaemonState{Incarnation: start.Incarnation, StartsRequested: start.StartsRequested, Restarts: start.Restarts},
	}
	j.report.Daemon = new(d.state)
	return d
}

// requestRestart asks for the start with the given number. Repeating a number has
// no effect, so a new sidecar can safely ask again. The caller holds keeper.mu.
func (d *daemon) requestRestart(number int64) {
	d.requested.Store(max(number, d.requested.Load()))
	d.requests.Notify()
}

func (d *daemon) restartRequested() bool { return d.requested.Load() > d.state.StartsRequested }

// run runs one process after another, until the daemon is stopped or its restart policy says to end.
func (d *daemon) run() {
	go d.sendReports()
	delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(minRestartDelay), backoff.WithMaxInterval(maxRestartDelay),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	for {
		if d.restartRequested() {
			d.state.StartsRequested = d.requested.Load()
			d.exits = 0
			delays.Reset()
		}
		outcome, stopped := d.runProcess()
		if time.Since(d.began) >= maxRestartDelay {
			delays.Reset()
		}
		if !stopped && !d.restartRequested() {
			if !d.spec.RestartsAfter(outcome) {
				d.finish(outcome)
				return
			}
			stopped = d.awaitRestart(outcome, delays.NextBackOff())
		}
		if stopped || len(d.stops) > 0 {
			outcome.Cause = codec.Stopped
			outcome.Detail = joinDetails(stoppedOnRequest, outcome.Detail)
			d.finish(outcome)
			return
		}
		d.state.Restarts++
	}
}

// runProcess runs one process, and returns when it and everything that it started
// have ended. A leftover could hold the port that the next process needs, and
// nobody would be able to stop it.
func (d *daemon) runProcess() (outcome codec.Outcome, stopped bool) {
	d.began = time.Now()
	d.process = proc.ID{}
	d.outputStart = d.output.size.Load()
	d.clearReadiness()
	defer d.clearReadiness()
	ready := d.newReadiness()
	process, err := d.start()
	if err != nil {
		return codec.Outcome{Cause: codec.SpawnFailed, Detail: err.Error()}, false
	}
	d.process = process.ID
	d.tree = proc.NewTree(d.processes(process.ID))
	exited := make(chan struct{})
	var mainOutcome codec.Outcome
	go func() {
		defer close(exited)
		mainOutcome = process.outcome()
	}()
	stopped = d.monitor(ready, exited, nil, nil)

	var detail string
	var inBackground bool
	if !stopped && !d.restartRequested() {
		// The main process has exited by itself.
		ran := time.Since(d.began)
		d.tree.RootReaped()
		d.hangUp(process, d.began)
		d.output.awaitEOF()
		remaining := d.tree.Members()
		inBackground = d.wentIntoBackground(mainOutcome, remaining, ran)
		if inBackground {
			stopped = d.monitorBackground(ready, remaining)
		} else if len(remaining) > 0 {
			detail = "its main process exited, so what that left running was ended"
		}
	}
	go process.releaseAfter(exited)
	survivors := d.tree.End(context.Background(), d.spawn.Grace)
	<-exited
	switch {
	case !inBackground:
		outcome = mainOutcome
	case !stopped:
		outcome = endedInBackground
	}
	d.closeInput()
	d.output.close()
	d.watcher.ProcessEnded()
	outcome.Detail = joinDetails(outcome.Detail, detail, describeSurvivors(survivors), d.output.describeLoss())
	return outcome, stopped
}

// clearReadiness resets the part of the state that describes one process.
func (d *daemon) clearReadiness() {
	d.state.Ready = false
	d.state.Overdue = false
	d.state.Port = 0
	d.state.URL = ""
	d.state.Detail = ""
}

// monitor keeps the daemon's state up to date until exited is closed, or a stop
// or restart is requested. It calls onTick for each of the ticks, which may be nil.
func (d *daemon) monitor(ready *readiness, exited <-chan struct{}, ticks <-chan time.Time, onTick func()) (stopped bool) {
	stable := time.After(fault.Long(stableAfter))
	d.publish()
	for !d.restartRequested() {
		select {
		case <-exited:
			return false
		case <-d.stops:
			return true
		case <-d.requests:
		case <-ticks:
			onTick()
		case <-ready.logged:
			ready.logged = nil
			ready.check()
		case <-ready.nextCheck:
			ready.check()
		case <-stable:
			wasCrashLooping := d.exits >= crashLoopExits
			d.exits = 0
			if wasCrashLooping && d.state.Ready {
				d.addEvent(codec.DaemonReady, codec.Outcome{})
				d.publish()
			}
		}
	}
	return false
}

// awaitRestart reports an exit, and waits out the delay before the next process.
// A request to restart or stop ends the wait early.
func (d *daemon) awaitRestart(exit codec.Outcome, delay time.Duration) (stopped bool) {
	next := fmt.Sprintf("it will be started again in %s", delay)
	exit.Detail = joinDetails(exit.Detail, next)
	if d.exits == crashLoopExits-1 {
		exit.Detail += fmt.Sprintf("; it keeps exiting, so nothing more is reported until it has stayed up for %.0f minutes", stableAfter.Minutes())
	}
	d.addEvent(codec.DaemonRestarting, exit)
	d.exits++
	d.process = proc.ID{}
	d.state.Detail = "its process has exited; " + next
	d.state.StartsAnswered = d.state.StartsRequested
	d.publish()

	elapsed := time.After(delay)
	for !d.restartRequested() {
		select {
		case <-elapsed:
			return false
		case <-d.stops:
			return true
		case <-d.requests:
		}
	}
	return false
}

// addEvent adds an event for the owner, unless the daemon is in a crash loop.
func (d *daemon) addEvent(kind codec.DaemonEvent, outcome codec.Outcome) {
	if d.exits >= crashLoopExits {
		return
	}
	e := Event{
		Number: 1, Kind: kind, Outcome: outcome, Port: d.state.Port, URL: d.state.URL, Restarts: d.state.Restarts,
		StartedAt: d.began.UnixMilli(), At: time.Now().UnixMilli(), From: d.outputStart, To: d.output.size.Load(),
	}
	events := d.state.Events
	if len(events) > 0 {
		e.Number += events[len(events)-1].Number
	}
	// Build a new slice, because published reports share the old one.
	d.state.Events = slices.Concat(events[max(0, len(events)+1-maxEvents):], []Event{e})
}

func (d *daemon) newReport() Report {
	return Report{ID: d.spawn.ID, Process: d.process, StartedAt: d.began.UnixMilli(), Daemon: new(d.state)}
}

// publish records the daemon's state, and has sendReports send it.
func (d *daemon) publish() {
	d.keeper.record(d.job, d.newReport())
	d.changed.Notify()
}

// finish publishes the daemon's last report.
func (d *daemon) finish(outcome codec.Outcome) {
	d.watcher.Close()
	outcome.Detail = joinDetails(outcome.Detail, d.transcript.finish())
	d.state.StartsAnswered = d.state.StartsRequested
	d.state.Detail = ""
	if outcome.Cause == codec.Stopped {
		// A stop cancels a restart that was requested before it.
		d.state.StartsAnswered = max(d.state.StartsRequested, d.requested.Load())
	}
	report := d.newReport()
	report.Outcome = &outcome
	report.FinishedAt = time.Now().UnixMilli()
	d.keeper.record(d.job, report)
	d.changed.Notify()
}

// sendReports sends the latest report after each change, until the daemon has
// ended. It has its own goroutine, so that a slow sidecar delays no restart.
func (d *daemon) sendReports() {
	for {
		<-d.changed
		report := d.keeper.latestReport(d.job)
		d.keeper.send(kindReport, marshal.Pack(report))
		if report.Outcome != nil {
			return
		}
	}
}
