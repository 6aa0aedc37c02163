//go:build slow

package integration

import (
	"os"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
)

func TestPoolJobRunsOnceThroughALaterCrash(t *testing.T) {
	crashPoolRunnerAt(t, fault.StartRecorded, fault.PoolJobStarted)
}

func TestRunnerWithANewHomeDoesNotRunItsClaimAgain(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	old := f.member("runner", "--serve", "gpu")
	old.ok("up", "--pool", "gpu")
	keeper := old.service("keeper")
	g := alice.gate()
	// This stops the keeper from restarting the sidecar.
	check(t, os.Remove(old.sessionDir().Sidecar().Path("launch")))
	check(t, os.Mkdir(old.sessionDir().Sidecar().Path("launch"), 0o700))
	old.arm(fault.PoolJobStarted)
	id := alice.start("echo ran >>"+alice.path("ran")+"; "+g.wait(), "--pool", "gpu")
	defer g.reached()()
	eventually(t, "the runner dies", func() bool { return old.fired(fault.PoolJobStarted) && !old.service("sidecar").Alive() })
	keeper.Signal(syscall.SIGKILL)
	f.member("runner", "--serve", "gpu").ok("up", "--pool", "gpu")
	equal(t, []any{alice.receives(id).Results[0].Cause, readFile(t, alice.path("ran"))}, []any{codec.Lost, "ran\n"})
}

func TestOneCallerCannotFillAPool(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	alice := s.machine("alice")
	bob := s.machine("bob")
	first := alice.start("echo first", "--pool", "gpu")
	conn, err := nats.Connect(s.url)
	check(t, err)
	defer conn.Close()
	for range bus.MaxPooled - 1 {
		_, err := conn.Request("jobcar.pool.gpu.alice", nil, stepTimeout)
		check(t, err)
	}
	alice.fails(codec.ResourceExhausted, "10000 messages", "start", "true", "one too many", "--pool", "gpu")
	equal(t, reply[codec.JobList](alice, "list").Total, 1)
	bob.start("true", "--pool", "gpu")
	s.machine("runner").ok("up", "--pool", "gpu")
	alice.receives(first)
}
