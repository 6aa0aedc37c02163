package integration

import "testing"

func TestConsumedPatchIsAppliedAfterAMove(t *testing.T) {
	f := newFleet(t)
	old := f.member("alice").inRepo("echo one >a")
	f.member("runner").ok("up", "--allow", "alice")
	id := old.start("echo two >>a", "--worktree", "--on", "runner")
	old.receives(id)
	old.loseMachine()
	purgeResults(t, f.dial("operator"))

	moved := f.member("alice").inRepo("echo one >a")
	moved.ok("up")
	moved.ok("apply", id)
	equal(t, readFile(t, moved.path("a")), "one\ntwo\n")
}
