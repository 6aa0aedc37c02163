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
)

// job is one process, from its spawn to its report.
type job struct {
	keeper *keeper
	spawn  Spawn
	argv   atomic.Pointer[[]string] // spawn.Argv, until a restart brings another
	output *drain
	stops  chan codec.Cause
	daemon *daemon // nil for a plain job

	// Guarded by keeper.mu.
	report Report
	feeder *feeder // nil unless its process takes input
	window Window
}

func newJob(k *keeper, s Spawn) *job {
	j := &job{
		keeper: k, spawn: s, stops: make(chan codec.Cause, 1), report: Report{ID: s.ID}, window: usualWindow,
		output: newDrain(ring.NewWriter(k.dir.Job(s.ID).Ring(), s.MaxOutput), func() { k.tell(kindOutput, []byte(s.ID)) }),
	}
	j.argv.Store(&s.Argv)
	return j
}

// stop asks for the job's end. The first cause given is the one that counts.
func (j *job) stop(cause codec.Cause) {
	select {
	case j.stops <- cause:
	default:
	}
}

func (j *job) run() {
	began := time.Now()
	report := Report{ID: j.spawn.ID, StartedAt: began.UnixMilli()}
	process, err := j.start()
	if err != nil {
		report.Outcome = &codec.Outcome{Cause: codec.SpawnFailed, Detail: err.Error()}
		report.Silent = true
	} else {
		fault.At(fault.KeeperSpawned)
		report.Process = process.ID
		if j.spawn.MaxDuration > 0 {
			defer time.AfterFunc(j.spawn.MaxDuration, func() { j.stop(codec.Timeout) }).Stop()
		}
		report.Outcome, report.FinishedAt = j.await(process, report, began)
		report.Silent = j.output.size.Load() == 0
		fault.At(fault.KeeperReaped)
	}
	report.FinishedAt = max(report.FinishedAt, report.StartedAt) // the clock may have been set back
	j.keeper.publish(j, report)
}

func (j *job) start() (child, error) {
	j.keeper.spawning <- struct{}{}
	defer func() { <-j.keeper.spawning }()
	streams, err := openStdio(&j.spawn)
	if err != nil {
		return child{}, err
	}
	defer streams.closeTheirs()
	if streams.feed != nil { // before the process can ask for its window's size
		j.beginInput(streams)
	}
	env := slices.DeleteFunc(strings.Split(j.spawn.Env, "\x00"), func(entry string) bool { return strings.HasPrefix(entry, proc.KeeperVariable+"=") })
	env = append(env, proc.KeeperVariable+"="+j.keeper.instance)
	c := command{Argv: *j.argv.Load(), Env: env, Dir: j.spawn.Dir, Terminal: j.spawn.PTY, State: j.spawn.State}
	process, err := j.keeper.startChild(c, cmp.Or(streams.in, j.keeper.devNull), streams.out)
	if j.spawn.Daemon == nil {
		j.spawn.Env = ""
	}
	if err != nil {
		j.endInput()
		streams.closeOurs()
		if _, missing := os.Stat(j.spawn.Dir); missing != nil {
			err = missing // which the kernel's error would pin on the shell
		}
		return child{}, err
	}
	j.keeper.countDrain(+1)
	j.output.open(streams.drained, func() { j.keeper.countDrain(-1) })
	return process, nil
}

// processes says how the processes under root are recognised.
func (j *job) processes(root proc.ID) proc.Job {
	return proc.Job{ID: j.spawn.ID, Keeper: j.keeper.instance, Root: root, Confined: j.spawn.Confined}
}

// await returns when the main process has ended and, if it was told to, the
// rest of its tree as well. The time of that end is by the wall clock, which
// unlike Go's durations goes on while the machine sleeps.
func (j *job) await(process child, started Report, began time.Time) (_ *codec.Outcome, finishedAt int64) {
	reaped := make(chan struct{})
	ended := make(chan codec.Outcome, 1)
	go func() {
		select {
		case cause := <-j.stops:
			ended <- j.endTree(cause, started.Process)
		case <-reaped:
			ended <- codec.Outcome{}
		}
	}()
	j.keeper.publish(j, started)
	outcome := process.outcome()
	close(reaped)
	imposed := <-ended
	finishedAt = time.Now().UnixMilli()
	j.endInput()
	if outcome.Cause == codec.Lost {
		proc.EndTree(context.Background(), j.processes(process.ID), j.spawn.Grace)
		j.output.flush()
		return &outcome, finishedAt
	}
	held := !j.output.awaitEnd()
	if imposed.Cause == "" {
		imposed.Detail = j.leftovers(process.ID, held, began)
	}
	outcome.Cause = cmp.Or(imposed.Cause, outcome.Cause)
	outcome.Detail = joinNotes(imposed.Detail, j.output.loss())
	return &outcome, finishedAt
}

// endTree returns no cause if the main process had already ended by itself.
func (j *job) endTree(cause codec.Cause, root proc.ID) codec.Outcome {
	if !root.Alive() {
		return codec.Outcome{}
	}
	why := stoppedOnRequest
	if cause == codec.Timeout {
		why = fmt.Sprintf("timed out after %d ms", j.spawn.MaxDuration.Milliseconds())
	}
	return codec.Outcome{Cause: cause, Detail: joinNotes(why, survivors(proc.EndTree(context.Background(), j.processes(root), j.spawn.Grace)))}
}

// leftovers describes what a job that ended by itself has left running, if
// anything. Held says that something still has its output open.
func (j *job) leftovers(root proc.ID, held bool, began time.Time) string {
	if !held && j.othersExit(root, began) {
		return ""
	}
	select {
	case cause := <-j.stops: // it came while the job still seemed to run
		if cause == codec.Stopped {
			tree := proc.NewTree(j.processes(root))
			tree.RootReaped()
			return joinNotes("what it left running was "+stoppedOnRequest, survivors(tree.End(context.Background(), j.spawn.Grace)))
		}
	default:
	}
	return "processes that it started are still running"
}

// othersExit reports whether all of a job's processes are gone, or go in a moment.
// A filter such as tee closes the job's output just before it exits.
func (j *job) othersExit(root proc.ID, began time.Time) bool {
	const exitTimeout = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), exitTimeout)
	defer cancel()
	return proc.Until(ctx, func() bool {
		return !proc.HasLeftovers(j.processes(root), time.Since(began), j.keeper.isRoot)
	}) == nil
}

const stoppedOnRequest = "stopped on request"

func survivors(left int) string {
	if left == 0 {
		return ""
	}
	return fmt.Sprintf("%d of its processes could not be ended", left)
}

func joinNotes(notes ...string) string {
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
}
