package integration

import (
	"net"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestARefusedUpLeavesTheRunnerAsItWas(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	runner := f.member("runner")
	runner.with("SECRET=kept").ok("up", "--allow", "alice", "--pass_env", "SECRET")
	before := runner.service("sidecar")
	runner.fails(codec.PermissionDenied, "pool gpu", "up", "--pool", "gpu")
	runner.fails(codec.PermissionDenied, "is for session alice", "up", "--creds", f.path("fleet/alice.creds"))
	equal(t, runner.service("sidecar"), before)

	// Only a real start finds this out.
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer func() { _ = taken.Close() }()
	runner.fails(codec.InvalidArgument, "metrics", "up", "--metrics", taken.Addr().String())
	equal(t, alice.receives(alice.start("echo $SECRET", "--on", "runner")).Results[0].Result, "kept\n")
}
