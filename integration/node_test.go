//go:build harnesses

package integration

import (
	"os"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestNodeHub(t *testing.T) {
	w := newWorld(t).as("hub")
	check(t, os.CopyFS(w.path("js"), os.DirFS("testdata/jshub")))
	tooling(t, w.path("js"), nil, "npm", "install", "--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts")
	var env []string
	for name, value := range w.operator() {
		env = append(env, name+"="+value)
	}
	equal(t, decode[map[string]any](t, tooling(t, w.path("js"), env, "node", "hub.mjs")), map[string]any{"few": 6.0, "many": 300000.0 * 300001 / 2, "broken": "at /0"})
	w.inboxIsEmpty()
}

func TestNodeREPLThroughATerminal(t *testing.T) {
	onEitherRunner(t, func(w, runner *world, on ...string) {
		t := w.t
		id := w.start("node", append(on, "--pty")...)
		prompt := reply[codec.WaitReply](w, "wait", id, "--pattern", "^> $")
		equal(t, []any{*prompt.Line, prompt.Job.Status, prompt.Consumed}, []any{"> ", codec.Running, false})
		w.answers(id, "^42$", "--text", "x = 6 * 7", "--keys", "Enter")

		runner.kill("sidecar")
		runner.ok("list")
		w.answers(id, "^43$", "--text", "++x\r")
		w.answers(id, "^44$", "--keys", "Up Enter")
		w.answers(id, "^busy$", "--text", `console.log("busy"); for (;;);`, "--keys", "enter")
		w.answers(id, "interrupted", "--keys", "Ctrl-C")
		equal(t, reply[codec.WaitReply](w, "wait", id, "--pattern", "never", "--timeout_ms", "0").TimedOut, true)

		w.answers(id, "^45$", "--text", "++x\r")
		w.ok("input", id, "--eof")
		end := reply[codec.WaitReply](w, "wait", id, "--pattern", "never")
		equal(t, []any{end.Job.Status, end.Consumed, *end.Matched}, []any{codec.Completed, true, false})
		lacks(t, end.Result.Result, "\x1b")
		w.fails(codec.InvalidArgument, "has ended", "input", id, "--text", "late")
	})
}
