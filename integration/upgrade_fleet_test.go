//go:build slow

package integration

import (
	"strconv"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// TestReleasedFleetUpgradesByTheDocumentedSteps follows "Upgrading" in docs/fleet.md, with
// results pending and jobs running and queued throughout.
func TestReleasedFleetUpgradesByTheDocumentedSteps(t *testing.T) {
	admin := newWorld(t)
	f := initFleet(admin.released(), "--listen", "127.0.0.1:"+strconv.Itoa(freePorts(t, 1)[0]))
	f.startNodes()
	hub, runner := f.member("hub", "--submit", "gpu"), f.member("runner", "--serve", "gpu")
	oldHub := hub.released()
	runner.released().ok("up", "--allow", "hub", "--pool", "gpu", "--pool_jobs", "1")
	large := newLeavings(admin, 100_000)
	stdin := strings.Repeat("i", 200_000) // the release keeps this much with the owner

	dead := oldHub.finished(large.command, "--on", "runner")
	oldHub.ok("session", "new")
	eventually(t, "there is a dead letter", func() bool { return len(oldHub.dead()) == 1 })
	pending := oldHub.finished(large.command, "--pool", "gpu")
	g := admin.gate()
	running := oldHub.start(g.wait()+"; "+large.command, "--pool", "gpu") // it takes the one slot
	open := g.reached()
	queued := oldHub.start(`echo $KEPT; wc -c | tr -d ' '`, "--pool", "gpu", "--env", "KEPT=env", "--stdin_file", hub.write("stdin", []byte(stdin)))

	// Step 1: the binaries.
	hub.ok("up")
	runner.ok("up")
	queuedMidway := hub.start(`echo $KEPT`, "--pool", "gpu", "--env", "KEPT=midway")
	unshipped := hub.finished(large.command, "--on", "runner")
	contains(t, reply[codec.Result](hub, "result", unshipped).Omitted, "only its runner", "jobcar fleet creds")
	hub.fails(codec.PermissionDenied, "jobcar fleet creds", "start", "--on", "runner", "--file", hub.path("stdin"), "true", "too early")

	// Step 2: the runners' credentials.
	f.world = admin
	runner.ok("up", "--creds", f.creds("runner", "--serve", "gpu"))
	shippedMidway := hub.finished(large.command, "--on", "runner")
	large.wantWhole(hub, reply[codec.Result](hub, "result", shippedMidway))

	// Step 3: everyone else's.
	hub.ok("up", "--creds", f.creds("hub", "--submit", "gpu"))
	withFile := hub.start(`wc -c <$JOBCAR_INPUTS/stdin | tr -d ' '`, "--pool", "gpu", "--file", hub.path("stdin"), "--priority", "high")
	open()
	hub.ok("adopt", dead)
	results := hub.collect(8)
	large.wantWhole(hub, results[dead])
	large.wantWhole(hub, results[pending])
	equal(t, string(results[unshipped].Structured.Data) == large.data, true)
	wantExit(t, results[queued], 0, "env\n200000\n")
	wantExit(t, results[queuedMidway], 0, "midway\n")
	wantExit(t, results[withFile], 0, "200000\n")

	// Step 4: the keepers.
	runner.ok("down")
	runner.ok("up")
	withSecret := hub.start(`printf %s "$TOKEN" | tr a-z A-Z`, "--pool", "gpu", "--secret", "TOKEN=a-long-secret")
	wantExit(t, hub.receives(withSecret).Results[0], 0, "A-LONG-SECRET")

	runner.destroyRunner()
	for _, id := range []string{running, shippedMidway} {
		large.wantWhole(hub, reply[codec.Result](hub, "result", id))
	}
	hub.inboxIsEmpty()
}
