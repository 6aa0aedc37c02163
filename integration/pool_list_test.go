package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// poolNamed returns one pool's row of the whole list.
func (w *world) poolNamed(name string, flags ...string) codec.Pool {
	w.t.Helper()
	for _, p := range reply[codec.PoolList](w, append([]string{"pool", "list"}, flags...)...).Pools {
		if p.Name == name {
			return p
		}
	}
	w.t.Fatalf("%s sees no pool %s", w.session, name)
	return codec.Pool{}
}

func poolFigures(p codec.Pool) string {
	return fmt.Sprintf("%d queued, %d running, %d runners", p.Queued, p.Running, p.Runners)
}

func (w *world) awaitBuildPool(figures string) {
	w.t.Helper()
	eventually(w.t, "the pool has "+figures, func() bool { return poolFigures(w.poolNamed("build")) == figures })
}

// poolListFollowsJobs takes a pool from before its first runner to after its last.
func poolListFollowsJobs(t *testing.T, hub, runner, watcher *world) {
	t.Helper()
	urgent := hub.gate()
	stopped := hub.start("true", "--pool", "build")
	hub.start("true", "--pool", "build")
	hub.ok("start", "--background", "--pool", "build", "--input", "{}")
	hub.start(urgent.wait(), "--pool", "build", "--priority", "high")
	hub.ok("stop", stopped)
	for range 2 { // the first read must take nothing from the queue
		p := watcher.poolNamed("build")
		equal(t, []any{poolFigures(p), p.Tasks, p.OldestMS > 0, p.Partial}, []any{"3 queued, 0 running, 0 runners", 1, true, false})
	}

	// The urgent job is started early, and on a fleet its message stays in the queue.
	runner.ok("up", "--pool", "build", "--pool_jobs", "1", "--agent", "mine=true")
	finish := urgent.reached()
	for _, w := range []*world{watcher, runner, hub} {
		w.awaitBuildPool("2 queued, 1 running, 1 runners")
		p := w.poolNamed("build", "--detail")
		equal(t, []any{p.Slots, p.Partial, p.Members[0].Session}, []any{1, false, runner.session})
		contains(t, strings.Join(p.Agents, " "), "mine")
	}

	task := reply[codec.WorkTakeReply](runner, "work", "take", "--pool", "build", "--wait", "1m").Tasks[0]
	watcher.awaitBuildPool("1 queued, 2 running, 1 runners")
	equal(t, watcher.poolNamed("build").Workers, 1)
	runner.ok("work", "finish", task.JobID, "--data", "1")

	drain := runner.spawn("drain")
	watcher.awaitBuildPool("1 queued, 1 running, 0 runners")
	equal(t, watcher.poolNamed("build").Draining, 1)
	finish()
	equal(t, drain.exitStatus(), 0)
	watcher.awaitBuildPool("1 queued, 0 running, 0 runners")
	runner.ok("up")
	hub.collect(4)
	watcher.awaitBuildPool("0 queued, 0 running, 1 runners")
	equal(t, watcher.poolNamed("build").OldestMS, 0)
	runner.kill("keeper", "sidecar")
	watcher.awaitBuildPool("0 queued, 0 running, 0 runners")
}

func TestPoolListOnTheBroker(t *testing.T) {
	w := newWorld(t)
	contains(t, w.ok("pool", "list"), `"pools":[]`)
	equal(t, poolFigures(w.poolNamed("unused", "--pool", "unused")), "0 queued, 0 running, 0 runners")
	w.fails(codec.InvalidArgument, "pool", "pool", "list", "--pool", "a.*")
	poolListFollowsJobs(t, w, w.as("runner"), w.as("watcher"))
	contains(t, raw(t, w.bus(), "alice.alice.pool_list", `{}`), `"name":"build","queued":0,"running":0,"runners":0,"oldest_ms":0`)
	list, err := w.client().Pools(t.Context(), codec.PoolListParams{})
	check(t, err)
	equal(t, len(list.Pools), 1)
}

func TestPoolListOnAFleet(t *testing.T) {
	for name, newServers := range map[string]func(*testing.T) *testFleet{
		"one server": newFleet,
		"a cluster":  func(t *testing.T) *testFleet { return newCluster(t) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newServers(t)
			poolListFollowsJobs(t, f.member("hub", "--submit", "build"), f.member("runner", "--serve", "build"), f.member("scaler", "--watch", "build"))
		})
	}
}

func TestPoolListShowsWhatEachMemberMaySee(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "build")
	bob := f.member("bob", "--submit", "build", "--submit", "gpu")
	alice.start("true", "--pool", "build")
	bob.start("true", "--pool", "build")
	bob.start("true", "--pool", "gpu")
	// A hub that publishes by itself uses the other stream.
	_, err := f.dial("bob").Request(subjects.Pool("build", "bob"), []byte(`{"command":"true","description":"x"}`), stepTimeout)
	check(t, err)

	own := alice.poolNamed("build")
	equal(t, []any{own.Queued, own.Partial}, []any{1, true})
	lacks(t, alice.ok("pool", "list"), "gpu")
	alice.fails(codec.PermissionDenied, "--watch gpu", "pool", "list", "--pool", "gpu")
	operator := f.machine("operator", f.Operator)
	equal(t, []int{operator.poolNamed("build").Queued, operator.poolNamed("gpu").Queued}, []int{3, 1})

	scaler := f.member("scaler", "--watch", "build")
	address := fmt.Sprint("127.0.0.1:", freePorts(t, 1)[0])
	scaler.ok("up", "--metrics", address)
	contains(t, scrape(t, "http://"+address+"/metrics"), "\njobcar_pools_readable 1\n",
		"\njobcar_pool_queued{pool=\"build\"} 3\n", "\njobcar_pool_runners{pool=\"build\"} 0\n", "\njobcar_pool_partial{pool=\"build\"} 0\n")
	scaler.fails(codec.PermissionDenied, "--serve build", "up", "--pool", "build")
	scaler.fails(codec.PermissionDenied, "--submit build", "start", "--background", "--pool", "build", "true")

	f.nodes[0].process.kill()
	eventually(t, "the figures are left out", func() bool {
		text := scrape(t, "http://"+address+"/metrics")
		return strings.Contains(text, "\njobcar_pools_readable 0\n") && !strings.Contains(text, "jobcar_pool_queued")
	})
}
