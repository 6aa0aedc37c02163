package integration

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// serverHolds counts the messages of every stream that hold text, and the jobs in the work queues.
func serverHolds(t *testing.T, conn *nats.Conn, text string) (mentions int, backlog uint64) {
	t.Helper()
	js, err := jetstream.New(conn)
	check(t, err)
	streams := js.ListStreams(t.Context())
	for info := range streams.Info() {
		mentions += storedMentions(t, conn, subjects.Stream(info.Config.Name), text)
		if info.Config.Retention == jetstream.WorkQueuePolicy {
			backlog += info.State.Msgs
		}
	}
	check(t, streams.Err())
	return mentions, backlog
}

func withdrawnJobsLeave(t *testing.T, alice, runner *world, operator *nats.Conn) {
	t.Helper()
	const secret = "hunter2"
	queue := func(flags ...string) string {
		return alice.start("echo "+secret, append(flags, "--pool", "gpu", "--env", "TOKEN="+secret)...)
	}
	before := alice.start("true", "--pool", "gpu")
	stopped := queue()
	after := alice.start("true", "--pool", "gpu")
	mentions, backlog := serverHolds(t, operator, secret)
	equal(t, []any{mentions, backlog}, []any{1, uint64(3)})

	alice.kill("sidecar")
	alice.ok("stop", stopped)
	alice.ok("forget", stopped)
	alice.receives(queue("--queue_timeout_ms", "200"))
	mentions, _ = serverHolds(t, operator, secret)
	equal(t, mentions, 0)
	eventually(t, "only the other jobs are queued", func() bool {
		_, backlog := serverHolds(t, operator, secret)
		return backlog == 2
	})
	runner.ok("up", "--pool", "gpu")
	results := alice.collect(2)
	equal(t, []codec.Status{results[before].Status, results[after].Status}, []codec.Status{codec.Completed, codec.Completed})
	for path, data := range filesUnder(t, alice.home+"/broker") {
		if bytes.Contains(data, []byte(secret)) {
			t.Errorf("%s has the secret", path)
		}
	}
}

func TestWithdrawnPoolJobLeavesTheBroker(t *testing.T) {
	w := newWorld(t)
	withdrawnJobsLeave(t, w, w.as("runner"), w.bus())
}

func TestWithdrawnPoolJobLeavesAFleet(t *testing.T) {
	f := newFleet(t)
	withdrawnJobsLeave(t, f.member("alice", "--submit", "gpu"), f.member("runner", "--serve", "gpu"), f.dial("operator"))
}

func TestCheckpointDoesNotGrowWithAHubsPoolJobs(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	alice := s.machine("alice")
	conn := s.dial()
	s.machine("runner").ok("up", "--pool", "gpu")
	checkpointAfter := func(jobs int) uint64 {
		alice.ok("up")
		for i := range jobs {
			body := `{"command":"true","description":"x"}`
			if i%2 == 0 {
				body = fmt.Sprintf(`{"command":"true","description":"x","request_id":"%d/%d"}`, jobs, i)
			}
			_, err := conn.Request("jobcar.pool.gpu.alice", []byte(body), stepTimeout)
			check(t, err)
		}
		alice.collect(jobs)
		alice.ok("down")
		return streamInfo(t, conn, subjects.CheckpointStream).State.Bytes
	}
	few := checkpointAfter(10)
	if many := checkpointAfter(100); many > few+200 {
		t.Errorf("the checkpoints grew from %d to %d bytes", few, many)
	}
}

func TestForgottenPoolJobThatRanLeavesTheBroker(t *testing.T) {
	w := newWorld(t)
	w.start("true", "--pool", "unserved") // which keeps the block from being dropped whole
	w.ok("up", "--pool", "gpu")
	id := w.start("true", "--pool", "gpu", "--env", "TOKEN=hunter2")
	w.receives(id)
	w.ok("forget", id)
	eventually(t, "the secret has gone", func() bool {
		for _, data := range filesUnder(t, w.home+"/broker") {
			if bytes.Contains(data, []byte("hunter2")) {
				return false
			}
		}
		return true
	})
}
