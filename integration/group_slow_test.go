//go:build slow

package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestDecidedGroupDoesNotWaitForARunnerThatIsGone(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	runner := f.member("runner")
	runner.ok("up", "--allow", "alice")
	remote, local := alice.gate(), alice.gate()
	file := alice.jobsFile(object{"command": remote.wait(), "on": "runner", "max_attempts": 3}, local.wait())
	ids := alice.startGroup("race", file, "--until", "first_success")
	defer remote.reached()()
	runner.loseMachine()
	local.open()

	status, results := alice.waitGroup("race")
	equal(t, status, codec.GroupStatus{Group: "race", Done: true, Total: 2, Completed: 1, Failed: 1})
	equal(t, idsOfResults(results), ids)
	equal(t, results[0].Cause, codec.Lost)
}
