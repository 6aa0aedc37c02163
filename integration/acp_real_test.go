//go:build harnesses && !race

package integration

import (
	"path/filepath"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestRealAgentAsAJob(t *testing.T) {
	for _, a := range []realAgent{realClaude, realCodex, realGemini, realOpencode, realPi} {
		t.Run(a.name, func(t *testing.T) {
			s := a.stage(newWorld(t))
			s.commitProject()
			first := a.doesATask(s)
			a.isResumed(s, first)
			if a.logOut != nil {
				a.logOut(s)
				r := s.runAgent("hello", "--agent", a.name, "--permit", "all", "--working_dir", "project")
				equal(t, r.Cause, codec.AgentFailed)
				contains(t, *r.Detail, "is not logged in")
			}
		})
	}
}

func TestRealAgentOpencodeWithoutItsPlugin(t *testing.T) {
	s := realOpencode.stage(newWorld(t, "OPENCODE_PURE=1"))
	s.write("project/opencode.json", object{"permission": object{"bash": "allow"}, "agent": object{"build": object{"permission": object{"read": "allow"}}}})
	s.showAgentOnFailure(s.startAgent("hello", "--agent", "opencode", "--working_dir", "project"))
	s.model.next(`"name":"read"`).has(0, `"name":"bash"`, `"name":"write"`).endTurn()
}

// doesATask has all that one launch of an agent can show.
func (a realAgent) doesATask(s *stage) codec.Result {
	t, m := s.t, s.model
	asks := a.name != "pi"
	permit := codec.PermitEdits
	if !asks {
		permit = codec.PermitAll
	}
	s.write("schema.json", object{"type": "object", "required": []string{"count"}})
	id := s.startAgent("greet me", "--agent", a.name, "--permit", permit, "--worktree", "--working_dir", "project",
		"--schema", "schema.json", "--notify_on", "HALFWAY")
	s.showAgentOnFailure(id)
	dir := s.get(id).WorkingDir

	t.Log("it takes a follow-up, and says nothing but what its model does, in one conversation")
	q := m.next("greet me")
	s.ok("hub", "send", id, "write the file")
	q.call(says("Hello."))
	q = m.next("Hello.", "write the file")
	if a.name != "codex" { // it first warns that it does not know the model
		contains(t, s.ok("read", "history://"+id), "## assistant\n\nHello.\n\n## user")
	}

	t.Log("a watch sees its progress, and it edits while the sidecar is dead")
	q.call(says("HALFWAY there.\n"), a.write(dir+"/one", "first"))
	contains(t, s.ok("inbox", "--wait_ms", "60000"), "message: HALFWAY there.")
	q = m.next()
	s.kill("sidecar")
	q.call(a.write(dir+"/two", "second"))
	q = m.next()

	var wantRefused []string
	if asks {
		t.Log("it is refused a command and an edit, and goes on")
		q.call(a.run("touch ran"))
		m.next().call(a.write(dir+"/.mcp.json", "{}"))
		q = m.next()
		wantRefused = []string{"execute", "edit"}
	}

	t.Log("it is asked once more for its schema")
	s.ok("list") // this starts a sidecar
	q.call(says("I wrote two."))
	m.next("could not be used").call(says(`{"count":2}`))
	r := s.receives(id).Results[0]
	equal(t, []any{r.Status, r.StopReason, r.Structured.Data}, []any{codec.Completed, "end_turn", codec.RawJSON(`{"count":2}`)})
	var refused []string
	for _, refusal := range r.Refused {
		refused = append(refused, refusal.Kind)
	}
	equal(t, refused, wantRefused)
	equal(t, reported{r.Usage.TotalTokens > 0, r.Usage.ContextUsed > 0, r.Usage.Cost > 0}, a.usage)
	lacks(t, s.ok("logs", id), "Method not found")
	s.appliesExactly(id, "one", "two")
	equal(t, readFile(t, s.path("project/two")), "second\n")
	return r
}

func (a realAgent) isResumed(s *stage, first codec.Result) {
	t, m := s.t, s.model
	t.Log("it is resumed with its memory, and asks again")
	permit := codec.PermitAsk
	if a.name == "pi" {
		permit = codec.PermitAll
	}
	id := reply[codec.StartReply](s.world, "start", "--background", "--resume", first.JobID, "--prompt", "one more", "--permit", permit).JobID
	s.showAgentOnFailure(id)
	q := m.next("I wrote two.", "one more")
	if a.name == "opencode" { // what its user denies is not even asked about
		q.has(0, `"name":"webfetch"`).call(a.run("touch denied"))
		q = m.next("a rule which prevents")
	}
	q.call(a.run("touch three"))
	if permit == codec.PermitAsk {
		contains(t, s.question().Text, "touch three")
		s.ok("hub", "send", id, "allow")
	}
	m.next().call(says("Done."))
	r := s.receives(id).Results[0]
	equal(t, []any{r.Status, r.Result, r.AgentSession}, []any{codec.Completed, "Done.", first.AgentSession})
	lacks(t, s.ok("read", "history://"+id), "I wrote two.")
	s.appliesExactly(id, "three")
}

// appliesExactly applies a job's patch in the project. It must change just these files.
func (s *stage) appliesExactly(id string, files ...string) {
	s.t.Helper()
	inProject := *s.world
	inProject.dir = filepath.Join(s.dir, "project")
	equal(s.t, reply[codec.ApplyReply](&inProject, "apply", id).Files, files)
}
