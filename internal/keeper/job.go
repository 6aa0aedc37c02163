package keeper

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/watch"
)

// job is a running job. One goroutine starts it, waits for it and reports it:
// job.run, or daemon.run for a daemon.
type job struct {
	keeper  *keeper
	spawn   Spawn
	argv    atomic.Pointer[[]string] // spawn.Argv, unless a daemon's restart has replaced it
	output  *drain
	watcher *watch.Watcher
	stops   chan codec.Cause // holds the first request to stop
	daemon  *daemon          // nil unless the job is a daemon
	// transcript is nil unless the job has secrets.
	transcript *maskedTranscript

	// Guarded by keeper.mu.
	report Report
	stdin  *inputWriter // nil unless the process takes input
	window Window
}

func newJob(k *keeper, s Spawn) *job {
	onOutput := func() { k.send(kindOutput, []byte(s.ID)) }
	j := &job{
		keeper: k,
		spawn:  s,
		output: newDrain(ring.NewWriter(k.dir.Job(s.ID).Ring(), s.MaxOutput), onOutput),
		stops:  make(chan codec.Cause, 1),
		report: Report{ID: s.ID},
		window: defaultWindow,
	}
	j.argv.Store(&s.Argv)
	j.watcher = watch.New(s.takesPrompts(), func(e watch.Event) { k.addWatchEvent(j, e) })
	_ = j.watcher.Set(s.Watch) // the sidecar has validated it
	j.output.watcher = j.watcher
	if s.Masking != nil {
		j.startMasking()
	}
	return j
}

// stop asks the job to stop, and does not wait. Only the first cause counts.
func (j *job) stop(cause codec.Cause) {
	select {
	case j.stops <- cause:
	default:
	}
}

// run starts the job, waits for it, and reports its start and its exit.
func (j *job) run() {
	began := time.Now()
	report := Report{ID: j.spawn.ID, StartedAt: began.UnixMilli()}
	process, err := j.start()
	if err != nil {
		report.Outcome = &codec.Outcome{Cause: codec.SpawnFailed, Detail: err.Error()}
	} else {
		fault.At(fault.KeeperSpawned)
		report.Process = process.ID
		if j.spawn.MaxDuration > 0 {
			deadline := time.AfterFunc(j.spawn.MaxDuration, func() { j.stop(codec.Timeout) })
			defer deadline.Stop()
		}
		report.Outcome, report.FinishedAt = j.wait(process, report, began)
		fault.At(fault.KeeperReaped)
	}
	j.watcher.Close()
	report.Outcome.Detail = joinDetails(report.Outcome.Detail, j.transcript.finish())
	report.Silent = j.output.size.Load() == 0
	report.FinishedAt = max(report.FinishedAt, report.StartedAt) // the clock may have been set back
	j.keeper.publish(j, report)
}

// start starts the job's process, and begins to drain its output.
func (j *job) start() (child, error) {
	j.keeper.starting <- struct{}{}
	defer func() { <-j.keeper.starting }()
	streams, err := openStdio(&j.spawn)
	if err != nil {
		return child{}, err
	}
	defer streams.closeChildEnds()
	if streams.keeperIn != nil {
		j.openInput(streams) // first, so that a terminal has its size before the process asks for it
	}
	c := command{Argv: *j.argv.Load(), Env: j.environment(), Dir: j.spawn.Dir, Terminal: j.spawn.PTY, State: j.spawn.State}
	process, err := j.keeper.startChild(c, cmp.Or(streams.childIn, j.keeper.devNull), streams.childOut)
	if j.spawn.Daemon == nil {
		j.spawn.Env = "" // only a daemon needs it again
	}
	if err != nil {
		j.closeInput()
		streams.closeKeeperEnds()
		// For a missing directory, the kernel's error would seem to say that the shell is missing.
		if _, dirErr := os.Stat(j.spawn.Dir); dirErr != nil {
			err = dirErr
		}
		return child{}, err
	}
	j.keeper.countDrain(+1)
	j.output.open(streams.keeperOut, func() { j.keeper.countDrain(-1) })
	return process, nil
}

// environment returns the job's variables, with the one that names this keeper.
func (j *job) environment() []string {
	const prefix = proc.KeeperVariable + "="
	env := slices.DeleteFunc(strings.Split(j.spawn.Env, "\x00"), func(entry string) bool { return strings.HasPrefix(entry, prefix) })
	return append(env, prefix+j.keeper.instance)
}

// processes says how to recognise the job's processes, given the main one.
func (j *job) processes(root proc.ID) proc.Job {
	return proc.Job{ID: j.spawn.ID, Keeper: j.keeper.instance, Root: root, Confined: j.spawn.Confined}
}

// wait reports the job's start, and returns when its main process has exited. If
// the job was stopped, it also waits for the rest of the process tree.
//
// finishedAt is read from the wall clock rather than computed from a duration,
// because Go's monotonic clock stands still while the machine sleeps.
func (j *job) wait(process child, started Report, began time.Time) (_ *codec.Outcome, finishedAt int64) {
	reaped := make(chan struct{})
	stopped := make(chan codec.Outcome, 1)
	// This starts before the report is sent, so that a suspended sidecar cannot delay a deadline.
	go func() {
		select {
		case cause := <-j.stops:
			go process.releaseAfter(reaped) // a hangup also ends a process that ignores SIGTERM, such as an interactive shell
			stopped <- j.stopTree(cause, started.Process)
		case <-reaped:
			stopped <- codec.Outcome{}
		}
	}()
	j.keeper.publish(j, started)
	outcome := process.outcome()
	close(reaped)
	stop := <-stopped
	finishedAt = time.Now().UnixMilli()
	j.closeInput()
	j.hangUp(process, began)
	if outcome.Cause == codec.Lost {
		// Its parent has died, so nobody could report on it if it kept running.
		proc.EndTree(context.Background(), j.processes(process.ID), j.spawn.Grace)
		j.output.flush()
		return &outcome, finishedAt
	}
	if j.spawn.Supervisor && stop.Cause == "" {
		j.endLeftovers(process.ID) // checkLeftovers tells of any that remain
	}
	outputOpen := !j.output.awaitEOF()
	if stop.Cause != "" {
		outcome.Cause = stop.Cause
		outcome.Detail = stop.Detail
	} else {
		outcome.Detail = j.checkLeftovers(process.ID, outputOpen, began)
	}
	outcome.Detail = joinDetails(outcome.Detail, j.output.describeLoss())
	return &outcome, finishedAt
}

// stopTree ends all of the job's processes. If the main process had already
// exited, it does nothing and returns the zero Outcome.
func (j *job) stopTree(cause codec.Cause, root proc.ID) codec.Outcome {
	if !root.Alive() {
		return codec.Outcome{}
	}
	why := stoppedOnRequest
	if cause == codec.Timeout {
		why = fmt.Sprintf("timed out after %d ms", j.spawn.MaxDuration.Milliseconds())
	}
	tree := proc.NewTree(j.processes(root))
	if j.spawn.Supervisor {
		j.stopSupervisor(tree, root)
	}
	survivors := tree.End(context.Background(), j.spawn.Grace)
	return codec.Outcome{Cause: cause, Detail: joinDetails(why, describeSurvivors(survivors))}
}

// checkLeftovers describes the processes that a job left running when it exited
// by itself, or returns "" if there are none. outputOpen says that some process
// still holds the job's output pipe.
func (j *job) checkLeftovers(root proc.ID, outputOpen bool, began time.Time) string {
	if !outputOpen && j.awaitOtherProcesses(root, began) {
		return ""
	}
	// A stop can arrive after the exit but before its report, when the job still
	// looks running to its owner. That stop applies to the leftovers.
	select {
	case cause := <-j.stops:
		if cause == codec.Stopped {
			tree := proc.NewTree(j.processes(root))
			tree.RootReaped()
			survivors := tree.End(context.Background(), j.spawn.Grace)
			return joinDetails("what it left running was "+stoppedOnRequest, describeSurvivors(survivors))
		}
	default:
	}
	return "processes that it started are still running"
}

// awaitOtherProcesses reports whether all of a job's processes have exited, and
// gives them a moment to. A filter such as tee closes the job's output just before it exits.
func (j *job) awaitOtherProcesses(root proc.ID, began time.Time) bool {
	const exitTimeout = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), exitTimeout)
	defer cancel()
	err := proc.Until(ctx, func() bool {
		return !proc.HasLeftovers(j.processes(root), time.Since(began), j.keeper.isRoot)
	})
	return err == nil
}

const stoppedOnRequest = "stopped on request"

func describeSurvivors(count int) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d of its processes could not be ended", count)
}

// joinDetails joins the parts of an outcome's Detail, skipping empty ones.
func joinDetails(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}
