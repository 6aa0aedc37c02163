//go:build slow

package integration

import (
	"os"
	"os/exec"
	"testing"
)

func TestAProgramWithItsOwnInitEmbedsASidecar(t *testing.T) {
	w := newWorld(t, "EMBEDDER_TOKEN=set")
	if out, err := exec.Command("go", "build", "-o", w.path("embedder"), "./testdata/embedder").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	runs := func(w *world) string {
		check(t, os.WriteFile(w.path("runs"), nil, 0o600))
		out, _ := w.command(t.Context(), w.path("embedder")).CombinedOutput()
		equal(t, string(out), "it works\n")
		w.ok("down")
		return readFile(t, w.path("runs"))
	}
	equal(t, runs(w), "xxx") // the program, its broker and its keeper
	equal(t, runs(w.with("JOBCAR_PROGRAM=jobcar")), "x")
}
