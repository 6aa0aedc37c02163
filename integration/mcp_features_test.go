package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// start calls job_start with arguments that need no command.
func (p *mcpPeer) start(args object) mcpJob {
	p.w.t.Helper()
	texts := p.blocks("job_start", args)
	job := decode[mcpJob](p.w.t, texts[0])
	job.text = strings.Join(texts, "\n")
	return job
}

func TestMCPAgentInAPoolReturnsAPatch(t *testing.T) {
	w := newWorld(t).inRepo("echo old >kept.txt")
	w.as("runner").withScriptedAgent("--pool", "coders")
	p := w.mcp()
	job := p.start(object{"agent": "scripted", "prompt": "edit made.txt\nsay done", "permit": "edits", "worktree": true, "pool": "coders"})
	contains(t, job.text, `"status":"completed"`, `"patch":{`, "\ndone")
	lacks(t, job.text, "agent_session")
	equal(t, w.hasFile("made.txt"), false)
	contains(t, p.call("read", object{"uri": "patch://" + job.JobID}), "+++ b/made.txt")
	equal(t, p.call("job_apply", object{"job_id": job.JobID}), `{"files":["made.txt"]}`)
	equal(t, w.hasFile("made.txt"), true)
	contains(t, p.call("job_apply", object{"job_id": job.JobID}), "has this patch already")
	contains(t, p.start(object{"resume": job.JobID, "prompt": "say again"}).text, `"status":"completed"`, "\nagain")
}

func TestMCPFilesAndSecrets(t *testing.T) {
	w := newWorld(t)
	w.env = append(w.env, "TOKEN=hunter2-hunter2")
	check(t, os.WriteFile(w.path("in.txt"), []byte("given\n"), 0o600))
	p := w.mcp()
	job := p.run(`cp $JOBCAR_INPUTS/in.txt $JOBCAR_ARTIFACTS/out.txt; echo $TOKEN ${#TOKEN} ${#OTHER}`, object{"file": "in.txt", "secret": []string{"TOKEN", "OTHER=abcdefgh"}})
	contains(t, job.text, `"files":[{"name":"out.txt","size":6}]`, " 15 8\n")
	lacks(t, job.text+p.call("job_get", object{"job_id": job.JobID}), "hunter2")
	equal(t, p.call("read", object{"uri": "artifact://" + job.JobID + "/out.txt"}), "given\n")
	equal(t, p.call("job_fetch", object{"job_id": job.JobID, "to": "got"}), `{"files":[{"name":"out.txt","size":6}]}`)
	equal(t, readFile(t, w.path("got/out.txt")), "given\n")
	p.fails(codec.InvalidArgument, "already has", "job_fetch", object{"job_id": job.JobID, "to": "got"})
	p.fails(codec.InvalidArgument, `no variable "UNSET"`, "job_start", object{"command": "true", "description": "x", "secret": "UNSET"})

	retried := p.run(`test $JOBCAR_ATTEMPT = 2`, object{"after": job.JobID, "max_attempts": 2, "retry_on": "failed", "priority": "high"})
	contains(t, retried.text, `"attempts":2`, `"status":"completed"`)
}

func TestMCPStartsAWorkersTask(t *testing.T) {
	w := newWorld(t)
	p := w.mcp()
	id := p.start(object{"input": object{"n": 7}, "pool": "sums", "background": true}).JobID
	worker := w.as("worker")
	contains(t, worker.ok("work", "take", "--pool", "sums", "--wait_ms", "60000"), id, `"n":7`)
	worker.ok("work", "finish", id, "--data", `{"sum":28}`)
	contains(t, p.call("job_wait", object{"job_id": id}), `"data":{"sum":28}`)
}

func TestMCPGroups(t *testing.T) {
	w := newWorld(t)
	p := w.mcp()
	whole := p.call("job_start", object{"command": "echo $N", "env": object{"N": "one"}, "jobs": []any{object{}, object{"env": object{"N": 2}}, "echo three; exit 1"}})
	contains(t, whole, `"completed":2`, `"done":true`, `"failed":1`, "\none\n", "\n2\n", "\nthree\n")

	p.fails(codec.InvalidArgument, `line 2: unknown parameter "files"`, "job_start", object{"jobs": []any{"touch ran", object{"command": "true", "files": []any{}}}})
	equal(t, w.hasFile("ran"), false)

	args := object{"group": "slow", "background": true, "request_id": "once", "jobs": `[{"command":"echo quick"},{"command":"exec sleep 600"}]`}
	started := p.call("job_start", args)
	withinBudget(t, "a group of two", len(started), 135)
	equal(t, p.call("job_start", args), started)
	contains(t, p.call("job_wait", object{"group": "slow", "timeout_ms": 1}), `"done":false`, `"timed_out":true`)
	eventually(t, "the first has ended", func() bool { return strings.Contains(p.call("job_get", object{"group": "slow"}), `"completed":1`) })
	stopped := p.call("job_stop", object{"group": "slow"}) + p.call("job_wait", object{"group": "slow"})
	contains(t, stopped, `"cancelled":1`, `"done":true`)
	equal(t, strings.Count(stopped, "\nquick\n"), 1)
}

// A plugin that does not say what it has judged gets no further than a plain command.
func TestMCPRefusesWhatAPluginCannotCheck(t *testing.T) {
	w := newWorld(t)
	p := w.mcp("--harness", "pi")
	from := object{"session_id": "one", "cwd": w.dir}
	check(t, os.WriteFile(w.path("in.txt"), nil, 0o600))
	for name, value := range (object{"file": "in.txt", "secret": "A=b", "jobs": []string{"touch ran"}}) {
		p.fails(codec.PermissionDenied, "too old", "job_start", object{"_jobcar": from, "command": "touch ran", "description": "x", name: value})
	}
	p.fails(codec.PermissionDenied, "too old", "job_start", object{"_jobcar": from, "agent": "codex", "prompt": "go"})
	equal(t, w.hasFile("ran"), false)
	id := p.run("touch $JOBCAR_ARTIFACTS/out", object{"_jobcar": from}).JobID
	p.fails(codec.PermissionDenied, "too old", "job_fetch", object{"_jobcar": from, "job_id": id, "to": "got"})
	equal(t, w.hasFile("got"), false)
}

func TestMCPGroupComesToAHarnessOnce(t *testing.T) {
	w := newWorld(t).as("")
	chat := w.chat("one")
	p := w.mcp("--harness", "claude")
	from := object{"session_id": "one", "cwd": w.dir}
	g := w.gate()
	p.call("job_start", object{"_jobcar": from, "group": "pair", "background": true, "jobs": []string{"echo first-$((1+1))", g.wait() + "; echo last-$((1+1))"}})
	counts := func(want string) func() bool {
		return func() bool {
			return strings.Contains(p.call("job_get", object{"_jobcar": from, "group": "pair"}), want)
		}
	}
	eventually(t, "the first has ended", counts(`"completed":1`))
	equal(t, chat.on("PostToolBatch"), "")
	g.open()
	eventually(t, "the group is done", counts(`"done":true`))
	var notice string
	eventually(t, "the notice comes", func() bool {
		notice = chat.on("PostToolBatch")
		return notice != ""
	})
	contains(t, notice, "pair", "first-2", "last-2")
}
