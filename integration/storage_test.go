package integration

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
)

// powerCutRemains lists what a power cut can leave of a file that was never synced.
var powerCutRemains = map[string]func([]byte) []byte{
	"empty":  func([]byte) []byte { return nil },
	"zeroed": func(b []byte) []byte { return make([]byte, len(b)) },
	"torn":   func(b []byte) []byte { return append(b[:min(7, len(b)/2)], make([]byte, len(b)/2)...) },
}

func TestHomeOpensWithFilesEmptyZeroedOrTorn(t *testing.T) {
	for name, change := range powerCutRemains {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			id := w.finished("echo kept")
			w.ok("down")
			for path := range filesUnder(t, w.home) {
				switch filepath.Ext(path) {
				case ".journal", ".lock", ".launch", ".log", ".port", ".out":
					spoil(t, path, change)
				}
			}
			if name != "torn" { // these are replaced in one step, so only a disk that loses synced data spoils them
				for _, path := range []string{filepath.Join(w.home, "format"), w.sessionDir().File("name"), home.Home(w.home).Broker().Path("hashes")} {
					spoil(t, path, change)
				}
			}
			equal(t, w.receives(id).Results[0].Result, "kept\n")
			equal(t, w.get(id).Status, codec.Completed)
			w.ok("run", "true")
		})
	}
}

// The keeper's journal can reach the disk while the job's output and files do not.
func TestEndThatOutlivesItsFilesIsLost(t *testing.T) {
	for name, c := range map[string]struct {
		file func(home.Job) string
		want codec.Cause
	}{
		"nothing": {nil, codec.Exited},
		"output":  {home.Job.Ring, codec.Lost},
		"result":  {func(j home.Job) string { return j.Scratch(home.ResultFile) }, codec.Lost},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			g := w.gate()
			id := w.start(g.wait() + `; echo said; echo '"said"' >"$JOBCAR_RESULT"`)
			open := g.reached()
			sidecar := w.service("sidecar")
			keeper := w.service("keeper")
			sidecar.Signal(syscall.SIGSTOP)
			open()
			eventually(t, "the keeper has the end", func() bool {
				return strings.Contains(readFile(t, w.sessionDir().Keeper().Path("journal")), id)
			})
			keeper.Signal(syscall.SIGKILL)
			sidecar.Signal(syscall.SIGKILL)
			eventually(t, "they die", func() bool { return !keeper.Alive() && !sidecar.Alive() })
			if c.file != nil {
				spoil(t, c.file(w.sessionDir().Job(id)), func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("said"), make([]byte, 4)) })
			}
			equal(t, w.receives(id).Results[0].Cause, c.want)
		})
	}
}

// tracesOf returns the files under dir that hold text.
func tracesOf(t *testing.T, dir, text string) (paths []string) {
	t.Helper()
	for path, content := range filesUnder(t, dir) {
		if bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
	}
	return paths
}

func TestStreamWhoseCreationWasCutShort(t *testing.T) {
	w := newWorld(t)
	w.ok("up")
	w.ok("down")
	check(t, os.Remove(filepath.Join(w.home, "broker/jetstream/$G/streams/JOBCAR_RESULTS/meta.sum")))
	id := w.finished("echo kept")
	w.ok("down")
	w.receives(id)
}

func TestTranscriptLineWithAHoleIsWrittenAgain(t *testing.T) {
	w := newWorld(t)
	id := w.finished("echo whole")
	line := w.ok("inbox", "--manual_ack")
	check(t, os.WriteFile(w.path("t"), []byte(strings.ReplaceAll(line, "whole", "\x00\x00\x00\x00\x00")), 0o600))
	results := w.drain()
	equal(t, []any{len(results), results[0].JobID, results[0].Result}, []any{1, id, "whole\n"})
}
