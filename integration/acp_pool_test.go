package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestAgentsJobGoesToTheRunnerThatHasTheAgent(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "build")
	able := f.member("able", "--serve", "build").withScriptedAgent("--pool", "build", "--pool_jobs", "1")
	g := able.gate()
	alice.startAgent("wait "+g.path, "--pool", "build")
	open := g.reached()

	// Only this runner has room, so the queue delivers both jobs to it, in order.
	f.member("plain", "--serve", "build").ok("up", "--pool", "build", "--pool_jobs", "1")
	id := alice.startAgent("spell JOBCAR_RUNNER", "--pool", "build")
	alice.receives(alice.start("true", "--pool", "build"))
	open()
	equal(t, alice.collect(2)[id].Result, "able")

	r := alice.runAgent("hello", "--agent", "nobody", "--pool", "build")
	equal(t, r.Cause, codec.SpawnFailed)
	contains(t, *r.Detail, "there is no agent")
}
