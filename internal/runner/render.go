package runner

import (
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
)

// rendered is what a job has left, made ready for its owner.
type rendered struct {
	text      store.Text
	long      bool
	littered  bool
	fileBytes int64
	notes     []string
}

// Files returns where a job's files are, if they are in this home.
func (r *Runner) Files(rec store.Record) home.Job {
	files := home.Job{Session: r.dir, ID: rec.ID, AgentID: rec.AgentID, Confined: len(rec.Sandbox) > 0}
	if rec.Remote {
		files.Session = r.cfg.Home.Session(rec.Runner)
	}
	return files
}

// render keeps what the result will point to on disk before the result goes
// out, so that a pointer never dangles.
func (r *Runner) render(report keeper.Report) (out rendered) {
	const large = 256 << 10
	id := report.ID
	rec, _ := r.store.Get(id) // record reports a failure
	files := r.Files(rec)
	if !report.Silent {
		if stat, err := os.Stat(files.Ring()); err == nil {
			out.fileBytes = stat.Size()
		}
	}
	if out.fileBytes > large || rec.HasSchema || rec.PTY || rec.Type != "bash" {
		r.rendering <- struct{}{}
		defer func() { <-r.rendering }()
	}
	if out.fileBytes > large || rec.HasSchema {
		crashes, end := beginRender(files)
		defer end()
		if crashes >= maxRenderCrashes {
			return unrendered(rec, out.fileBytes, "the sidecar kept dying while it read them")
		}
	}
	defer func() {
		if cause := recover(); cause != nil {
			r.cfg.Log.Error("cannot render a job's result", "job", id, "panic", cause, "stack", string(debug.Stack()))
			out = unrendered(rec, out.fileBytes, fmt.Sprintf("reading them failed (%.200v)", cause))
		}
	}()
	var yielded Yield
	if rec.Hosted {
		yielded = r.LastYield(id)
	}
	haul := artifact.Collect(files, r.cfg.Settings, rec.HasSchema, yielded.answer())
	if yielded.State != "" && yielded.State != codec.Final {
		haul.Notes = append(haul.Notes, fmt.Sprintf("its last yield was %s, and does not count", yielded.State))
	}
	out.text.Structured = haul.Structured
	out.text.Images = haul.Images

	var chunk codec.Chunk
	var err error
	if !report.Silent {
		if chunk, err = ring.Read(files.Ring(), 0, math.MaxInt64); err != nil {
			haul.Notes = append(haul.Notes, "its output cannot be read: "+err.Error())
		}
	}
	visible, problem := VisibleText(rec, chunk, report.Resizes)
	if problem != "" {
		haul.Notes = append(haul.Notes, problem)
	}
	pointer := notice.TextPointer(codec.Result{JobID: id, AgentID: protocol.OrNil(rec.AgentID), Moved: rec.Moved, Structured: haul.Structured})
	out.text.Tail = screen.TailBytes(visible, notice.TailBytes)
	out.text.Result, out.long = notice.Summarize(pointer, visible, chunk.Earliest)
	// The short text of a plain job is in its record, and needs no file.
	if out.long || rec.PTY || rec.Type == "task" || rec.AgentID != "" || haul.Structured != nil {
		haul.Keep(files.Text(), []byte(visible))
	}
	haul.Sync()
	out.text.Omitted = strings.Join(haul.Notes, "; ")
	out.notes = haul.Notes
	out.fileBytes += haul.Bytes
	out.notes = append(out.notes, r.unfinishedWork(rec)...)
	out.littered = haul.HasScratch || rec.HasStdin || rec.Hosted || rec.Keeper == "" && !rec.Function || rec.WasQueued
	return out
}

// conclude returns a job's outcome in the light of what it left.
func (out rendered) conclude(outcome codec.Outcome, strict bool) codec.Outcome {
	notes := append([]string{outcome.Detail}, out.notes...)
	if s := codec.OrZero(out.text.Structured); strict && outcome.Status() == codec.Completed && s.Status != codec.Valid {
		outcome.Cause = codec.Schema
		notes = append(notes, "structured output is "+string(s.Status))
	}
	outcome.Detail = strings.TrimPrefix(strings.Join(notes, "; "), "; ")
	return outcome
}
