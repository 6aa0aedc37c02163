package runner

import (
	"fmt"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/terminal"
)

// maxRenderCrashes is how often the sidecar may die while it renders one job,
// before that job is taken for the cause.
const maxRenderCrashes = 4

// VisibleText returns what a person would have seen of a piece of a job's output.
// If a terminal's could not be shown as it was, problem says why.
func VisibleText(rec store.Record, chunk codec.Chunk, resizes []screen.Resize) (text, problem string) {
	if !rec.PTY {
		return screen.Render(chunk.Data), ""
	}
	return terminal.Render(chunk.Data, chunk.NextOffset-int64(len(chunk.Data)), resizes)
}

// beginRender returns how many earlier sidecars died while they rendered a job.
// Running out of memory cannot be recovered from, and would otherwise end each
// sidecar of the session in turn. The count is the size of a file, which end removes.
func beginRender(files home.Job) (crashes int64, end func()) {
	path := files.Scratch("rendering")
	if stat, err := os.Stat(path); err == nil {
		crashes = stat.Size()
	}
	_ = os.WriteFile(path, make([]byte, min(crashes+1, maxRenderCrashes)), 0o600) // without it, this attempt is not counted
	return crashes, func() { _ = os.Remove(path) }
}

// unrendered is the result of a job whose output and artifacts could not be made ready.
func unrendered(rec store.Record, fileBytes int64, reason string) rendered {
	note := fmt.Sprintf("its output and artifacts are left out, because %s; `jobcar logs %s` shows its output", reason, rec.ID)
	out := rendered{fileBytes: fileBytes, notes: []string{note}, littered: true}
	out.text.Omitted = note
	if rec.HasSchema {
		out.text.Structured = &codec.Structured{Status: codec.Invalid, Error: new("it could not be checked: " + reason)}
	}
	return out
}
