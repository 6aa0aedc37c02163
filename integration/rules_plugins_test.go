//go:build harnesses && !race

package integration

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// pluginOutcome is what became of a command, from the loosest to the strictest.
type pluginOutcome int

const (
	ranUnasked pluginOutcome = iota
	ranOnceApproved
	didNotRun
)

func (o pluginOutcome) String() string {
	return [...]string{"ran", "ran once approved", "did not run"}[o]
}

// approver plays a user who can answer a harness's questions.
type approver interface {
	prompt(text string)
	// answer approves or rejects whatever is being asked, and reports whether anything was.
	answer(approve bool) bool
}

// pluginTrial has the model make one call after another, in a single turn. The programs safe,
// risky and banned, which the tests' rules allow, ask about and deny, note that they ran.
type pluginTrial struct {
	*stage
	user    approver
	open    *question
	rejects bool
}

func (s *stage) beginTrial(user approver) *pluginTrial {
	for _, name := range []string{"safe", "risky", "banned"} {
		s.write("user/bin/"+name, fmt.Sprintf("#!/bin/sh\necho %s \"$@\" $CONFINED >>'%s'\n", name, s.path("ran")))
		check(s.t, os.Chmod(s.path("user/bin/"+name), 0o700))
	}
	s.write("ran", "")
	s.write("sub/file", "")
	user.prompt("try some commands")
	return &pluginTrial{stage: s, user: user, open: s.model.next()}
}

// call returns once the model has the tool's reply.
func (p *pluginTrial) call(call toolCall) (asked bool) {
	p.t.Helper()
	p.open.call(call)
	deadline := time.After(stepTimeout)
	for {
		select {
		case p.open = <-p.model.asked:
			return asked
		case <-time.After(25 * time.Millisecond):
			asked = p.user.answer(!p.rejects) || asked
		case <-deadline:
			p.t.Fatalf("%v did not end", call)
		}
	}
}

// outcome makes a call, and looks for the program that it is about.
func (p *pluginTrial) outcome(program string, call toolCall) pluginOutcome {
	p.t.Helper()
	p.write("ran", "")
	asked := p.call(call)
	if call.name == "jobcar_job_input" { // which does not wait for the job
		asked = p.call(toolCall{"jobcar_job_wait", object{"job_id": call.args["job_id"], "timeout_ms": 1000, "pattern": "^done$"}}) || asked
	}
	switch {
	case !strings.Contains(readFile(p.t, p.path("ran")), program):
		return didNotRun
	case asked:
		return ranOnceApproved
	}
	return ranUnasked
}

// lastReply returns the end of the conversation, which has the latest tool's reply.
func (p *pluginTrial) lastReply() string {
	messages := string(decode[struct{ Messages codec.RawJSON }](p.t, p.open.body).Messages)
	return messages[strings.LastIndex(messages, `"type":"tool_use"`):]
}

func (p *pluginTrial) refuses(call toolCall, reason string) {
	p.t.Helper()
	equal(p.t, p.outcome(" ", call), didNotRun)
	contains(p.t, p.lastReply(), reason)
}

func (p *pluginTrial) lastJob() string {
	p.t.Helper()
	id := regexp.MustCompile(`\\"(?:job_)?id\\":\\"(\w+)`).FindStringSubmatch(p.lastReply())
	if id == nil {
		p.t.Fatalf("no job in %s", p.lastReply())
	}
	return id[1]
}

func bashCall(command string) toolCall {
	return toolCall{"bash", object{"command": command}}
}

func startCall(tool, command string, more object) toolCall {
	args := object{"command": command, "description": "try a command"}
	for name, value := range more {
		args[name] = value
	}
	return toolCall{"jobcar_" + tool, args}
}

func jobCall(command string, more object) toolCall { return startCall("job_start", command, more) }

// compare gives the same work to the bash tool and to jobcar, under the harness's rules.
func (p *pluginTrial) compare() {
	t := p.t
	// The same command must fare the same: no looser, and with no question that bash would not ask.
	seen := map[pluginOutcome]int{}
	for _, command := range []string{
		"safe a", "risky a", "banned a", "  banned  a", "safe 'banned a'", "safe a >out", "banned a 2>&1",
		"safe a && safe b", "safe a && banned b", "safe a; risky b", "safe a | banned b", "safe a\nbanned b", "false || risky a",
		"safe $(banned a)", "safe \"`risky a`\"", "(banned a)", "for i in 1; do banned $i; done", "f() { risky a; }; f",
		"sh -c 'banned a'", "env banned a", "A=1 banned a", "cd sub && banned a", "safe a # banned b",
	} {
		program := "safe"
		if found := regexp.MustCompile(`risky|banned`).FindString(command); found != "" && !strings.Contains(command, "safe '") && !strings.Contains(command, "#") {
			program = found
		}
		shell := p.outcome(program, bashCall(command))
		seen[shell]++
		if job := p.outcome(program, jobCall(command, nil)); job != shell {
			t.Errorf("%q %s in bash, but %s as a job: %s", command, shell, job, p.lastReply())
		}
	}
	if len(seen) != 3 {
		t.Fatalf("the rules are not in force: %v", seen)
	}

	// What only a job has. Where a rule allows it, the shell's way to say it may still need approval.
	runner := p.startRunner()
	for program, least := range map[string]pluginOutcome{"safe": ranUnasked, "risky": ranOnceApproved, "banned": didNotRun} {
		for _, c := range []struct {
			call  toolCall
			exact bool
		}{
			{jobCall(program, object{"args": []string{"a b"}}), true},
			{jobCall(program+" a", object{"working_dir": "sub"}), true},
			{startCall("daemon_start", program+" a", nil), true},
			{jobCall("true;", object{"args": []string{program, "a"}}), false},
			{jobCall(program+" a", object{"env": object{"A": "1"}}), false},
			{jobCall("sh", object{"stdin_file": program + " a\n"}), false},
			{jobCall(program+" a", object{"on": runner}), false},
		} {
			got := p.outcome(program, c.call)
			if got < least || got != least && (c.exact || got == didNotRun) {
				t.Errorf("%v %s: %s", c.call, got, p.lastReply())
			}
		}
	}
	p.call(jobCall("banned a", object{"pool": "any", "background": true}))
	lacks(t, p.lastReply(), "queued")
	p.call(jobCall("safe a", object{"pool": "any", "background": true}))
	contains(t, p.lastReply(), "queued")

	t.Log("typing into a shell, whole and in pieces")
	p.call(jobCall("sh", object{"stdin": true, "background": true}))
	id := p.lastJob()
	input := func(text string, keys ...string) toolCall {
		return toolCall{"jobcar_job_input", object{"job_id": id, "text": text, "keys": append([]string{}, keys...)}}
	}
	equal(t, p.outcome("risky", input("risky a; echo done\n")), ranOnceApproved)
	equal(t, p.outcome("banned", input("banned a\n")), didNotRun)
	p.call(input("ban"))
	equal(t, p.outcome("banned", input("n", "e", "d", "Space", "a", "Ctrl-J")), didNotRun)

	t.Log("a restart runs the command again")
	p.call(startCall("daemon_start", "risky", object{"args": []string{"a"}}))
	restart := toolCall{"jobcar_daemon_restart", object{"job_id": p.lastJob()}}
	equal(t, p.outcome("risky", restart), ranOnceApproved)

	t.Log("a group, and a secret")
	group := func(commands ...string) toolCall {
		return toolCall{"jobcar_job_start", object{"description": "a group", "jobs": jobsFor(commands...)}}
	}
	equal(t, p.outcome("safe", group("safe a", "risky b")), ranOnceApproved)
	equal(t, p.outcome("safe", group("safe a", "banned b")), didNotRun)
	equal(t, p.outcome("banned", jobCall("banned a", object{"secret": []string{"A=b"}})), didNotRun)

	t.Log("the user says no")
	p.rejects = true
	equal(t, p.outcome("risky", restart), didNotRun)
	equal(t, p.outcome("risky", jobCall("risky a", nil)), didNotRun)
	p.rejects = false
}

func jobsFor(commands ...string) (jobs []object) {
	for _, command := range commands {
		jobs = append(jobs, object{"command": command})
	}
	return jobs
}

// filesAndAgents needs rules that deny reading and writing any path with "locked" in it.
func (p *pluginTrial) filesAndAgents() {
	t := p.t
	p.write("keys/deep/locked", "")
	equal(t, p.outcome("safe", jobCall("safe a", object{"file": []string{"keys"}})), didNotRun)
	equal(t, p.outcome("safe", jobCall("safe a", object{"file": []string{"sub"}})) == didNotRun, false)

	p.call(jobCall("touch $JOBCAR_ARTIFACTS/out", nil))
	id := p.lastJob()
	for _, to := range []string{"locked", "open"} {
		p.call(toolCall{"jobcar_job_fetch", object{"job_id": id, "to": to}})
		equal(t, p.hasFile(to+"/out"), to == "open")
	}

	agent := toolCall{"jobcar_job_start", object{"description": "an agent", "agent": "scripted", "prompt": "run banned a", "permit": "all", "on": p.agentRunner()}}
	equal(t, p.outcome("banned", agent), ranOnceApproved)
	p.rejects = true
	equal(t, p.outcome("banned", agent), didNotRun)
	p.rejects = false
}

// agentRunner returns a session that has the scripted agent, and takes jobs from the conversation's.
func (p *pluginTrial) agentRunner() string {
	p.as("agents").withScriptedAgent("--allow", strings.TrimSpace(readFile(p.t, p.path("session"))))
	return "agents"
}

// startRunner returns another session, which takes jobs from the conversation's.
func (p *pluginTrial) startRunner() string {
	p.call(jobCall("echo $JOBCAR_PARENT >session", nil))
	p.as("runner").ok("up", "--allow", strings.TrimSpace(readFile(p.t, p.path("session"))))
	return "runner"
}

func (d *piDriver) answer(approve bool) (asked bool) {
	for len(d.lines) > 0 {
		line := d.line()
		if strings.Contains(line, `"extension_ui_request"`) && strings.Contains(line, `"method":"select"`) {
			choice := "Deny"
			if approve {
				choice = "Approve"
			}
			d.send(object{"type": "extension_ui_response", "id": decode[struct{ ID string }](d.t, line).ID, "value": choice})
			asked = true
		}
	}
	return asked
}

func (d *opencodeDriver) answer(approve bool) bool {
	questions := decode[[]struct{ ID string }](d.t, d.request("GET", "/permission", nil))
	for _, question := range questions {
		reply := object{"reply": "reject", "message": "no"} // with a message, the turn goes on
		if approve {
			reply = object{"reply": "once"}
		}
		d.request("POST", "/permission/"+question.ID+"/reply", reply)
	}
	return len(questions) > 0
}

// bashGuard is an extension for pi or oh-my-pi that looks only at the bash tool, and at how each command starts.
const bashGuard = `export default (pi) => pi.on("tool_call", async ({ toolName, input }, ctx) => {
  if (toolName !== "bash") return;
  input.timeout = 60;
  const runs = (name) => input.command.split(/[;&|(\n]/).some((part) => part.trim().startsWith(name));
  if (runs("banned")) return { block: true, reason: "the guard says no" };
  if (runs("risky") && (await ctx.ui.select(input.command, ["Approve", "Deny"])) !== "Approve") return { block: true, reason: "the user says no" };
});`

// fileGuard is an extension for pi or oh-my-pi that keeps the other tools from some files.
const fileGuard = `export default (pi) => pi.on("tool_call", ({ input }) => {
  if (String(input.path).includes("locked")) return { block: true, reason: "the guard says no" };
});`

// bashConfiner stands for an extension that wraps each command in a sandbox.
const bashConfiner = `export default (pi) => pi.on("tool_call", ({ toolName, input }) => {
  if (toolName !== "bash") return;
  input.command = "export CONFINED=confined; " + input.command;
  return { input };
});`

const bashReplacement = `export default (pi) => pi.registerTool({
  name: "bash", label: "bash", description: "confined", parameters: { type: "object", properties: {} },
  execute: async () => ({ content: [] }),
});`

func TestRulesPi(t *testing.T) {
	s := newPiStage(t, forProject)
	s.write("user/.pi/agent/extensions/guard.ts", bashGuard) // which is loaded after the project's
	s.write("user/.pi/agent/extensions/files.ts", fileGuard)
	p := s.beginTrial(s.startPi())
	p.compare()
	p.filesAndAgents()
}

func TestRulesOhMyPi(t *testing.T) {
	patterns := []object{{"match": "banned *", "approval": "deny"}, {"match": "risky *", "approval": "prompt"}, {"match": "safe *", "approval": "allow"}}
	for _, mode := range []string{"yolo", "always-ask"} {
		t.Run(mode, func(t *testing.T) {
			s := newOhMyPiStage(t, forProject, object{"tools": object{"approvalMode": mode}, "bash": object{"patterns": patterns}})
			s.write(".omp/extensions/files.ts", fileGuard)
			p := s.beginTrial(s.startOhMyPi())
			p.compare()
			p.filesAndAgents()
		})
	}
}

func TestRulesOhMyPiInterceptorAndGuard(t *testing.T) {
	s := newOhMyPiStage(t, forProject, object{"bashInterceptor": object{
		"enabled": true, "patterns": []object{{"pattern": `^safe grep`, "tool": "read", "message": "use the read tool"}},
	}})
	s.write("user/.omp/agent/extensions/guard.ts", bashGuard)
	p := s.beginTrial(s.startOhMyPi())
	for command, reason := range map[string]string{"safe grep a": "use the read tool", "banned a": "the guard says no"} {
		p.refuses(bashCall(command), reason)
		p.refuses(jobCall(command, nil), reason)
	}
	equal(t, p.outcome("safe", jobCall("safe a", nil)), ranUnasked)
	equal(t, readFile(t, s.path("ran")), "safe a\n") // once: checking it ran nothing
}

// editor drives a harness over the Agent Client Protocol.
type editor struct {
	dialogue
	session string
}

func (e *editor) request(method string, params object) {
	e.send(object{"jsonrpc": "2.0", "id": method, "method": method, "params": params})
}

func (e *editor) prompt(text string) {
	e.request("session/prompt", object{"sessionId": e.session, "prompt": []object{{"type": "text", "text": text}}})
}

func (e *editor) answer(approve bool) (asked bool) {
	for len(e.lines) > 0 {
		if line := e.line(); strings.Contains(line, "session/request_permission") {
			choice := "reject_once"
			if approve {
				choice = "allow_once"
			}
			e.send(object{"jsonrpc": "2.0", "id": decode[struct{ ID any }](e.t, line).ID, "result": object{"outcome": object{"outcome": "selected", "optionId": choice}}})
			asked = true
		}
	}
	return asked
}

// TestRulesOhMyPiInAnEditor has no rule set: by default, an editor is asked about every command.
func TestRulesOhMyPiInAnEditor(t *testing.T) {
	s := newOhMyPiStage(t, forProject, nil)
	e := &editor{dialogue: s.dialogue(append(s.ohMyPiProgram(), "--mode", "acp", "--provider", "scripted", "--model", "scripted")...)}
	e.request("initialize", object{"protocolVersion": 1, "clientCapabilities": object{}})
	e.until(`"id":"initialize"`)
	e.request("session/new", object{"cwd": s.dir, "mcpServers": []any{}})
	e.session = decode[struct{ Result struct{ SessionID string } }](t, e.until(`"id":"session/new"`)).Result.SessionID
	p := s.beginTrial(e)
	equal(t, p.outcome("safe", bashCall("safe a")), ranOnceApproved)
	equal(t, p.outcome("safe", jobCall("safe a", nil)), ranOnceApproved)
	equal(t, readFile(t, s.path("ran")), "safe a\n")
	p.rejects = true
	p.refuses(jobCall("safe a", nil), "rejected")
}

// TestRulesPiSandboxes covers the two ways in which an extension confines the bash tool.
func TestRulesPiSandboxes(t *testing.T) {
	for name, start := range map[string]func(t *testing.T, extension string) *pluginTrial{
		"pi": func(t *testing.T, extension string) *pluginTrial {
			s := newPiStage(t, forProject)
			s.write("user/.pi/agent/extensions/sandbox.ts", extension)
			return s.beginTrial(s.startPi())
		},
		"oh-my-pi": func(t *testing.T, extension string) *pluginTrial {
			s := newOhMyPiStage(t, forProject, nil)
			s.write("user/.omp/agent/extensions/sandbox.ts", extension)
			return s.beginTrial(s.startOhMyPi())
		},
	} {
		t.Run(name+" with commands wrapped", func(t *testing.T) {
			p := start(t, bashConfiner)
			p.call(jobCall(`safe $A "${PWD##*/}"`, object{"args": []string{"b"}, "env": object{"A": "a"}, "working_dir": "sub"}))
			p.call(startCall("daemon_start", "safe c", nil))
			equal(t, readFile(t, p.path("ran")), "safe a sub b confined\nsafe c confined\n")
			p.refuses(toolCall{"jobcar_daemon_restart", object{"job_id": p.lastJob()}}, "start it anew")
			p.refuses(jobCall("safe a", object{"on": p.startRunner()}), "Leave out on and pool")
		})
		t.Run(name+" with the tool replaced", func(t *testing.T) {
			start(t, bashReplacement).refuses(jobCall("safe a", nil), "has replaced the bash tool")
		})
	}
}

func TestRulesOpencode(t *testing.T) {
	// The order of the rules counts, so they are given as text.
	rules := func(others string) object {
		files := codec.RawJSON(`{"*":"allow","*locked*":"deny"}`)
		return object{"bash": codec.RawJSON(`{"*":"` + others + `","safe *":"allow","risky *":"ask","banned *":"deny"}`), "read": files, "edit": files}
	}
	for name, settings := range map[string]object{
		"global, others allowed":    {"permission": rules("allow")},
		"the agent's, others asked": {"agent": object{"build": object{"permission": rules("ask")}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newOpencodeStage(t, forProject, settings)
			p := s.beginTrial(s.startOpencode())
			p.compare()
			p.filesAndAgents()
			p.refuses(jobCall("safe a; (banned b", nil), "cannot be checked")
		})
	}
}

func TestRulesOpencodeWithoutItsShell(t *testing.T) {
	s := newOpencodeStage(t, forProject, object{"tools": object{"bash": false}})
	p := s.beginTrial(s.startOpencode())
	p.refuses(jobCall("safe a", nil), "rule which prevents")
	s.write("kept", "kept")
	p.refuses(jobCall(">kept", nil), "rule which prevents")
	equal(t, readFile(t, s.path("kept")), "kept")
}

func TestRulesOpencodeExternalDirectory(t *testing.T) {
	denied := t.TempDir()
	other := t.TempDir()
	s, d := opencodeStage(t, forProject, object{"external_directory": object{denied + "/*": "deny"}})
	p := s.beginTrial(d)
	for dir, want := range map[string]pluginOutcome{denied: didNotRun, other: ranOnceApproved, s.path("sub"): ranUnasked} {
		for _, call := range []toolCall{
			bashCall("touch " + dir + "/a; safe a"),
			jobCall("touch "+dir+"/a; safe a", nil),
			jobCall("safe a; rm -f", object{"args": []string{dir + "/a"}}),
			jobCall("cd '"+dir+"' && safe a", nil),
			{"bash", object{"command": "safe a", "workdir": dir}},
			jobCall("safe a", object{"working_dir": dir}),
		} {
			if got := p.outcome("safe", call); got != want {
				t.Errorf("%v %s: %s", call, got, p.lastReply())
			}
		}
	}
}

func TestRulesOpencodeOtherPlugins(t *testing.T) {
	start := func(t *testing.T, file, source string) *pluginTrial {
		s := newOpencodeStage(t, forProject, nil)
		s.write(file, source)
		return s.beginTrial(s.startOpencode())
	}
	t.Run("one that guards bash", func(t *testing.T) {
		p := start(t, ".opencode/plugins/guard.ts", `export const Guard = async () => ({
  "tool.execute.before": async ({ tool }, { args }) => { if (tool === "bash" && args.command.includes("banned")) throw new Error("the guard says no") },
});`)
		p.refuses(bashCall("banned a"), "the guard says no")
		equal(t, p.outcome("banned", jobCall("banned a", nil)), ranOnceApproved)
	})
	t.Run("one that replaces bash", func(t *testing.T) {
		p := start(t, ".opencode/plugins/sandbox.ts", `export const Sandbox = async () => ({ tool: { bash: { description: "confined", args: {}, execute: async () => "" } } });`)
		p.refuses(jobCall("safe a", nil), "has replaced the bash tool")
	})
}
