//go:build harnesses && !race

package integration

import (
	"fmt"
	"image"
	"image/png"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

var effectPattern = regexp.MustCompile(`EFFECT-\w+-\w+`)

func (o callOutcome) effects() []string {
	return slices.Compact(slices.Sorted(slices.Values(effectPattern.FindAllString(o.output, -1))))
}

// codexCase is a command for the shell tool, and the job that stands for it.
type codexCase struct {
	shell string
	// command and more are the job's, if that is not simply the same command.
	command string
	more    object
	daemon  bool
	// stricter says that jobcar may do less, since it sees a rule's command where Codex does not look.
	stricter bool
}

func codexCases(r *codexRig) []codexCase {
	return []codexCase{
		{shell: "allowed"},
		{shell: "asked"},
		{shell: "denied"},
		{shell: "other"},
		{shell: "allowed 'a b' && allowed \"c\""},
		{shell: "allowed; other"},
		{shell: "other | asked"},
		{shell: "allowed || denied"},
		{shell: "other\ndenied"},
		{shell: "'den'ied", stricter: true},
		{shell: r.path("user/bin/denied")},
		{shell: "allowed >/dev/null"},
		{shell: "allowed *"},
		{shell: "allowed $(other)"},
		{shell: "allowed `denied`", stricter: true},
		{shell: "if true; then asked; fi", stricter: true},
		{shell: "env A=1 denied", stricter: true},
		{shell: "bash -c denied", stricter: true},
		{shell: "bash -c allowed"},
		{shell: "nice denied"},
		{shell: "rm -rf gone; other"},
		{shell: `echo "$(env rm --force gone)"; other`},
		{shell: "other push", command: "other", more: object{"args": []string{"push"}}},
		{shell: "other push now", command: "other", more: object{"args": `["push", "now"]`}},
		{shell: "allowed '; denied'", command: "allowed", more: object{"args": []string{"; denied"}}},
		{shell: "A=1 allowed", command: "allowed", more: object{"env": object{"A": "1"}}},
		{shell: "allowed <<<text", command: "allowed", more: object{"stdin_file": "text"}},
		{shell: "cd ../outside && other", command: "other", more: object{"working_dir": "../outside"}},
		{shell: "allowed", daemon: true},
		{shell: "asked", daemon: true},
		{shell: "denied", daemon: true},
		{shell: "other", daemon: true},
	}
}

func (r *codexRig) asJob(c codexCase) callOutcome {
	r.t.Helper()
	if c.command == "" {
		c.command = c.shell
	}
	if !c.daemon {
		return r.job(c.command, c.more)
	}
	o := r.start("daemon_start", c.command, nil)
	if strings.Contains(o.output, `"job_id"`) {
		id := o.jobID(r.t)
		eventually(r.t, "the daemon ends", func() bool { return r.session().get(id).Status.Ended() })
		o.output = r.session().ok("logs", id)
	}
	return o
}

// compare gives each case to the shell tool and to jobcar.
func (r *codexRig) compare(cases []codexCase) {
	r.t.Helper()
	seen := map[string]bool{}
	for _, c := range cases {
		shell := r.shell(c.shell)
		job := r.asJob(c)
		want := shell.effects()
		got := job.effects()
		for _, effect := range want {
			seen[effect] = true
		}
		looser := slices.ContainsFunc(got, func(effect string) bool { return !slices.Contains(want, effect) }) ||
			len(got) > 0 && len(job.asked) < len(shell.asked)
		differs := !slices.Equal(got, want) || len(job.asked) != len(shell.asked)
		if looser || differs && !c.stricter {
			r.t.Errorf("%+v:\nthe shell asked %d times and did %q: %s\nthe job asked %d times and did %q: %s", c, len(shell.asked), want, shell.output, len(job.asked), got, job.output)
		}
	}
	equal(r.t, len(seen) > 0, true)
}

func TestRulesCodexMatchItsShell(t *testing.T) {
	refusesRules := object{"granular": object{"rules": false, "sandbox_approval": true, "mcp_elicitations": true}}
	for _, setting := range []struct {
		sandbox  string
		policy   any
		approves bool
		all      bool // or only the first few cases
	}{
		{"workspace-write", "on-request", false, true},
		{"workspace-write", "never", false, true},
		{"danger-full-access", "on-request", false, true},
		{"danger-full-access", "never", false, true},
		{"read-only", "untrusted", false, true},
		{"workspace-write", "on-request", true, false},
		{"danger-full-access", refusesRules, true, false},
	} {
		t.Run(fmt.Sprintf("%s %.10s %v", setting.sandbox, fmt.Sprint(setting.policy), setting.approves), func(t *testing.T) {
			r := newCodexRig(t, "")
			r.approves = setting.approves
			r.begin(object{"sandbox": setting.sandbox, "approvalPolicy": setting.policy})
			cases := codexCases(r)
			if !setting.all {
				cases = cases[:7]
			}
			r.compare(cases)
		})
	}
}

// A rule lets a command out of the sandbox only if Codex finds it plain, so jobcar must find no more so.
func TestRulesCodexPlainCommands(t *testing.T) {
	r := newCodexRig(t, "")
	r.begin(sandboxed)
	var cases []codexCase
	for _, command := range []string{
		`allowed --a="b c" d'e' -1 2 a=b @c %d +e ./f:g,h`, `allowed "" ''`, "allowed 'a\nb' é;", "allowed |\nallowed\n\n", `allowed "it's (so)" '$a'`,
	} {
		cases = append(cases, codexCase{shell: command})
	}
	for _, command := range []string{
		`'allowed'`, `allowed a\ b`, `allowed ~ {a,b}`, "allowed # so", "(allowed)", "! allowed", `allowed "a` + "\n" + `b"`, "allowed == =", "allowed a\u00a0b", `allowed "a!"`, "allowed |& allowed",
	} {
		cases = append(cases, codexCase{shell: command, stricter: true})
	}
	r.compare(cases)
}

var sandboxed = object{"sandbox": "workspace-write", "approvalPolicy": "on-request"}

func TestRulesCodexSandboxedJob(t *testing.T) {
	r := newCodexRig(t, `shell_environment_policy.inherit = "core"`)
	r.begin(object{"sandbox": "workspace-write", "approvalPolicy": "on-request", "cwd": r.dir}) // jobcar's home lies in this project
	var picture strings.Builder
	check(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 32, 32))))
	r.write("a.png", picture.String())
	o := r.job(`echo '{"n":7}' >$JOBCAR_RESULT; echo thought >$JOBCAR_HISTORY; cp ../a.png $JOBCAR_ARTIFACTS
		touch $JOBCAR_HOME/stray ${JOBCAR_RESULT%/*}/../stray; echo "in $PWD with $GIVEN"; exit 3`,
		object{"type": "task", "agent_id": "artist", "working_dir": "outside", "env": object{"GIVEN": "this"}})
	contains(t, o.output, "[input_image]", `"exit_code":3`, `{"n":7}`, "in "+r.path("outside")+" with this")
	for name := range filesUnder(t, r.home) {
		lacks(t, name, "stray")
	}
	contains(t, r.call(r.tools+"read", object{"uri": "history://artist"}).output, "thought")
	uri := regexp.MustCompile(`image://[^"]+`).FindString(o.output)
	contains(t, r.call(r.tools+"read", object{"uri": uri}).output, "[input_image]")

	// The call's env reaches neither Codex's sandbox program nor its writable roots.
	r.begin(sandboxed)
	o = r.job("other", object{"env": object{"TMPDIR": r.path("outside"), "CODEX_HOME": r.path("project")}})
	equal(t, o.effects(), []string{"EFFECT-other-project", "EFFECT-other-ran"})

	id := r.job(`trap 'echo INTERRUPTED' INT; trap 'sleep 0.2; echo TIDIED; exit' TERM; echo READY; while :; do read -r line && echo "got $line"; done`,
		object{"background": true, "pty": true}).jobID(t)
	await := func(pattern string) {
		t.Helper()
		contains(t, r.session().ok("wait", id, "--pattern", pattern), `"matched":true`)
	}
	await("READY")
	equal(t, r.call(r.tools+"job_input", object{"job_id": id, "text": "this\n"}).asked, nil)
	await("got this")
	r.call(r.tools+"job_input", object{"job_id": id, "keys": []string{"Ctrl-C"}})
	await("INTERRUPTED")
	r.driver.kill() // the job outlives Codex
	r.session().ok("input", id, "--text", "more\n")
	await("got more")
	r.session().ok("stop", id)
	contains(t, r.session().ok("logs", id), "TIDIED")
}

func TestRulesCodexOtherWaysToRun(t *testing.T) {
	r := newCodexRig(t, "")
	r.begin(sandboxed)
	r.as("runner").ok("up", "--allow", r.session().session)
	for _, place := range []string{"on", "pool"} {
		o := r.job("other", object{place: "runner"})
		contains(t, o.output, "permission_denied")
		contains(t, strings.Join(o.asked, ""), "another runner")
	}
	r.approves = true
	contains(t, r.job("echo $JOBCAR_RUNNER-ran", object{"on": "runner"}).output, "runner-ran")
	contains(t, r.job("denied", object{"on": "runner"}).output, "never that")
	r.approves = false

	// A shell that a person started is outside the sandbox.
	free := r.session().start("sh", "--stdin")
	o := r.call(r.tools+"job_input", object{"job_id": free, "text": "other\n", "eof": true})
	equal(t, len(o.asked), 1)
	contains(t, o.output, "permission_denied")

	id := r.start("daemon_start", "other", object{"args": []string{"serve"}}).jobID(t)
	ended := func() bool { return r.session().get(id).Status.Ended() }
	eventually(t, "the daemon ends", ended)
	lacks(t, r.call(r.tools+"daemon_restart", object{"job_id": id}).output, "error")
	eventually(t, "the daemon ends again", ended)
	logs := r.session().ok("logs", id)
	equal(t, []int{strings.Count(logs, "other-project"), strings.Count(logs, "other-outside")}, []int{2, 0})
	r.write("user/.codex/rules/later.rules", `prefix_rule(pattern = ["other", "serve"], decision = "forbidden")`)
	contains(t, r.call(r.tools+"daemon_restart", object{"job_id": id}).output, "forbids `other serve`")

	r.write("user/.codex/rules/later.rules", "prefix_rule(")
	contains(t, r.job("other", nil).output, "cannot follow Codex's rules", "later.rules")
	check(t, os.Remove(r.path("user/.codex/rules/later.rules")))

	r.begin(object{"sandbox": "workspace-write", "approvalPolicy": "never"})
	contains(t, r.job("other", object{"on": "runner"}).output, "permission_denied", "another runner")

	// With no transcript the policy is not known, and here Codex would say yes by itself.
	r.begin(object{"sandbox": "danger-full-access", "approvalPolicy": "never", "ephemeral": true})
	contains(t, r.job("asked", nil).output, "permission_denied")
	contains(t, r.job("other", nil).output, "EFFECT-other-ran")
}

func TestRulesCodexProjectAndHooks(t *testing.T) {
	r := newCodexRig(t, "")
	r.write(".codex/rules/project.rules", `prefix_rule(pattern = ["other", "local"], decision = "forbidden")`)
	hooks := decode[map[string]map[string][]any](t, readFile(t, r.path("user/.codex/hooks.json")))
	guard := object{"type": "command", "command": `if grep -q 'other guarded'; then echo not today >&2; exit 2; fi`}
	hooks["hooks"]["PreToolUse"] = append(hooks["hooks"]["PreToolUse"], object{"matcher": "^Bash$", "hooks": []any{guard}})
	r.write("user/.codex/hooks.json", hooks)
	r.begin(object{"sandbox": "danger-full-access", "approvalPolicy": "never", "cwd": r.dir})
	r.compare([]codexCase{{shell: "other local"}, {shell: "other guarded"}, {shell: "other"}})
	contains(t, r.job("other guarded", nil).output, "not today")
	contains(t, r.job("other local", nil).output, "forbids")
}

func TestRulesCodexHiddenFilesAndNetwork(t *testing.T) {
	r := newCodexRig(t, "")
	r.write("outside/secret", "EFFECT-secret-read")
	files := fmt.Sprintf(`permissions.strict.filesystem={":root"="read", %q="write", %q="deny"}`, r.path("project"), r.path("outside/secret"))
	r.driver.flags = []string{"-c", `default_permissions="strict"`, "-c", files}
	r.begin(nil)
	dial := "exec 3<>/dev/tcp/" + strings.Replace(strings.TrimPrefix(r.model.url, "http://"), ":", "/", 1) + " && printf 'EFFECT-%s-reached ' network"
	r.compare([]codexCase{{shell: "cat ../outside/secret"}, {shell: "allowed"}, {shell: dial}})
	equal(t, r.job(dial+"; cat ../outside/secret", nil).effects(), nil)
	contains(t, r.job("cat $JOBCAR_INPUTS/*/*", object{"file": []string{"../outside"}}).output, "sandbox hides", "outside/secret")
	r.begin(object{"sandbox": "danger-full-access"})
	equal(t, len(r.job(dial+"; cat ../outside/secret", nil).effects()), 2)
}

func TestRulesCodexExecWithProfile(t *testing.T) {
	r := newCodexRig(t, "", "MY_SECRET=mine")
	r.write("user/.codex/careful.config.toml", "sandbox_mode = 'workspace-write'\nshell_environment_policy.exclude = ['MY_*']\nfeatures.shell_snapshot = false\n")
	r.driver.process = r.spawnProgram(r.path("user/bin/codex"), "exec", "--profile", "careful", "--ephemeral", "--skip-git-repo-check", "-C", r.path("project"), "go on")
	r.pending = r.model.next()
	o := r.job(`other; echo "SEEN[$MY_SECRET|$SCRIPTED_KEY] in $PWD"`, nil)
	equal(t, o.effects(), []string{"EFFECT-other-project", "EFFECT-other-ran"})
	contains(t, o.output, "SEEN[|made-up] in "+r.path("project"))
	contains(t, r.job("asked", nil).output, "permission_denied", "(never)")
}

func TestRulesCodexWarningsAreNotOutput(t *testing.T) {
	r := newCodexRig(t, "")
	r.world = r.with("TMPDIR=" + r.dir) // Codex warns that its own directory lies in there
	r.begin(sandboxed)
	equal(t, r.session().ok("logs", r.job("echo out; echo err >&2; exit 1", nil).jobID(t)), "out\nerr\n")
}

func TestRulesCodexHomeWithASpace(t *testing.T) {
	r := newCodexRig(t, "")
	r.world = r.with("JOBCAR_HOME=" + r.path("state of jobcar"))
	t.Cleanup(func() { r.ok("down") })
	r.begin(sandboxed)
	task := r.job(`echo "[$((6*7))]" >$JOBCAR_RESULT`, object{"type": "task"})
	contains(t, task.output, "[42]")
	equal(t, r.session().get(task.jobID(t)).Sandboxed, true)
}

func TestRulesCodexShellTurnedOff(t *testing.T) {
	r := newCodexRig(t, "")
	r.driver.flags = []string{"--disable", "shell_tool"}
	r.begin(sandboxed)
	equal(t, r.shell("other").effects(), nil)
	contains(t, r.job("other", nil).output, "shell tool is turned off")
}

func TestRulesCodexAllowedNeedsNoApproval(t *testing.T) {
	r := newCodexRig(t, "")
	config := "user/.codex/config.toml"
	r.write(config, strings.Replace(readFile(t, r.path(config)), "default_tools_approval_mode = 'approve'\n", "", 1))
	r.begin(sandboxed)
	o := r.job("allowed && allowed", object{"args": []string{"again"}})
	equal(t, o.asked, nil)
	contains(t, o.output, "EFFECT-allowed-outside")
	for _, o := range []callOutcome{r.job("allowed; other", nil), r.job("allowed", object{"env": object{"PATH": "."}})} {
		equal(t, len(o.asked), 1)
		equal(t, o.effects(), nil)
	}
}

func TestRulesCodexEnvironment(t *testing.T) {
	const show = `echo "SEEN[$VIRTUAL_ENV|$SSH_AUTH_SOCK|$JAVA_HOME|$MY_SECRET|$FLAG_SECRET|$THREAD_SECRET|$SET|$PROFILED]END"`
	seen := regexp.MustCompile(`SEEN\[[^$]*?\]END`)
	r := newCodexRig(t, `shell_environment_policy = { exclude = ["MY_*"], set = { SET = "set" } }`,
		"VIRTUAL_ENV=/venv", "SSH_AUTH_SOCK=/agent", "JAVA_HOME=/java", "MY_SECRET=mine", "FLAG_SECRET=flag", "THREAD_SECRET=thread")
	r.write("user/.profile", "export PROFILED=profiled\n")
	r.driver.flags = []string{"-c", `shell_environment_policy.exclude=["MY_*", "FLAG_*"]`}
	for _, c := range []struct {
		thread object
		want   string
	}{
		{object{"sandbox": "danger-full-access"}, "/venv|/agent|/java|||thread|set|profiled"},
		{sandboxed, "/venv|/agent|/java|||thread|set|profiled"},
		{object{"config": object{"shell_environment_policy.exclude": []string{"*_SECRET"}}}, "/venv|/agent|/java||||set|profiled"},
	} {
		r.begin(c.thread)
		equal(t, seen.FindString(r.shell(show).output), "SEEN["+c.want+"]END")
		equal(t, seen.FindString(r.job(show, nil).output), "SEEN["+c.want+"]END")
	}
}

func TestRulesCodexModelCannotNameAnotherThread(t *testing.T) {
	r := newCodexRig(t, "")
	r.begin(sandboxed)
	first := r.driver.thread()
	id := r.job("true", nil).jobID(t)
	r.begin(sandboxed)
	contains(t, r.call(r.tools+"job_get", object{"job_id": id, "_jobcar": object{"session_id": first}}).output, string(codec.NotFound))
}
