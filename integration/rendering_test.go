package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestTerminalTextHasTheJobsWindowSize(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	const atTheMargin = `printf '\033[999Cx\n'`
	id := w.start(atTheMargin+"; "+g.wait()+"; "+atTheMargin, "--pty")
	open := g.reached()
	w.ok("wait", id, "--pattern", "x")
	w.ok("input", id, "--rows", "10", "--cols", "30")
	open()
	equal(t, w.receives(id).Results[0].Result, strings.Repeat(" ", 119)+"x\n"+strings.Repeat(" ", 29)+"x\n")
}

func TestJobThatKeepsKillingItsSidecarStillEnds(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	id := w.start("seq 100000; " + g.wait())
	open := g.reached()
	// This is the state after four sidecars have each died while rendering the job.
	var rings []string
	eventually(t, "the output is stored", func() bool {
		rings, _ = filepath.Glob(filepath.Join(w.home, "*", "*", "*", id+".out"))
		return len(rings) == 1
	})
	check(t, os.WriteFile(strings.TrimSuffix(rings[0], "out")+"rendering", make([]byte, 4), 0o600))
	open()
	batch := w.receives(id)
	equal(t, batch.Results[0].Status, codec.Completed)
	contains(t, batch.Message.Content.Text, "kept dying", "jobcar logs "+id)
}

func TestExactNumbersInAFence(t *testing.T) {
	w := newWorld(t)
	check(t, os.WriteFile(w.path("schema.json"), []byte(`{"required":["price"],"properties":{"price":{"type":"number","multipleOf":0.01}},"type":"object"}`), 0o600))
	for name, text := range map[string]string{
		"bare":   `{"price": 19.99}`,
		"fenced": "```json\r\n{\"price\": 19.99}\r\n```\r\n",
		"quoted": "\"```json\\n{\\\"price\\\": 19.99}\\n```\"",
	} {
		check(t, os.WriteFile(w.path(name), []byte(text), 0o600))
	}
	for _, command := range []string{
		`cp bare "$JOBCAR_RESULT"`, `cp fenced "$JOBCAR_RESULT"`, `jobcar yield --data "$(cat fenced)"`, `jobcar yield --data "$(cat quoted)"`,
	} {
		result := w.receives(w.start(command, "--schema", "schema.json", "--schema_mode", "strict")).Results[0]
		if s := result.Structured; result.Status != codec.Completed || s.Data != `{"price":19.99}` {
			t.Errorf("%s: %s with %s: %s", command, result.Status, s.Data, codec.OrZero(s.Error))
		}
	}
}
