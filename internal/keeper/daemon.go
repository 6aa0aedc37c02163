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
	firstPause, longestPause = time.Second, 30 * time.Second
	// loopExits exits are reported. After them a daemon is in a crash loop, and
	// nothing is until it has stayed up for steadyAfter.
	loopExits   = 3
	steadyAfter = 5 * time.Minute
	// keptEvents is how many of the latest events wait for an absent sidecar.
	keptEvents = 32
)

// daemon is a job that is a series of processes. One goroutine owns its state.
type daemon struct {
	*job
	spec    codec.DaemonSpec
	asked   atomic.Int64 // the number of the latest start that was asked for
	asks    notify.Notifier
	changes notify.Notifier

	state   DaemonState
	process proc.ID
	tree    *proc.Tree
	began   time.Time
	from    int64 // where the process's output begins
	exits   int   // since it was last steady
}

func newDaemon(j *job) *daemon {
	start := j.spawn.Daemon
	j.output.resume(ring.Resume(j.keeper.dir.Job(j.spawn.ID).Ring(), j.spawn.MaxOutput))
	d := &daemon{
		job: j, spec: start.Spec, asks: notify.New(), changes: notify.New(),
		state: DaemonState{Incarnation: start.Incarnation, Asked: start.Asked, Restarts: start.Restarts},
	}
	j.report.Daemon = new(d.state)
	return d
}

// restart asks for the start with the given number, unless that has been done.
func (d *daemon) restart(number int64) {
	d.asked.Store(max(number, d.asked.Load()))
	d.asks.Notify()
}

func (d *daemon) restartAsked() bool { return d.asked.Load() > d.state.Asked }

func (d *daemon) run() {
	go d.keepTelling()
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstPause), backoff.WithMaxInterval(longestPause),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	for ; ; d.state.Restarts++ {
		if d.restartAsked() {
			d.state.Asked = d.asked.Load()
			d.exits = 0
			pace.Reset()
		}
		outcome, stopped := d.runProcess()
		if time.Since(d.began) >= longestPause {
			pace.Reset()
		}
		if !stopped && !d.restartAsked() {
			if !d.spec.RestartsAfter(outcome) {
				d.end(outcome)
				return
			}
			stopped = d.pause(outcome, pace.NextBackOff())
		}
		if stopped || len(d.stops) > 0 {
			outcome.Cause, outcome.Detail = codec.Stopped, joinNotes(stoppedOnRequest, outcome.Detail)
			d.end(outcome)
			return
		}
	}
}

// runProcess returns when one process has gone, and all that it started. What
// it left could hold the port that the next one needs, and nobody could stop it.
func (d *daemon) runProcess() (outcome codec.Outcome, stopped bool) {
	d.began, d.process, d.from = time.Now(), proc.ID{}, d.output.size.Load()
	ready := d.newReadiness()
	defer func() {
		d.state.Ready = false
		d.state.Overdue = false
		d.state.Port = 0
		d.state.URL = ""
		d.state.Detail = ""
	}()
	d.state.Detail = ""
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
	stopped = d.watch(ready, exited, nil, nil)
	var note string
	var inBackground bool
	if !stopped && !d.restartAsked() {
		ran := time.Since(d.began)
		d.tree.RootReaped()
		d.output.awaitEnd()
		left := d.tree.Members()
		inBackground = d.wentIntoBackground(mainOutcome, left, ran)
		if inBackground {
			stopped = d.followBackground(ready, left)
		} else if len(left) > 0 {
			note = "its main process exited, so what that left running was ended"
		}
	}
	left := d.tree.End(context.Background(), d.spawn.Grace)
	<-exited
	switch {
	case !inBackground:
		outcome = mainOutcome
	case !stopped:
		outcome = endedInBackground
	}
	d.endInput()
	d.output.close()
	outcome.Detail = joinNotes(outcome.Detail, note, survivors(left), d.output.loss())
	return outcome, stopped
}

// watch follows a process until it exits, or is to be stopped or replaced. It
// calls onTick at each of the ticks, which may be nil.
func (d *daemon) watch(ready *readiness, exited <-chan struct{}, ticks <-chan time.Time, onTick func()) (stopped bool) {
	steady := time.After(fault.Long(steadyAfter))
	for d.publish(); !d.restartAsked(); {
		select {
		case <-exited:
			return false
		case <-d.stops:
			return true
		case <-d.asks:
		case <-ticks:
			onTick()
		case <-ready.logged:
			ready.logged = nil
			ready.look()
		case <-ready.next:
			ready.look()
		case <-steady:
			looped := d.exits >= loopExits
			d.exits = 0
			if looped && d.state.Ready {
				d.note(codec.DaemonReady, codec.Outcome{})
				d.publish()
			}
		}
	}
	return false
}

// pause waits to start the next process.
func (d *daemon) pause(after codec.Outcome, pause time.Duration) (stopped bool) {
	next := fmt.Sprintf("it will be started again in %s", pause)
	after.Detail = joinNotes(after.Detail, next)
	if d.exits == loopExits-1 {
		after.Detail += fmt.Sprintf("; it keeps exiting, so nothing more is reported until it has stayed up for %.0f minutes", steadyAfter.Minutes())
	}
	d.note(codec.DaemonRestarting, after)
	d.exits++
	d.process = proc.ID{}
	d.state.Detail = "its process has exited; " + next
	d.state.Answered = d.state.Asked
	d.publish()
	for over := time.After(pause); !d.restartAsked(); {
		select {
		case <-over:
			return false
		case <-d.stops:
			return true
		case <-d.asks:
		}
	}
	return false
}

// note adds an event for the owner, unless the daemon is in a crash loop.
func (d *daemon) note(kind codec.DaemonEvent, outcome codec.Outcome) {
	if d.exits >= loopExits {
		return
	}
	e := Event{
		Number: 1, Kind: kind, Outcome: outcome, Port: d.state.Port, URL: d.state.URL, Restarts: d.state.Restarts,
		StartedAt: d.began.UnixMilli(), At: time.Now().UnixMilli(), From: d.from, To: d.output.size.Load(),
	}
	events := d.state.Events
	if len(events) > 0 {
		e.Number += events[len(events)-1].Number
	}
	// A new slice, since reports share the old one.
	d.state.Events = slices.Concat(events[max(0, len(events)+1-keptEvents):], []Event{e})
}

func (d *daemon) describe() Report {
	return Report{ID: d.spawn.ID, Process: d.process, StartedAt: d.began.UnixMilli(), Daemon: new(d.state)}
}

func (d *daemon) publish() {
	d.keeper.record(d.job, d.describe())
	d.changes.Notify()
}

func (d *daemon) end(outcome codec.Outcome) {
	d.state.Answered = d.state.Asked
	d.state.Detail = ""
	if outcome.Cause == codec.Stopped { // which overrules a restart that was asked for before
		d.state.Answered = max(d.state.Asked, d.asked.Load())
	}
	report := d.describe()
	report.Outcome = &outcome
	report.FinishedAt = time.Now().UnixMilli()
	d.keeper.record(d.job, report)
	d.changes.Notify()
}

// keepTelling sends the latest report, so that a sidecar which is slow to read
// holds up no restart.
func (d *daemon) keepTelling() {
	for report := (Report{}); report.Outcome == nil; {
		<-d.changes
		d.keeper.mu.Lock()
		report = d.report
		d.keeper.mu.Unlock()
		d.keeper.tell(kindReport, marshal.Pack(report))
	}
}
