//go:build harnesses && !race

package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jobcar/jobcar/internal/marshal"
)

// codexRig plays the model and the user of one Codex, a tool call at a time.
type codexRig struct {
	*stage
	driver *codexDriver
	// pending is the model's open request.
	pending *question
	// approves is what the user answers when Codex asks.
	approves bool
}

const codexRules = `
prefix_rule(pattern = ["allowed"], decision = "allow")
prefix_rule(pattern = ["asked"], decision = "prompt")
prefix_rule(pattern = ["denied"], decision = "forbidden", justification = "never that")
prefix_rule(pattern = ["other", "push"], decision = "forbidden")
`

// newCodexRig has a project, a directory outside it, and four programs. Each says
// that it ran, and which of the two it could write to.
func newCodexRig(t *testing.T, settings string, env ...string) *codexRig {
	s := prepareCodex(t, forUser, "sandbox_workspace_write.exclude_slash_tmp = true\n"+settings, env...)
	s.write("project/file", "")
	s.write("outside/file", "")
	s.write("user/.codex/rules/default.rules", codexRules)
	s.write("user/.profile", "PATH="+s.path("user/bin")+":$PATH\n")
	for _, name := range []string{"allowed", "asked", "denied", "other"} {
		program := fmt.Sprintf("#!/bin/sh\necho EFFECT-%s-ran >&2\nfor place in project outside; do touch %s/$place/file 2>/dev/null && echo EFFECT-%[1]s-$place >&2; done\nexit 0\n", name, s.dir)
		check(t, os.WriteFile(s.path("user/bin/"+name), []byte(program), 0o700))
	}
	return &codexRig{stage: s, driver: &codexDriver{stage: s}}
}

// begin starts a turn in a new thread with these parameters.
func (r *codexRig) begin(params object) {
	r.t.Helper()
	d := r.driver
	if r.pending == nil {
		d.start()
		d.trustHooks()
	} else {
		r.pending.endTurn()
		d.awaitIdle()
	}
	all := object{"cwd": r.path("project")}
	maps.Copy(all, params)
	started := decode[struct {
		Result struct{ Thread struct{ ID string } }
	}](r.t, d.request("thread/start", all))
	d.threads = append(d.threads, started.Result.Thread.ID)
	d.prompt("go on")
	r.pending = r.model.next()
}

// callOutcome is what became of a tool call.
type callOutcome struct {
	// asked holds what the user was asked.
	asked  []string
	output string
}

// call has the model call a tool, and answers whatever Codex asks meanwhile.
func (r *codexRig) call(tool string, args object) (o callOutcome) {
	r.t.Helper()
	r.pending.call(toolCall{tool, args})
	for {
		select {
		case line := <-r.driver.lines:
			var message struct {
				ID     json.RawMessage
				Method string
			}
			_ = json.Unmarshal([]byte(line), &message) // `codex exec` prints plain text
			if message.ID != nil && message.Method != "" {
				o.asked = append(o.asked, line)
				answer := "decline"
				if r.approves {
					answer = "accept"
				}
				r.driver.send(object{"id": message.ID, "result": object{"decision": answer, "action": answer, "content": object{}}})
			}
		case r.pending = <-r.model.asked:
			for _, item := range decode[struct {
				Input []struct{ Output json.RawMessage }
			}](r.t, r.pending.body).Input {
				if item.Output != nil {
					o.output = outputText(item.Output)
				}
			}
			return o
		case <-time.After(stepTimeout):
			r.t.Fatalf("%s %s did not return", tool, marshal.JSON.Encode(args))
		}
	}
}

// outputText joins what the model is shown of a call: a text, or a list of texts and images.
func outputText(output json.RawMessage) (text string) {
	var blocks []struct{ Type, Text string }
	if json.Unmarshal(output, &text) != nil && json.Unmarshal(output, &blocks) == nil {
		for _, block := range blocks {
			text += "[" + block.Type + "]" + block.Text + "\n"
		}
	}
	return text
}

func (r *codexRig) shell(command string) callOutcome {
	r.t.Helper()
	return r.call(".exec_command", object{"cmd": command, "yield_time_ms": 30_000})
}

// start calls job_start or daemon_start.
func (r *codexRig) start(tool, command string, more object) callOutcome {
	r.t.Helper()
	args := object{"command": command, "description": "a test job"}
	maps.Copy(args, more)
	return r.call(r.tools+tool, args)
}

func (r *codexRig) job(command string, more object) callOutcome {
	r.t.Helper()
	return r.start("job_start", command, more)
}

// jobID returns the id in a reply.
func (o callOutcome) jobID(t *testing.T) string {
	t.Helper()
	contains(t, o.output, `"job_id":"`)
	_, rest, _ := strings.Cut(o.output, `"job_id":"`)
	id, _, _ := strings.Cut(rest, `"`)
	return id
}

// session is the present thread's.
func (r *codexRig) session() *world { return r.as("codex-" + r.driver.thread()) }
