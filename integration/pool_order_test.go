package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/fault"
)

// queueNamed queues jobs that each add their name to a file. A name may end in :PRIORITY.
func (w *world) queueNamed(file, names string) {
	w.t.Helper()
	for _, word := range strings.Fields(names) {
		name, priority, given := strings.Cut(word, ":")
		flags := []string{"--pool", "build"}
		if given {
			flags = append(flags, "--priority", priority)
		}
		w.start("echo "+name+" >>"+file, flags...)
	}
}

func TestPoolRunsByPriorityAndInTurns(t *testing.T) {
	for name, newServers := range map[string]func(*testing.T) *testFleet{
		"one server": newFleet,
		"a cluster":  func(t *testing.T) *testFleet { return newCluster(t) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newServers(t)
			alice := f.member("alice", "--submit", "build")
			bob := f.member("bob", "--submit", "build")
			runner := f.member("runner", "--serve", "build")
			ran := alice.path("ran")
			alice.queueNamed(ran, "a0:low a1 a2 a3 a4")
			bob.queueNamed(ran, "b1 b2 b3:high")
			// The order does not depend on the callers' being there.
			alice.ok("down")
			bob.ok("down")
			runner.ok("up", "--pool", "build", "--pool_jobs", "1")
			eventually(t, "all have run", func() bool { return strings.Contains(readIfThere(ran), "a0") })
			equal(t, strings.Join(strings.Fields(readFile(t, ran)), " "), "b3 a1 b1 a2 b2 a3 a4 a0")
			alice.collect(5)
			bob.collect(3)
		})
	}
}

func TestJobTakenEarlyRunsOnceThroughACrash(t *testing.T) {
	for _, point := range []fault.Point{fault.PoolJobClaimed, fault.PoolJobStarted} {
		t.Run(string(point), func(t *testing.T) {
			f := newFleet(t)
			alice := f.member("alice", "--submit", "build")
			runner := f.member("runner", "--serve", "build")
			ran := alice.path("ran")
			alice.queueNamed(ran, "first urgent:high")
			runner.arm(point)
			_, _ = runner.try("up", "--pool", "build", "--pool_jobs", "1") // it may die before it answers
			eventually(t, "the crash", func() bool { return runner.fired(point) })
			runner.ok("up", "--pool", "build", "--pool_jobs", "1")
			alice.collect(2)
			alice.queueNamed(ran, "last") // by now the queue has delivered the urgent one too
			alice.collect(1)
			equal(t, strings.Count(readFile(t, ran), "urgent"), 1)
		})
	}
}

func readIfThere(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}
