package integration

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

func TestAgentIsResumedByOneOfManyAtOnce(t *testing.T) {
	f := newFleet(t)
	runner := f.member("runner").withScriptedAgent("--allow", "bob")
	bob := f.member("bob")
	first := bob.runAgent("say one", "--on", "runner")
	conn := f.dial("bob")
	start := fmt.Appendf(nil, `{"resume":%q,"prompt":"wait %s","background":true}`, first.JobID, runner.gate().path)
	var replies [8]string
	var requests sync.WaitGroup
	for i := range replies {
		requests.Go(func() {
			if raw, err := conn.Request(subjects.Request("runner", "bob", "start"), start, stepTimeout); err == nil {
				replies[i] = string(raw.Data)
			}
		})
	}
	requests.Wait()
	started := 0
	for _, text := range replies {
		if decode[codec.Failure](t, text).Error == nil {
			started++
		} else {
			wantFailure(t, text, codec.InvalidArgument, "still has that conversation")
		}
	}
	equal(t, started, 1)
}

func TestAgentsFromAPoolAreResumedAsAGroup(t *testing.T) {
	f := newFleet(t)
	runner := f.member("runner", "--serve", "build").withScriptedAgent("--pool", "build")
	alice := f.member("alice", "--submit", "build")
	check(t, os.WriteFile(alice.path("input"), nil, 0o600))
	one := alice.runAgent("say one", "--pool", "build", "--file", "input") // so it has a directory of its own
	alice.runAgent("say two", "--pool", "build", "--agent_id", "coder")
	writeJobs := func(lines string) { check(t, os.WriteFile(alice.path("jobs"), []byte(lines), 0o600)) }

	writeJobs(fmt.Sprintf(`{"resume":%q}`+"\n"+`{"agent":"scripted","on":"runner"}`, one.JobID))
	alice.fails(codec.PermissionDenied, "--allow", "group", "start", "mixed", "--jobs", "jobs", "--prompt", "recall")

	writeJobs(fmt.Sprintf(`{"resume":%q}`+"\n"+`{"resume":"coder","pool":"build"}`, one.JobID))
	ids := reply[codec.GroupStartReply](alice, "group", "start", "again", "--jobs", "jobs", "--prompt", "recall").JobIDs
	alice.kill("sidecar")
	results := alice.collect(2)
	equal(t, []string{results[ids[0]].Result, results[ids[1]].Result}, []string{"say one\n", "say two\n"})

	runner.ok("down")
	alice.fails(codec.Unavailable, "nothing was started on runner", "group", "start", "late", "--jobs", "jobs", "--prompt", "recall")
}
