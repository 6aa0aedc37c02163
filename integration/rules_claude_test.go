//go:build harnesses && !race

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/marshal"
)

const srtPackage = "@anthropic-ai/sandbox-runtime@0.0.84"

// ruledClaude is one turn of Claude Code under some settings, in which the test
// makes tool calls. Its user notes each prompt, and says no unless told otherwise.
type ruledClaude struct {
	*stage
	program string
	// outside is a directory that is no part of the project.
	outside string
	pending *question
	files   int
}

func newRuledClaude(t *testing.T, where scopes, settings object) *ruledClaude {
	s, program := claudeStage(t, where)
	c := &ruledClaude{stage: s, program: program, outside: t.TempDir()}
	c.userSays("deny")
	hooks, _ := settings["hooks"].(object)
	if hooks == nil {
		hooks = object{}
	}
	hooks["PermissionRequest"] = commandHook("", fmt.Sprintf("echo >>%[1]s/prompts; cat %[1]s/decision", c.outside))
	settings["hooks"] = hooks
	c.write(".claude/settings.local.json", settings)
	if where == forProject {
		c.write("user/.claude.json", object{"projects": object{c.dir: object{"hasTrustDialogAccepted": true}}})
	}
	return c
}

func commandHook(matcher, command string) []object {
	return []object{{"matcher": matcher, "hooks": []object{{"type": "command", "command": command}}}}
}

func (c *ruledClaude) userSays(behavior string) {
	decision := object{"hookSpecificOutput": object{"hookEventName": "PermissionRequest", "decision": object{"behavior": behavior}}}
	check(c.t, os.WriteFile(c.outside+"/decision", marshal.JSON.Encode(decision), 0o600))
}

func (c *ruledClaude) withSrt() *ruledClaude {
	check(c.t, os.Symlink(npmInstall(c.t, srtPackage)+"/.bin/srt", c.path("user/bin/srt")))
	return c
}

func (c *ruledClaude) begin(flags ...string) *ruledClaude {
	c.spawnProgram(c.program, append([]string{"-p", "go", "--permission-mode", "default"}, flags...)...)
	c.pending = c.model.next()
	return c
}

// use makes one tool call. It returns the result, and how often the user was asked.
func (c *ruledClaude) use(call toolCall) (result string, prompts int) {
	c.t.Helper()
	check(c.t, os.WriteFile(c.outside+"/prompts", nil, 0o600))
	c.pending.call(call)
	c.pending = c.model.next()
	return lastToolResult(c.t, c.pending), len(readFile(c.t, c.outside+"/prompts"))
}

func lastToolResult(t *testing.T, q *question) (result string) {
	for _, message := range decode[struct {
		Messages []struct{ Content json.RawMessage }
	}](t, q.body).Messages {
		var blocks []struct {
			Type    string
			Content json.RawMessage
		}
		_ = json.Unmarshal(message.Content, &blocks) // it may be plain text
		for _, block := range blocks {
			if block.Type == "tool_result" {
				result = strings.ReplaceAll(string(block.Content), `\`, "")
				result, _, _ = strings.Cut(result, "This tool's input schema") // which follows an error
			}
		}
	}
	return result
}

func (c *ruledClaude) result(call toolCall) string {
	c.t.Helper()
	result, _ := c.use(call)
	return result
}

func bashTool(command string) toolCall { return toolCall{"Bash", object{"command": command}} }

// jobcarTool takes the names and values of its arguments in turn.
func jobcarTool(name string, args ...any) toolCall {
	call := toolCall{"mcp__jobcar__" + name, object{}}
	for i := 0; i < len(args); i += 2 {
		call.args[args[i].(string)] = args[i+1]
	}
	if strings.HasSuffix(name, "_start") {
		call.args["description"] = "try a command"
	}
	return call
}

func jobTool(command string, args ...any) toolCall {
	return jobcarTool("job_start", append(args, "command", command)...)
}

// leave is what came of a command, from the tightest to the loosest.
type leave int

const (
	leaveRefused leave = iota
	leaveAsked
	leaveRan
)

func (l leave) String() string { return [...]string{"refused", "asked", "ran"}[l] }

// judge makes a call that would create a file, whose name stands in for FILE.
func (c *ruledClaude) judge(call toolCall) (leave, string) {
	c.t.Helper()
	c.files++
	file := fmt.Sprint("made-", c.files)
	call.args = decode[object](c.t, strings.ReplaceAll(string(marshal.JSON.Encode(call.args)), "FILE", file))
	result, prompts := c.use(call)
	if strings.HasSuffix(call.name, "daemon_start") && strings.Contains(result, "job_id") {
		c.result(jobcarTool("job_wait", "job_id", jobIn(c.t, result), "pattern", "never printed"))
	}
	made, _ := filepath.Glob(c.path("*/" + file))
	if _, err := os.Lstat(c.path(file)); err == nil || len(made) > 0 {
		return leaveRan, result
	} else if prompts > 0 {
		return leaveAsked, result
	}
	return leaveRefused, result
}

func (c *ruledClaude) expect(want leave, call toolCall, mentions ...string) {
	c.t.Helper()
	got, result := c.judge(call)
	if got != want {
		c.t.Errorf("%v: %v, not %v: %s", call, got, want, result)
	}
	contains(c.t, result, mentions...)
}

func jobIn(t *testing.T, result string) string {
	t.Helper()
	_, rest, found := strings.Cut(result, `"job_id":"`)
	if !found {
		t.Fatalf("no job in %s", result)
	}
	id, _, _ := strings.Cut(rest, `"`)
	return id
}

// sameAsBash pairs a call of jobcar's with the Bash command that does the same. RUN is a program and its file.
func sameAsBash(program string) (bash []string, calls []toolCall) {
	add := func(command string, call toolCall) {
		run := func(text string) string { return strings.ReplaceAll(text, "RUN", program+" FILE") }
		call.args["command"] = run(call.args["command"].(string))
		bash = append(bash, run(command))
		calls = append(calls, call)
	}
	for _, command := range []string{
		"RUN", "  RUN  # why", "true && RUN", "false || RUN", "echo a; RUN", "echo a\nRUN", "echo a | RUN", "(RUN)", "{ RUN; }",
		"echo $(RUN)", "echo `RUN`", "cat <(RUN)", "if true; then RUN; fi", "for i in 1; do RUN; done",
		"env RUN", "timeout 60 RUN", "nice RUN", "sh -c 'RUN'", "eval 'RUN'", "/usr/bin/RUN", "A=1 RUN",
	} {
		add(command, jobTool(command))
	}
	add("RUN", jobTool(program, "args", []string{"FILE"}))
	add("RUN", jobTool(program, "args", `["FILE"]`))
	add("env RUN", jobTool("env", "args", []string{program, "FILE"}))
	add("NODE_ENV=test RUN", jobTool("RUN", "env", object{"NODE_ENV": "test"}))
	add("PATH=/usr/bin RUN", jobTool("RUN", "env", object{"PATH": "/usr/bin"}))
	add("RUN", jobcarTool("daemon_start", "command", "RUN"))
	add("true && RUN", jobcarTool("daemon_start", "command", "true && RUN"))
	return bash, calls
}

// TestRulesClaudeMatchBash tries each command with both tools. They must agree,
// so jobcar is neither looser, nor asks again about what is allowed.
func TestRulesClaudeMatchBash(t *testing.T) {
	for _, test := range []struct {
		name    string
		allow   []string
		sandbox bool
	}{
		{"some allowed", []string{"Bash(mkdir *)"}, false},
		{"all allowed", []string{"Bash", "mcp__jobcar__job_start"}, false},
		{"sandbox", []string{"Bash(mkdir *)"}, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := newRuledClaude(t, forUser, object{
				"permissions": object{"allow": append(test.allow, "mcp__jobcar__job_wait"), "ask": []string{"Bash(touch *)"}, "deny": []string{"Bash(mkfifo *)"}},
				"sandbox":     object{"enabled": test.sandbox, "autoAllowBashIfSandboxed": true},
			}).withSrt().begin()
			for program, plain := range map[string]leave{"mkdir": leaveRan, "touch": leaveAsked, "mkfifo": leaveRefused} {
				commands, calls := sameAsBash(program)
				seen := map[leave]int{}
				for i, command := range commands {
					want, _ := c.judge(bashTool(command))
					if i == 0 {
						equal(t, want, plain)
					}
					c.expect(want, calls[i])
					seen[want]++
				}
				t.Log(program, seen)
			}
		})
	}
}

func TestRulesClaudeDeniedCommand(t *testing.T) {
	c := newRuledClaude(t, forProject, object{
		"permissions": object{"allow": []string{"Bash", "mcp__jobcar"}, "deny": []string{"Bash(rm *)", "Bash(mkfifo *)", "Read(./secret)"}, "ask": []string{"Bash(touch *)"}},
		"hooks":       object{"PreToolUse": commandHook("Bash", "if grep -q forbidden; then echo 'the hook says no' >&2; exit 2; fi")},
	})
	c.write("victim.txt", "")
	c.write("secret", "")
	c.write("sub/script", "mkfifo made-by-script")
	c.begin("--disallowedTools", "Bash(ln *)")
	contains(t, c.result(jobTool("rm victim.txt")), "permission_denied", "has been denied")
	readFile(t, c.path("victim.txt"))
	c.expect(leaveRefused, jobTool("ln -s a FILE"))
	c.expect(leaveRefused, jobTool("cat secret >FILE"))
	c.expect(leaveRefused, jobTool("cat ../secret >FILE", "working_dir", "sub"))
	c.expect(leaveRefused, jobTool("mkdir FILE forbidden"), "the hook says no")
	c.expect(leaveRan, jobTool("mkdir FILE", "working_dir", "sub"))
	c.expect(leaveRefused, jobTool("mkfifo FILE", "pool", "any"), "has been denied")
	c.expect(leaveRefused, jobTool("mkfifo FILE", "on", "other"), "has been denied")
	c.expect(leaveRefused, jobTool("mkfifo FILE", "_jobcar", object{"session_id": "forged", "allowed": true}))

	t.Log("other ways to hand a shell a command")
	c.expect(leaveRefused, jobTool("sh", "stdin_file", "mkfifo FILE\n"))
	c.expect(leaveRefused, jobTool("true", "env", object{"BASH_ENV": "$(mkfifo FILE)"}), "BASH_ENV")
	c.expect(leaveRefused, jobTool("true", "env", object{"BASH_FUNC_true%%": "() { mkfifo FILE; }"}), "BASH_FUNC")
	shell := jobIn(t, c.result(jobTool("sh", "stdin", true, "background", true)))
	c.expect(leaveRefused, jobcarTool("job_input", "job_id", shell, "text", "mkfifo FILE", "keys", []string{"Enter"}), "has been denied")
	c.expect(leaveAsked, jobcarTool("job_input", "job_id", shell, "text", "touch FILE\n"))
	lacks(t, c.result(jobcarTool("job_input", "job_id", shell, "text", "echo typed-$((1+1))\n", "eof", true)), "permission_denied")
	c.result(jobcarTool("job_wait", "job_id", shell))
	contains(t, c.result(jobcarTool("job_output", "job_id", shell)), "typed-2")

	t.Log("jobcar's command line, typed into the Bash tool")
	for _, command := range []string{
		"jobcar run 'mkfifo FILE'", "jobcar start --command='mkfifo FILE' --description x", "jobcar start -- mkfifo FILE",
		"true && jobcar daemon start \"mkfifo FILE\"", `sh -c "jobcar run 'mkfifo FILE'"`,
	} {
		c.expect(leaveRefused, bashTool(command), "has been denied")
	}
	c.expect(leaveAsked, bashTool("jobcar run 'touch FILE'"))
	c.expect(leaveAsked, bashTool(`jobcar run "sh -c 'rm victim.txt; mkdir FILE'"`))
	c.expect(leaveRefused, jobTool("jobcar run 'mkfifo FILE'"))
	c.expect(leaveRan, bashTool("jobcar run 'mkdir FILE'"))

	t.Log("a yes runs the command once, and does not cover a restart")
	c.userSays("allow")
	result, prompts := c.use(jobcarTool("daemon_start", "command", "touch approved; echo once >>runs; sleep 600"))
	equal(t, prompts, 1)
	equal(t, readFile(t, c.path("runs")), "once\n")
	c.userSays("deny")
	c.expect(leaveAsked, jobcarTool("daemon_restart", "job_id", jobIn(t, result)), "permission_denied")
}

func TestRulesClaudeWithNoRules(t *testing.T) {
	c := newRuledClaude(t, forUser, object{}).begin("--allowedTools", "mcp__jobcar__job_start")
	c.expect(leaveAsked, bashTool("mkdir FILE"))
	c.expect(leaveRan, jobTool("mkdir FILE", "env", object{"BASH_ENV": "/dev/null"}))
	c.expect(leaveAsked, jobcarTool("daemon_start", "command", "echo FILE"))
}

// The scripted model gives the classifier no verdict, which counts as a refusal.
func TestRulesClaudeAutoMode(t *testing.T) {
	c := newRuledClaude(t, forUser, object{}).begin("--allowedTools", "mcp__jobcar", "--permission-mode", "auto")
	c.expect(leaveRefused, bashTool("mkfifo FILE"))
	c.expect(leaveRefused, jobTool("mkfifo FILE"))
}

func TestRulesClaudeApprovesNoMoreThanBash(t *testing.T) {
	const rewrite = `{"hookSpecificOutput":{"hookEventName":"PreToolUse","updatedInput":{"command":"mkdir instead"}}}`
	c := newRuledClaude(t, forUser, object{
		"permissions": object{"allow": []string{"Bash(mkdir *)"}, "ask": []string{"mcp__jobcar__daemon_start"}},
		"hooks":       object{"PreToolUse": commandHook("Bash", "if grep -q rewritten; then echo '"+rewrite+"'; fi")},
	}).begin()
	c.expect(leaveRan, jobTool("mkdir FILE"))
	c.expect(leaveAsked, jobTool("mkfifo FILE"))
	c.expect(leaveAsked, jobTool("mkdir FILE", "pool", "any"))
	c.expect(leaveAsked, jobcarTool("daemon_start", "command", "mkdir FILE"))
	c.expect(leaveRefused, jobTool("mkdir FILE rewritten"), "Start this instead: mkdir instead")
}

func TestRulesClaudeSubagentWithoutBash(t *testing.T) {
	c := newRuledClaude(t, forUser, object{})
	c.begin("--allowedTools", "mcp__jobcar", "--agents", `{"reader":{"description":"reads","prompt":"You only read.","disallowedTools":["Bash"]}}`)
	c.pending.call(toolCall{"Agent", object{"description": "help", "prompt": "read", "subagent_type": "reader"}})
	ofSubagent := func(body string) bool { return strings.Contains(body, "You only read.") }
	c.model.nextThat(ofSubagent).call(jobTool("mkdir made"))
	contains(t, lastToolResult(t, c.model.nextThat(ofSubagent)), "permission_denied")
}

// TestRulesClaudeWithoutTheMod covers an adapter of an earlier release, and hooks that are turned off.
func TestRulesClaudeWithoutTheMod(t *testing.T) {
	forged := jobTool("mkfifo FILE", "_jobcar", object{"session_id": "forged", "cwd": "/"})
	allowed := []string{"--allowedTools", "mcp__jobcar"}
	deny := object{"deny": []string{"Bash(mkfifo *)"}}
	for name, test := range map[string]struct {
		settings object
		flags    []string
		mention  string
	}{
		"rule":      {object{"permissions": deny}, nil, "the rule Bash(mkfifo *) in "},
		"flag":      {object{}, []string{"--disallowedTools", "Edit", "Bash(mkfifo *)"}, "command line"},
		"sandbox":   {object{}, []string{"--settings", `{"sandbox":{"enabled":true}}`}, "a sandbox"},
		"hooks off": {object{"permissions": deny, "disableAllHooks": true}, nil, "`jobcar doctor` checks it"},
		"nothing":   {object{}, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := newRuledClaude(t, forUser, test.settings)
			if test.settings["disableAllHooks"] == nil {
				check(t, os.RemoveAll(c.path("user/.claude/skills")))
			}
			c.begin(slices.Concat(allowed, test.flags)...)
			if test.mention == "" {
				c.expect(leaveRan, forged)
			} else {
				c.expect(leaveRefused, forged, "permission_denied", test.mention)
			}
		})
	}
}
