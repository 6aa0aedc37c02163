package keeper

import (
	"bytes"
	"os"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestNewSidecarGetsRunningAndUncollectedJobs(t *testing.T) {
	f := newFixture(t)
	f.link.Spawn(f.shellJob("running", "exec sleep 600"))
	process := f.await("running", running).Process
	for _, id := range []string{"collected", "uncollected"} {
		f.link.Spawn(f.shellJob(id, "exit 5"))
		f.await(id, ended)
	}
	f.link.Collect("collected")
	f.link.AwaitCollected(f.ctx)
	instance := f.link.Instance

	f.disconnect()
	f.attach()
	jobs := f.snapshot()
	if f.link.Instance != instance || len(jobs) != 2 || jobs["running"].Process != process || ended(jobs["running"]) || !exitedWith(jobs["uncollected"], 5) {
		t.Errorf("got %+v", f.link.Snapshot)
	}
}

func TestExitStatusOutlivesTheKeeperUntilCollected(t *testing.T) {
	f := newFixture(t)
	const id = "a-job-to-remember"
	f.link.Spawn(f.shellJob(id, "echo done; exit 6"))
	f.await(id, ended)
	for range 2 {
		f.replaceKeeper()
		if got := f.snapshot()[id]; !exitedWith(got, 6) {
			t.Fatalf("got %+v", got.Outcome)
		}
	}

	f.link.Collect(id)
	f.link.AwaitCollected(f.ctx)
	if stored, err := os.ReadFile(f.dir.Keeper().Path("journal")); err != nil || bytes.Contains(stored, []byte(id)) {
		t.Errorf("the journal still names the job, or cannot be read: %v", err)
	}
	f.replaceKeeper()
	if jobs := f.snapshot(); len(jobs) != 0 {
		t.Errorf("got %+v", jobs)
	}
}

// A power cut can keep the exit status and lose the output.
func TestExitStatusWithoutItsOutputIsLost(t *testing.T) {
	f := newFixture(t)
	f.link.Spawn(f.shellJob("job", "echo done"))
	f.await("job", ended)
	if err := os.Truncate(f.dir.Job("job").Ring(), 0); err != nil {
		t.Fatal(err)
	}
	f.replaceKeeper()
	if got := f.snapshot()["job"].Outcome; got == nil || got.Cause != codec.Lost {
		t.Errorf("got %+v", got)
	}
}

func TestShutdownStopsJobsAndKeepsTheirStatus(t *testing.T) {
	f := newFixture(t)
	f.link.Spawn(f.shellJob("job", "exec sleep 600"))
	process := f.await("job", running).Process
	f.link.SetCloseMode(Shutdown)
	f.disconnect()
	f.awaitKeeperExit()
	f.attach()
	if got := f.snapshot()["job"].Outcome; process.Alive() || got == nil || got.Cause != codec.Stopped {
		t.Errorf("got %+v", got)
	}
}
