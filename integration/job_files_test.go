package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// writeImage is a command that prints the first bytes of a PNG file.
const writeImage = `printf '\211PNG\r\n\032\n'`

func TestLeftoverCannotWriteIntoAnotherJobsFolder(t *testing.T) {
	w := newWorld(t)
	late := w.gate()
	written := w.gate()
	w.receives(w.finished(`cd "$JOBCAR_ARTIFACTS"; (` + late.wait() + `; ` + writeImage + ` >a.png; ` + written.wait() + `) >/dev/null 2>&1 &`))
	running := w.gate()
	next := w.start(running.wait())
	finish := running.reached()
	late.open()
	written.open()
	finish()
	equal(t, w.receives(next).Results[0].Images, []codec.Image{})
}

func TestRestartedDaemonKeepsItsFolder(t *testing.T) {
	w := newWorld(t)
	d := w.daemon(`echo up; while read line; do test -d "$JOBCAR_ARTIFACTS"; echo "status $?"; done`, "--ready_log", "up")
	beside := w.start("sleep 600")
	w.ok("daemon", "stop", d.ID)
	w.ok("stop", beside)
	w.ok("daemon", "restart", d.ID)
	w.finished("true")
	w.ok("input", d.ID, "--keys", "Enter")
	w.awaitLine(d.ID, "status", 1)
	contains(t, w.ok("logs", d.ID), "status 0")
}

func TestJobsPathsWorkUnquoted(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	w := worldAt(t, dir, filepath.Join(dir, "Application Support", "it's [a] home*"))
	command := `echo '{"a":1}' | tee $JOBCAR_RESULT >$JOBCAR_HISTORY && ` + writeImage + ` >$JOBCAR_ARTIFACTS/a.png && echo $JOBCAR_RESULT`
	confined := w.confinedCaller("box")
	for _, caller := range []*protocol.Caller{{Dir: dir, Env: confined.Env}, confined} {
		started, err := w.client().Start(protocol.WithCaller(t.Context(), caller), codec.StartParams{Command: command, Description: "a test job"})
		check(t, err)
		r := started.Result
		equal(t, []any{r.Status, codec.OrZero(r.Structured).Data, len(r.Images)}, []any{codec.Completed, codec.RawJSON(`{"a":1}`), 1})
		link, _, _ := strings.Cut(r.Result, "/sessions/")
		links, err := os.Stat(filepath.Dir(link))
		check(t, err)
		equal(t, links.Mode().Perm(), 0o700)
		check(t, os.Remove(link)) // as when a cache is emptied
	}
}
