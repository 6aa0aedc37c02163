package runner

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/terminal"
)

const (
	// largeOutput is the size from which rendering an output takes noticeable memory.
	largeOutput = 256 << 10
	// maxLargeRenders bounds how many costly results are in memory at once.
	maxLargeRenders = 2
	// maxRenderCrashes is how often the sidecar may die while it renders one job,
	// before that job is taken for the cause.
	maxRenderCrashes = 4
)

// renderer turns what an ended job has left into the text of its result.
type renderer struct {
	home       home.Home
	dir        home.Session
	settings   *settings.Settings
	table      *jobtable.Table
	inboxes    Inboxes
	log        *slog.Logger
	collectors []Collector
	semaphore  chan struct{}
}

func newRenderer(cfg Config, dir home.Session) *renderer {
	return &renderer{
		home: cfg.Home, dir: dir, settings: cfg.Settings, table: cfg.Table, inboxes: cfg.Inboxes, log: cfg.Log,
		collectors: cfg.Collectors, semaphore: make(chan struct{}, maxLargeRenders),
	}
}

// rendered is what a job has left, made ready for its owner.
type rendered struct {
	text         job.Text
	truncated    bool
	hasScratch   bool
	fileBytes    int64
	notes        []string // for the outcome's detail
	agentFailure string   // why a coding agent did not finish
}

// render puts the files that the result will point to on disk, so that no pointer
// dangles. answer is nil unless the job is a worker's task.
func (r *renderer) render(ctx context.Context, report keeper.Report, answer *artifact.Answer) rendered {
	rec, _ := r.table.Get(report.ID) // recordEnd reports a failure
	files := rec.Files(r.home, r.dir)
	kept := artifact.New(files, *r.settings)
	kept.Answer = answer
	out := r.renderText(rec, files, kept, report)
	kept.CollectFiles(ctx)
	ended := &Ended{Record: rec, Files: files, Launched: rec.Keeper != "" || rec.Function || rec.Lease != nil, Kept: kept, Text: &out.text}
	for _, collector := range r.collectors {
		collector.Collect(ctx, ended)
	}
	kept.Sync()

	out.text.Images = kept.Images
	out.text.Files = codec.InlineFiles(kept.Files)
	if len(out.text.Files) < len(kept.Files) {
		out.text.FilesURI = notice.FileScheme + rec.ID
		out.text.FileCount = len(kept.Files)
	}
	out.text.Omitted = strings.Join(kept.Notes, "; ")
	out.notes = slices.Concat(kept.Notes, permitNotes(rec), r.unfinishedWork(rec))
	out.fileBytes += kept.Bytes
	hasQueueFile := rec.WasQueued || !ended.Launched
	out.hasScratch = out.hasScratch || kept.HasScratch || rec.HasStdin || rec.Agent != nil || rec.Hosted || hasQueueFile
	return out
}

// renderText does the part that needs memory: the output and the structured data. Whatever
// the job has left, it neither panics nor keeps killing the sidecar.
func (r *renderer) renderText(rec job.Record, files home.Job, kept *artifact.Artifacts, report keeper.Report) (out rendered) {
	var outputBytes int64
	if !report.Silent {
		if stat, err := os.Stat(files.Ring()); err == nil {
			outputBytes = stat.Size()
		}
	}
	mayExhaustMemory := outputBytes > largeOutput || rec.HasSchema
	if mayExhaustMemory || rec.PTY || rec.Type != "bash" {
		r.semaphore <- struct{}{}
		defer func() { <-r.semaphore }()
	}
	if mayExhaustMemory {
		crashes, end := countAttempt(files)
		defer end()
		if crashes >= maxRenderCrashes {
			return unrendered(rec, kept, outputBytes, "the sidecar kept dying while it read them")
		}
	}
	defer func() {
		if cause := recover(); cause != nil {
			r.log.Error("cannot render a job's result", "job", report.ID, "panic", cause, "stack", string(debug.Stack()))
			out = unrendered(rec, kept, outputBytes, fmt.Sprintf("reading them failed (%.200v)", cause))
		}
	}()
	out = r.collect(rec, files, kept, report)
	out.fileBytes += outputBytes
	return out
}

func (r *renderer) collect(rec job.Record, files home.Job, kept *artifact.Artifacts, report keeper.Report) (out rendered) {
	yield := r.lastYield(rec, files)
	agentReport := readAgentReport(rec, files)
	kept.Collect(rec.HasSchema, structuredAnswer(rec, agentReport, yield.FinalData()))
	if yield.State != "" && yield.State != codec.Final {
		kept.Notes = append(kept.Notes, fmt.Sprintf("its last yield was %s, and does not count", yield.State))
	}
	var output codec.Chunk
	if !report.Silent {
		var err error
		if output, err = ring.Read(files.Ring(), 0, math.MaxInt64); err != nil {
			kept.Notes = append(kept.Notes, "its output cannot be read: "+err.Error())
		}
	}
	visible, problem := VisibleText(rec, output, report.Resizes)
	if problem != "" {
		kept.Notes = append(kept.Notes, problem)
	}
	if rec.Agent != nil {
		out.text.Agent = &agentReport.AgentReport
		out.agentFailure = agentReport.Failure
		if hasAnswer(agentReport) { // or else its progress says the most
			visible = screen.Render([]byte(agentReport.Answer))
			output.Earliest = 0
		}
	}
	pointer := notice.TextPointer(codec.Result{JobID: report.ID, AgentID: protocol.OrNil(rec.AgentID), Moved: rec.Moved, Structured: kept.Structured})
	out.text.Structured = kept.Structured
	if out.adjust(*report.Outcome, rec.Strict).Status() == codec.Completed {
		out.text.Result, out.truncated = notice.Summarize(pointer, visible, output.Earliest)
	} else {
		out.text.Result, out.truncated = notice.SummarizeFailure(report.ID, pointer, visible, output.Earliest)
	}
	// The short text of a plain job is in its record, and needs no file.
	if out.truncated || (rec.Lease == nil && (rec.PTY || rec.IsAgent() || kept.Structured != nil)) {
		kept.Keep(files.Text(), []byte(visible))
	}
	out.text.Tail = screen.TailBytes(visible, notice.TailBytes)
	return out
}

func (r *renderer) lastYield(rec job.Record, files home.Job) artifact.Yield {
	if !rec.Hosted { // it never used its session
		return artifact.Yield{}
	}
	yield, err := artifact.ReadYield(files.Session.Job(rec.ID).Scratch(home.YieldFile))
	if err != nil {
		r.log.Error("cannot read a yield", "error", err)
	}
	return yield
}

// adjust returns a job's outcome in the light of what it left.
func (out rendered) adjust(outcome codec.Outcome, strict bool) codec.Outcome {
	if out.agentFailure != "" && outcome.Cause == codec.Exited {
		outcome.Cause = codec.AgentFailed
		outcome.Detail = out.agentFailure
	}
	notes := append([]string{outcome.Detail}, out.notes...)
	status := codec.OrZero(out.text.Structured).Status
	if strict && outcome.Status() == codec.Completed && status != codec.Valid {
		outcome.Cause = codec.Schema
		notes = append(notes, "structured output is "+string(status))
	}
	outcome.Detail = strings.TrimPrefix(strings.Join(notes, "; "), "; ")
	return outcome
}

// VisibleText returns what a person would have seen of a piece of a job's output.
// If a terminal's could not be shown as it was, problem says why.
func VisibleText(rec job.Record, chunk codec.Chunk, resizes []screen.Resize) (text, problem string) {
	if !rec.PTY {
		return screen.Render(chunk.Data), ""
	}
	return terminal.Render(chunk.Data, chunk.NextOffset-int64(len(chunk.Data)), resizes)
}

// countAttempt returns how many earlier sidecars died while they rendered a job.
// Running out of memory cannot be recovered from, and would otherwise end each sidecar
// of the session in turn. The count is the size of a file, which end removes.
func countAttempt(files home.Job) (crashes int64, end func()) {
	path := files.Scratch("rendering")
	if stat, err := os.Stat(path); err == nil {
		crashes = stat.Size()
	}
	_ = os.WriteFile(path, make([]byte, min(crashes+1, maxRenderCrashes)), 0o600) // without it, this attempt is not counted
	return crashes, func() { _ = os.Remove(path) }
}

// unrendered is the result of a job whose output and artifacts could not be made ready.
func unrendered(rec job.Record, kept *artifact.Artifacts, fileBytes int64, reason string) rendered {
	kept.Note("its output and artifacts are left out, because %s; `jobcar logs %s` shows its output", reason, rec.ID)
	out := rendered{fileBytes: fileBytes, hasScratch: true}
	if rec.HasSchema {
		out.text.Structured = &codec.Structured{Status: codec.Invalid, Error: new("it could not be checked: " + reason)}
	}
	return out
}
