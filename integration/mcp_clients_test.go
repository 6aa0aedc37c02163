package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
)

// rawMCP is a client that writes its own lines, in the protocol of 2025.
type rawMCP struct {
	dialogue
	calls int
}

func (w *world) rawMCP(name string, capabilities object) *rawMCP {
	w.t.Helper()
	c := &rawMCP{dialogue: w.dialogue(binary(), "mcp")}
	c.send(object{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": object{
		"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": object{"name": name, "version": "0"},
	}})
	c.line()
	c.send(object{"jsonrpc": "2.0", "method": "notifications/initialized"})
	return c
}

// begin sends a tool call, and returns a function that waits for its reply.
func (c *rawMCP) begin(tool string, args object) (reply func() string) {
	c.calls++
	id := fmt.Sprint("call-", c.calls)
	c.send(object{"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": object{"name": tool, "arguments": args}})
	return func() string { return c.until(`"` + id + `"`) }
}

func TestMCPModelReachesNoOtherSession(t *testing.T) {
	w := newWorld(t)
	id := w.start("echo private; exec sleep 600", "--stdin")
	p := w.as("bob").mcp()
	p.fails(codec.InvalidArgument, `unknown parameter "from"`, "hub", object{"op": "adopt", "job_id": id, "from": "alice"})
	p.fails(codec.InvalidArgument, `unknown parameter "_jobcar"`, "job_get", object{"job_id": id, "_jobcar": object{"session_id": "alice"}})
	for tool, args := range map[string]object{
		"hub": {"op": "adopt", "job_id": id}, "job_get": {"job_id": id}, "job_output": {"job_id": id}, "job_wait": {"job_id": id}, "job_stop": {"job_id": id},
		"job_input": {"job_id": id, "signal": "KILL"}, "daemon_restart": {"job_id": id}, "read": {"uri": "agent://" + id},
	} {
		p.fails(codec.NotFound, id, tool, args)
	}
	contains(t, p.call("hub", object{"op": "cancel", "ids": []string{id}}), "not_found")
	equal(t, w.get(id).Status, codec.Running)
}

func TestMCPUnusableRoots(t *testing.T) {
	w := newWorld(t)
	check(t, os.WriteFile(w.path("file"), nil, 0o600))
	c := w.rawMCP("test", object{"roots": object{}})
	for _, answer := range []object{
		{"error": object{"code": -32603, "message": "no workspace"}},
		{"result": object{"roots": []object{{"uri": "file://" + w.path("file")}}}},
		{"result": object{"roots": []object{{"uri": "file://" + w.path("gone")}}}},
		nil, // no answer at all
	} {
		reply := c.begin("job_start", object{"command": `echo "in $PWD."`, "description": "a test job"})
		asked := decode[struct{ ID any }](t, c.until("roots/list"))
		if answer != nil {
			answer["jsonrpc"] = "2.0"
			answer["id"] = asked.ID
			c.send(answer)
		}
		contains(t, reply(), "in "+w.dir+".")
	}
}

func TestMCPTakesValuesWithOnePlainMeaning(t *testing.T) {
	w := newWorld(t)
	check(t, os.Mkdir(w.path("shop"), 0o700))
	p := w.mcp()
	job := p.run(`echo "$PWD" $N $B`, object{
		"background": "True", "working_dir": "~/shop", "max_duration_ms": "60000", "args": `["x", 2]`, "env": object{"N": 1, "B": true}, "type": "Task", "pty": "",
	})
	equal(t, p.get(job.JobID).Background, true)
	contains(t, p.call("job_wait", object{"job_id": job.JobID, "timeout_ms": "4e4"}), w.path("shop")+" 1 true x 2")
	job = p.run(`echo 5 >$JOBCAR_RESULT; echo $A`, object{"env": []string{"A=b"}, "args": "c", "schema": `{"type":"string"}`})
	contains(t, job.text, `b c`, "invalid")
	contains(t, p.call("hub", object{"op": "Cancel", "ids": job.JobID}), "already_completed")
	for name, value := range (object{"background": "maybe", "max_duration_ms": 1.5, "args": "a b", "env": "A"}) {
		p.fails(codec.InvalidArgument, name+" must be", "job_start", object{"command": "true", "description": "a test job", name: value})
	}
}

func TestMCPImagesReachCodex(t *testing.T) {
	w := newWorld(t)
	c := w.rawMCP("codex-mcp-client", object{})
	reply := c.begin("job_start", object{"command": `printf 'GIF89a...' >$JOBCAR_ARTIFACTS/a.gif`, "description": "draw"})()
	result := decode[struct{ Result sdk.CallToolResult }](t, reply).Result
	uri := decode[codec.Result](t, firstText(&result)).Images[0].DataURI
	for _, reply := range []string{reply, c.begin("read", object{"uri": uri})()} {
		contains(t, reply, `"type":"image"`)
		lacks(t, reply, "structuredContent")
	}
}

func TestMCPOutlivesBadLines(t *testing.T) {
	w := newWorld(t)
	c := w.rawMCP("test", object{})
	for line, answer := range map[string]string{
		"not json": `"code":-32700`, `{"jsonrpc":"2.0","id":1`: `"code":-32700`, "[]": `"code":-32600`, "7": `"code":-32600`,
		`{"id":9,"method":"ping"}`:                                 `"id":9`,
		`"` + strings.Repeat("x", 17<<20) + `"`:                    "at most",
		"\r\n\uFEFF" + `{"jsonrpc":"2.0","id":8,"method":"ping"} `: `"result"`,
	} {
		_, err := c.stdin.WriteString(line + "\r\n")
		check(t, err)
		contains(t, c.line(), answer)
	}
	contains(t, c.begin("job_list", nil)(), `\"total\":0`)
}
