package integration

import (
	"context"
	"regexp"
	"strings"
	"testing"
)

// shellBlocks returns the sh blocks of a page under docs/.
func shellBlocks(t *testing.T, page string) (blocks []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readFile(t, "../docs/"+page), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// runBlocks runs each block in a shell of its own. What it prints must have each of its
// lines that start with "# →", in which "…" stands for any text.
func (w *world) runBlocks(blocks ...string) {
	w.t.Helper()
	for _, block := range blocks {
		ctx, cancel := context.WithTimeout(w.t.Context(), stepTimeout)
		out, err := w.command(ctx, "bash", "-eo", "pipefail", "-c", block).CombinedOutput()
		cancel()
		if err != nil {
			w.t.Fatalf("%s\n%v\n%s", block, err, out)
		}
		wanted := regexp.MustCompile(`# → (.*)`).FindAllStringSubmatch(block, -1)
		equal(w.t, len(wanted) > 0, true)
		for _, want := range wanted {
			contains(w.t, string(out), strings.Split(want[1], "…")...)
		}
	}
}
