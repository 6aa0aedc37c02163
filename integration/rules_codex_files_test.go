//go:build harnesses && !race

package integration

import (
	"strings"
	"testing"
)

func TestRulesCodexFilesGroupsAndAgents(t *testing.T) {
	r := newCodexRig(t, "", "TOKEN=hunter2-hunter2")
	r.inDir(r.path("project")).shellOutput("git init -q; git add -A; git -c user.name=T -c user.email=t@example.com commit -qm first")
	r.approves = true
	r.begin(object{"sandbox": "workspace-write", "approvalPolicy": "on-request"})
	// Codex asks about each call of a tool that changes something, so a question of jobcar's is the second.
	call := func(tool string, args object) callOutcome { return r.call(r.tools+tool, args) }
	group := func(commands ...string) callOutcome {
		return call("job_start", object{"description": "a group", "jobs": jobsFor(commands...)})
	}

	t.Log("a group is in the sandbox as a whole, or does not start")
	ran := group("allowed", "other")
	contains(t, ran.output, "EFFECT-allowed-project", "EFFECT-other-project")
	lacks(t, ran.output, "-outside")
	refused := group("other", "denied")
	contains(t, refused.output, "never that")
	lacks(t, refused.output, "EFFECT")
	contains(t, group("other", "asked").lastQuestion(), "a rule of Codex asks before")

	t.Log("a secret counts as env, and its value is in no question")
	secret := r.job("asked; echo ${#TOKEN}-long", object{"secret": []string{"TOKEN"}})
	contains(t, secret.output, "15-long")
	lacks(t, secret.lastQuestion()+secret.output, "hunter2")
	lacks(t, r.job("allowed", object{"secret": []string{"A=b"}}).output, "EFFECT-allowed-outside")

	t.Log("files")
	contains(t, r.job("ls $JOBCAR_INPUTS", object{"file": []string{"../outside/file"}}).output, `"completed"`)
	contains(t, r.job("true", object{"file": []string{r.home + "/broker"}}).output, "sandbox hides")
	made := r.job("echo >$JOBCAR_ARTIFACTS/out", nil).jobID(t)
	for to, asks := range map[string]bool{"got": false, "../outside": true, ".git/hooks": true, ".codex": true} {
		fetched := call("job_fetch", object{"job_id": made, "to": to})
		contains(t, fetched.output, `"name":"out"`)
		equal(t, []any{to, strings.Contains(fetched.lastQuestion(), "does not allow changes")}, []any{to, asks})
	}

	t.Log("a worktree")
	patched := r.job("git log --oneline && echo new >file && other", object{"worktree": true})
	contains(t, patched.output, `"patch":{"deletions":0,"files":1,`)
	lacks(t, patched.output, "EFFECT-other-outside")
	contains(t, call("job_apply", object{"job_id": patched.jobID(t)}).output, `"files":["file"]`)
	equal(t, readFile(t, r.path("project/file")), "new\n")
	r.inDir(r.path("project")).shellOutput("touch " + r.home + "/private; git config core.excludesFile " + r.home + "/private")
	contains(t, r.job("true", object{"worktree": true}).output, "sandbox hides")

	t.Log("an agent")
	r.session().withScriptedAgent()
	agent := call("job_start", object{"description": "an agent", "agent": "scripted", "prompt": "run denied\nsay done", "permit": "all"})
	contains(t, agent.lastQuestion(), "the agent could run commands")

	t.Log("with nobody to ask")
	r.begin(object{"sandbox": "danger-full-access", "approvalPolicy": "never"})
	contains(t, call("job_start", object{"description": "an agent", "agent": "codex", "prompt": "go", "permit": "all"}).output, "does not let the user be asked")
}

func (o callOutcome) lastQuestion() string {
	if len(o.asked) == 0 {
		return ""
	}
	return o.asked[len(o.asked)-1]
}
