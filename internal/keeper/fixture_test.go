package keeper

import (
	"context"
	"math"
	"os"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/ring"
)

// The test binary is also the keeper: importing this package lets it be launched as one.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testTimeout only ends a test that would otherwise hang.
const testTimeout = time.Minute

// fixture plays the sidecar of a real keeper process, in a temporary home.
type fixture struct {
	t   *testing.T
	ctx context.Context
	dir home.Session

	link      *Link
	process   proc.ID // the keeper's
	reports   chan Report
	outputs   chan string
	listening chan struct{} // closed when Listen has returned
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	dir, err := home.Home(t.TempDir() + "/home").Create("test")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, dir: dir}
	f.attach()
	t.Cleanup(func() {
		f.link.SetCloseMode(Shutdown)
		f.disconnect()
		f.awaitKeeperExit()
	})
	return f
}

// attach connects as a new sidecar, which starts a keeper if there is none.
func (f *fixture) attach() {
	f.t.Helper()
	link, err := Attach(f.ctx, f.dir.Keeper(), nil)
	if err != nil {
		f.t.Fatal(err)
	}
	f.link = link
	f.process, _ = f.dir.Keeper().Holder()
	f.reports = make(chan Report, 1000)
	f.outputs = make(chan string, 1000)
	f.listening = make(chan struct{})
	go func() {
		defer close(f.listening)
		_ = link.Listen(func(r Report) { f.reports <- r }, func(id string) { f.outputs <- id })
	}()
}

// disconnect looks to the keeper like the death of its sidecar.
func (f *fixture) disconnect() {
	f.link.Close()
	<-f.listening
}

func (f *fixture) awaitKeeperExit() {
	f.t.Helper()
	if err := proc.Until(f.ctx, func() bool { return !f.process.Alive() }); err != nil {
		f.process.Signal(syscall.SIGKILL)
		f.t.Fatal("the keeper did not exit")
	}
}

// replaceKeeper kills the keeper, and attaches to a new one.
func (f *fixture) replaceKeeper() {
	f.t.Helper()
	f.process.Signal(syscall.SIGKILL)
	f.awaitKeeperExit()
	f.disconnect()
	f.attach()
}

// shellJob describes a job that runs a script.
func (f *fixture) shellJob(id, script string) Spawn {
	return Spawn{
		ID:        id,
		Argv:      []string{"/bin/sh", "-c", script},
		Env:       "PATH=" + os.Getenv("PATH") + "\x00" + proc.JobVariable + "=" + id,
		Dir:       string(f.dir),
		MaxOutput: 1 << 20,
		Grace:     100 * time.Millisecond,
	}
}

// await returns the job's next report that satisfies the condition. It drops other reports.
func (f *fixture) await(id string, condition func(Report) bool) Report {
	f.t.Helper()
	for {
		select {
		case report := <-f.reports:
			if report.ID == id && condition(report) {
				return report
			}
		case <-f.ctx.Done():
			f.t.Fatalf("job %s did not reach the expected state", id)
		}
	}
}

func running(r Report) bool { return r.Process.PID != 0 }
func ended(r Report) bool   { return r.Outcome != nil }

// awaitOutput waits for the job's first output, and returns that.
func (f *fixture) awaitOutput(id string) string {
	f.t.Helper()
	f.link.Watch(id, 0)
	select {
	case got := <-f.outputs:
		if got != id {
			f.t.Fatalf("got output of %s, want %s", got, id)
		}
	case <-f.ctx.Done():
		f.t.Fatalf("job %s printed nothing", id)
	}
	return f.output(id)
}

func (f *fixture) output(id string) string {
	f.t.Helper()
	chunk, err := ring.Read(f.dir.Job(id).Ring(), 0, math.MaxInt64)
	if err != nil {
		f.t.Fatal(err)
	}
	return string(chunk.Data)
}

func (f *fixture) input(in Input) (offset int64) {
	f.t.Helper()
	offset, err := f.link.Input(f.ctx, in)
	if err != nil {
		f.t.Fatal(err)
	}
	return offset
}

// snapshot returns the jobs that the keeper listed at the latest attach, by id.
func (f *fixture) snapshot() map[string]Report {
	jobs := map[string]Report{}
	for _, report := range f.link.Jobs {
		jobs[report.ID] = report
	}
	return jobs
}

func exitedWith(r Report, code int) bool {
	return ended(r) && r.Outcome.Cause == codec.Exited && *r.Outcome.ExitCode == code
}
