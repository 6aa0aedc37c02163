package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/ring"
)

// job is one process, from its spawn to its report.
type job struct {
	keeper *keeper
	spawn  Spawn
	output *drain
	stops  chan codec.Cause
	report Report // guarded by keeper.mu
}

func newJob(k *keeper, s Spawn) *job {
	return &job{
		keeper: k, spawn: s, stops: make(chan codec.Cause, 1), report: Report{ID: s.ID},
		output: newDrain(ring.NewWriter(k.dir.Job(s.ID).Ring(), s.MaxOutput), func() { k.tell(kindOutput, []byte(s.ID)) }),
	}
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
		report.Outcome, report.Silent = &codec.Outcome{Cause: codec.SpawnFailed, Detail: err.Error()}, true
	} else {
		fault.At(fault.KeeperSpawned)
		report.Process = proc.Identify(process.pid)
		if j.spawn.MaxDuration > 0 {
			defer time.AfterFunc(j.spawn.MaxDuration, func() { j.stop(codec.Timeout) }).Stop()
		}
		report.Outcome = j.await(process, report)
		report.Silent = j.output.silent()
		fault.At(fault.KeeperReaped)
	}
	report.FinishedAt = report.StartedAt + time.Since(began).Milliseconds()
	j.keeper.publish(j, report)
}

func (j *job) start() (child, error) {
	j.keeper.spawning.RLock()
	defer j.keeper.spawning.RUnlock()
	// One pipe for both streams keeps them in the order written.
	reader, writer, err := os.Pipe()
	if err != nil {
		return child{}, err
	}
	defer func() { _ = writer.Close() }()
	stdin, output := j.keeper.devNull, writer.Fd()
	if j.spawn.Stdin != "" {
		if stdin, err = os.Open(j.spawn.Stdin); err != nil {
			return child{}, errors.Join(err, reader.Close())
		}
		defer func() { _ = stdin.Close() }()
	}
	process, err := startChild(j.spawn.Argv, strings.Split(j.spawn.Env, "\x00"), j.spawn.Dir, []uintptr{stdin.Fd(), output, output})
	j.spawn.Env = ""
	if err != nil {
		_ = reader.Close()
		if _, missing := os.Stat(j.spawn.Dir); missing != nil {
			err = missing // which the kernel's error would pin on the shell
		}
		return child{}, err
	}
	j.output.open(reader)
	j.keeper.countDrain(+1)
	go func() {
		j.output.run()
		j.keeper.countDrain(-1)
	}()
	return process, nil
}

// await returns when the main process has ended and, if it was told to, the
// rest of its tree as well.
func (j *job) await(process child, started Report) *codec.Outcome {
	reaped, imposed := make(chan struct{}), make(chan codec.Outcome, 1)
	go func() {
		select {
		case cause := <-j.stops:
			imposed <- j.endTree(cause, started.Process)
		case <-reaped:
			imposed <- codec.Outcome{}
		}
	}()
	j.keeper.publish(j, started)
	status, err := process.wait()
	close(reaped)
	outcome := <-imposed
	if err != nil {
		return &codec.Outcome{Cause: codec.Lost, Detail: err.Error()}
	}

	own := codec.Exited
	if status.Signaled() {
		own, outcome.Signal = codec.Signalled, signalName(status.Signal())
	} else {
		outcome.ExitCode = new(status.ExitStatus())
	}
	notes := []string{outcome.Detail}
	if j.leftProcesses(started.Process.PID) && outcome.Cause == "" {
		notes = append(notes, "processes that it started are still running")
	}
	if outcome.Cause == "" {
		outcome.Cause = own
	}
	if loss := j.output.loss(); loss != "" {
		notes = append(notes, loss)
	}
	outcome.Detail = strings.TrimPrefix(strings.Join(notes, "; "), "; ")
	return &outcome
}

// endTree returns no cause if the main process had already ended by itself.
func (j *job) endTree(cause codec.Cause, root proc.ID) codec.Outcome {
	if !root.Alive() {
		return codec.Outcome{}
	}
	outcome := codec.Outcome{Cause: cause, Detail: "stopped on request"}
	if cause == codec.Timeout {
		outcome.Detail = fmt.Sprintf("timed out after %d ms", j.spawn.MaxDuration.Milliseconds())
	}
	if left := proc.EndTree(context.Background(), j.spawn.ID, root, j.spawn.Grace); left > 0 {
		outcome.Detail += fmt.Sprintf("; %d of its processes could not be ended", left)
	}
	return outcome
}

// leftProcesses also brings the rest of the main process's output into the ring.
func (j *job) leftProcesses(group int) bool {
	if !j.output.flush() {
		// The pipe may only be open in another job's child, between fork and exec.
		j.keeper.spawning.Lock()
		defer j.keeper.spawning.Unlock()
		if !j.output.flush() {
			return true
		}
	}
	return syscall.Kill(-group, 0) == nil
}

func signalName(signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return fmt.Sprintf("SIG%d", signal)
}
