package keeper

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

func TestExitIsReportedAfterAllOutput(t *testing.T) {
	f := newFixture(t)
	const size = 300_000 // several pipefuls
	f.link.Spawn(f.shellJob("job", `echo out; echo err >&2; printf "%`+strconv.Itoa(size)+`s" end; exit 3`))
	report := f.await("job", ended)
	if !exitedWith(report, 3) || report.Silent || report.Outcome.Detail != "" {
		t.Errorf("got %+v, %+v", report, report.Outcome)
	}
	if got, want := f.output("job"), "out\nerr\n"+strings.Repeat(" ", size-3)+"end"; got != want {
		t.Errorf("got %d bytes that begin %.20q, want %d", len(got), got, len(want))
	}
}

func TestSignalIsNotTakenForAnExitCode(t *testing.T) {
	f := newFixture(t)
	f.link.Spawn(f.shellJob("killed", "kill -9 $$"))
	if got := f.await("killed", ended); got.Outcome.Cause != codec.Signalled || got.Outcome.Signal != "SIGKILL" || !got.Silent {
		t.Errorf("got %+v, %+v", got, got.Outcome)
	}
	f.link.Spawn(f.shellJob("exited", "exit 137"))
	if got := f.await("exited", ended); !exitedWith(got, 137) {
		t.Errorf("got %+v", got.Outcome)
	}
}

func TestFailedSpawnNamesTheMissingDirectory(t *testing.T) {
	f := newFixture(t)
	job := f.shellJob("job", "true")
	job.Dir = f.dir.File("missing")
	f.link.Spawn(job)
	if got := f.await("job", ended).Outcome; got.Cause != codec.SpawnFailed || !strings.Contains(got.Detail, job.Dir) {
		t.Errorf("got %+v", got)
	}
}

func TestStopEndsTheWholeTree(t *testing.T) {
	f := newFixture(t)
	f.link.Spawn(f.shellJob("job", `trap '' TERM; sleep 600 & echo $!; wait`))
	pid, err := strconv.Atoi(strings.TrimSpace(f.awaitOutput("job")))
	if err != nil {
		t.Fatal(err)
	}
	grandchild := proc.Identify(pid)
	if !grandchild.Alive() {
		t.Fatal("the job's child is not running")
	}
	f.link.Stop("job")
	if got := f.await("job", ended).Outcome; got.Cause != codec.Stopped || got.Signal != "SIGKILL" {
		t.Errorf("got %+v", got)
	}
	if grandchild.Alive() {
		t.Error("the job's child outlived the stop")
	}
}

func TestDeadlineIsEnforcedWithoutASidecar(t *testing.T) {
	f := newFixture(t)
	job := f.shellJob("job", "exec sleep 600")
	job.MaxDuration = 200 * time.Millisecond
	f.link.Spawn(job)
	f.disconnect()
	f.awaitKeeperExit() // it has nothing left to do once the job has ended
	f.attach()
	if got := f.snapshot()["job"].Outcome; got == nil || got.Cause != codec.Timeout {
		t.Errorf("got %+v", got)
	}
}

func TestJobCannotEndTheKeeperWithACatchableSignal(t *testing.T) {
	f := newFixture(t)
	f.link.Spawn(f.shellJob("first", "for s in TERM INT HUP QUIT ABRT SEGV; do kill -$s $PPID; done"))
	f.await("first", ended)
	f.link.Spawn(f.shellJob("second", "exit 4"))
	if got := f.await("second", ended); !exitedWith(got, 4) {
		t.Errorf("got %+v", got.Outcome)
	}
}

func TestInputIsAppliedOncePerKey(t *testing.T) {
	f := newFixture(t)
	job := f.shellJob("job", "cat")
	job.OpenStdin = true
	job.Stdin = f.dir.File("stdin")
	if err := os.WriteFile(job.Stdin, []byte("file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	f.link.Spawn(job)
	f.await("job", running)
	f.awaitOutput("job")

	first := Input{ID: "job", Key: "first", Data: []byte("one\n")}
	last := Input{ID: "job", Key: "last", Data: []byte("two\n"), EOF: true}
	offset := f.input(first)
	f.disconnect()
	f.attach()
	if again := f.input(first); offset != int64(len("file\n")) || again != offset {
		t.Errorf("got the offsets %d and %d", offset, again)
	}
	f.input(last)
	f.await("job", ended)
	f.input(last) // a retry succeeds, although the job has ended
	if got := f.output("job"); got != "file\none\ntwo\n" {
		t.Errorf("got %q", got)
	}
	if _, err := f.link.Input(f.ctx, Input{ID: "job", Key: "new", Data: []byte("late")}); !codec.InvalidArgument.Is(err) {
		t.Errorf("new input for an ended job: %v", err)
	}
}

func TestUnreadInputIsBounded(t *testing.T) {
	f := newFixture(t)
	job := f.shellJob("job", "exec sleep 600")
	job.OpenStdin = true
	f.link.Spawn(job)
	f.await("job", running)
	f.input(Input{ID: "job", Data: make([]byte, maxUnread)})
	if _, err := f.link.Input(f.ctx, Input{ID: "job", Data: []byte("x")}); !codec.ResourceExhausted.Is(err) {
		t.Errorf("got %v", err)
	}
}

func TestTerminalIsResizedBeforeItsInput(t *testing.T) {
	f := newFixture(t)
	job := f.shellJob("job", "read line; stty size")
	job.PTY = true
	f.link.Spawn(job)
	f.await("job", running)
	f.input(Input{ID: "job", Window: Window{Rows: 11, Cols: 77}, Data: []byte("\n")})
	report := f.await("job", ended)
	if got := f.output("job"); !strings.Contains(got, "11 77") || len(report.Resizes) != 1 {
		t.Errorf("got %q, and the resizes %v", got, report.Resizes)
	}
}

// The kernel sends SIGHUP to a terminal's processes when its session leader exits.
func TestTerminalOutputOnItsWayIsKept(t *testing.T) {
	f := newFixture(t)
	// The filter prints only once the shell has gone, as tee can.
	job := f.shellJob("job", `(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo it broke) & exit 1`)
	job.PTY = true
	f.link.Spawn(job)
	report := f.await("job", ended)
	if got := f.output("job"); got != "it broke\r\n" || !exitedWith(report, 1) || report.Outcome.Detail != "" {
		t.Errorf("got %q, %+v", got, report.Outcome)
	}
}

func TestTerminalIsHungUpAfterItsJob(t *testing.T) {
	f := newFixture(t)
	job := f.shellJob("job", `sleep 600 & echo $! $PPID`)
	job.PTY = true
	f.link.Spawn(job)
	report := f.await("job", ended)
	pids := strings.Fields(f.output("job"))
	if len(pids) != 2 || !exitedWith(report, 0) || report.Outcome.Detail != "" {
		t.Fatalf("got %q, %+v", pids, report.Outcome)
	}
	for _, text := range pids {
		pid, _ := strconv.Atoi(text)
		if proc.Identify(pid).Alive() {
			t.Errorf("process %d of %q is still running", pid, pids)
		}
	}
}

func TestTerminalJobGetsItsKeysAndSignals(t *testing.T) {
	const ctrlZ = 26
	for want, in := range map[string]Input{
		"SIGINT":  {ID: "job", Data: []byte{ctrlC}},
		"SIGKILL": {ID: "job", Signal: syscall.SIGKILL},
		"":        {ID: "job", Data: []byte{ctrlZ, ctrlD}}, // no shell could resume it, so it is not suspended
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			job := f.shellJob("job", "")
			job.Argv = []string{"/bin/cat"}
			job.PTY = true
			f.link.Spawn(job)
			f.await("job", running)
			f.input(in)
			if got := f.await("job", ended); got.Outcome.Signal != want || want == "" && !exitedWith(got, 0) {
				t.Errorf("got %+v", got.Outcome)
			}
		})
	}
}

func TestTerminalJobThatKillsItsParentLosesOnlyItself(t *testing.T) {
	f := newFixture(t)
	job := f.shellJob("job", "read line; kill -9 $PPID; exec sleep 600")
	job.PTY = true
	f.link.Spawn(job)
	f.await("job", running)
	f.input(Input{ID: "job", Data: []byte("\n")})
	if got := f.await("job", ended); got.Outcome.Cause != codec.Lost || got.Process.Alive() || !f.process.Alive() {
		t.Errorf("got %+v", got.Outcome)
	}
}
