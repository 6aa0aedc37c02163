package integration

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

// sharingPool is a fleet's pool that has had a runner, and has none now. So the jobs that
// alice queues together share messages, and wait.
type sharingPool struct {
	*testFleet
	alice, runner *world
	messages      func() uint64 // in the queue
}

func newSharingPool(t *testing.T) sharingPool {
	t.Helper()
	f := newFleet(t)
	p := sharingPool{testFleet: f, alice: f.member("alice", "--submit", "build"), runner: f.member("runner", "--serve", "build")}
	operator := f.dial("operator")
	p.messages = func() uint64 { return streamInfo(t, operator, subjects.QueuedStream).State.Msgs }
	p.runner.ok("up", "--pool", "build")
	p.alice.receives(p.alice.start("true", "--pool", "build"))
	p.runner.ok("drain")
	return p
}

func (p sharingPool) awaitEmptyQueue() {
	eventually(p.t, "the queue is empty", func() bool { return p.messages() == 0 })
}

func TestSharedJobsRunOnceOnSeveralRunnersAfterAMove(t *testing.T) {
	p := newSharingPool(t)
	jobs, numbers := p.alice.numberedJobs(80)
	ids := p.alice.startGroup("g", p.alice.jobsFile(jobs...), "--pool", "build")
	if stored := p.messages(); stored > 40 {
		t.Fatalf("80 jobs take %d messages", stored)
	}
	p.alice.loseMachine()

	moved := p.member("alice", "--submit", "build")
	equal(t, reply[codec.StopReply](moved, "stop", ids[79]).Job.Status, codec.Cancelled)
	equal(t, p.runner.poolNamed("build").Queued, 79)
	p.runner.ok("up", "--pool", "build", "--pool_jobs", "1")
	p.member("second", "--serve", "build").ok("up", "--pool", "build", "--pool_jobs", "3")
	status, results := moved.waitGroup("g")
	equal(t, status, codec.GroupStatus{Group: "g", Done: true, Total: 80, Completed: 79, Cancelled: 1})
	equal(t, inAnyOrder(idsOfResults(results)), inAnyOrder(ids))
	equal(t, inAnyOrder(strings.Fields(readFile(t, p.alice.path("ran")))), inAnyOrder(numbers[:79]))
	p.awaitEmptyQueue()
}

func TestStoppedGroupLeavesNoSharedMessage(t *testing.T) {
	p := newSharingPool(t)
	jobs, _ := p.alice.numberedJobs(80)
	p.alice.startGroup("g", p.alice.jobsFile(jobs...), "--pool", "build")
	p.alice.ok("group", "stop", "g")
	status, _ := p.alice.waitGroup("g")
	equal(t, status.Cancelled, 80)
	p.awaitEmptyQueue()
}

func TestJobWithVariablesSharesNoMessage(t *testing.T) {
	p := newSharingPool(t)
	p.awaitEmptyQueue()
	jobs, _ := p.alice.numberedJobs(20)
	p.alice.startGroup("g", p.alice.jobsFile(jobs...), "--pool", "build", "--env", "TOKEN=hunter2")
	equal(t, p.messages(), 20)
}

func TestSharedJobsRunOnceThroughCrashes(t *testing.T) {
	p := newSharingPool(t)
	p.alice.arm(fault.GroupHalfStarted)
	jobs, numbers := p.alice.numberedJobs(80)
	p.alice.startGroup("g", p.alice.jobsFile(jobs...), "--pool", "build", "--request_id", "once")
	equal(t, p.alice.fired(fault.GroupHalfStarted), true)

	p.runner.arm(fault.PoolJobClaimed)
	_, _ = p.runner.try("up", "--pool", "build", "--pool_jobs", "8") // it may die before it answers
	eventually(t, "the crash", func() bool { return p.runner.fired(fault.PoolJobClaimed) })
	p.runner.ok("up", "--pool", "build", "--pool_jobs", "8")
	status, _ := p.alice.waitGroup("g")
	equal(t, status.Completed, 80)
	equal(t, inAnyOrder(strings.Fields(readFile(t, p.alice.path("ran")))), inAnyOrder(numbers))
}

func TestQuickPoolJobShowsItsProcessWithoutItsRunner(t *testing.T) {
	f := newFleet(t)
	alice, runner := f.member("alice", "--submit", "build"), f.member("runner", "--serve", "build")
	id := alice.start("echo $$", "--pool", "build")
	alice.ok("down") // so that it hears of nothing but the result
	runner.ok("up", "--pool", "build")
	eventually(t, "it is taken", func() bool { return runner.poolNamed("build").Queued == 0 })
	runner.ok("drain")
	result := alice.receives(id).Results[0]
	job := alice.get(id)
	equal(t, []any{codec.OrZero(job.PID), job.CommandArgv[1:]}, []any{decode[int](t, result.Result), []string{"-c", "echo $$"}})
}
