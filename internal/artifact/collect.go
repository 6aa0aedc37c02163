package artifact

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/structured"
)

const (
	// inlineBytes of JSON travel with the result. More goes by reference.
	inlineBytes = 32 << 10
	maxImages   = 100
	errorChars  = 400
)

// Artifacts is what was kept of one job.
type Artifacts struct {
	Structured *codec.Structured
	Images     []codec.Image
	Files      []codec.File
	Bytes      int64    // on disk
	Notes      []string // on what could not be kept
	// HasScratch says that the job has files which Clear must remove.
	HasScratch bool
	// Answer is set, before Collect, for a worker's task.
	Answer *Answer

	kept   bool
	job    home.Job
	limits settings.Settings
}

// New returns an empty set of a job's artifacts.
func New(job home.Job, limits settings.Settings) *Artifacts {
	return &Artifacts{job: job, limits: limits, HasScratch: job.Confined || job.Masked}
}

// Collect copies a job's JSON and transcript into its kept directory. The copies are durable after
// Sync. yielded, if not nil, is used in place of the result file. It can be repeated until Clear.
func (a *Artifacts) Collect(hasSchema bool, yielded []byte) {
	job, limits := a.job, a.limits
	a.HasScratch = a.HasScratch || hasSchema
	a.collectJSON(hasSchema, yielded)
	if history, err := a.read(job.LiveHistory(), limits.MaxTranscript, "max_transcript"); err != nil {
		a.Note("$%s %v", HistoryVariable, err)
	} else if len(history) > 0 {
		a.Keep(job.History(), history)
	}
}

// Note records a problem for the job's owner. Only the first few are kept.
func (a *Artifacts) Note(format string, args ...any) {
	const maxNotes = 10
	if len(a.Notes) < maxNotes {
		a.Notes = append(a.Notes, screen.Head(fmt.Sprintf(format, args...), errorChars))
	}
}

// read reads one of the job's files, within its own limit and what is left of max_artifacts.
func (a *Artifacts) read(path string, limit settings.Bytes, setting string) ([]byte, error) {
	if left := a.limits.MaxArtifacts - settings.Bytes(a.Bytes); left < limit {
		limit = left
		setting = "max_artifacts"
	}
	data, err := ReadFile(path, limit, setting)
	a.HasScratch = a.HasScratch || data != nil || err != nil
	return data, err
}

// Sync makes the names of the kept files durable.
func (a *Artifacts) Sync() {
	if a.kept {
		if err := errors.Join(home.Sync(a.job.KeptDir()), home.Sync(a.job.Session.Jobs())); err != nil {
			a.Note("its files may not survive a power cut: %v", err)
		}
	}
}

// Keep stores a file of the job's, and reports whether it could.
func (a *Artifacts) Keep(path string, data []byte) bool {
	return a.KeepFrom(path, bytes.NewReader(data))
}

// KeepFrom is Keep for content that is too large for memory.
func (a *Artifacts) KeepFrom(path string, content io.Reader) bool {
	if !a.kept {
		_ = os.Mkdir(a.job.KeptDir(), 0o700) // the write reports a failure
	}
	size, err := home.CreateFrom(path, content)
	a.kept = a.kept || err == nil
	if err != nil {
		a.Note("%s could not be stored: %v", filepath.Base(path), cmp.Or(errors.Unwrap(err), err))
		return false
	}
	a.Bytes += size
	return true
}

func (a *Artifacts) collectJSON(hasSchema bool, yielded []byte) {
	text, err := a.read(a.job.Scratch(home.ResultFile), a.limits.MaxResult, "max_result")
	if yielded != nil {
		text = yielded
		err = nil
	}
	if answer := a.Answer; answer != nil {
		hasSchema = answer.Schema != ""
		if answer.Data != "" || answer.Void {
			text = []byte(answer.Data)
			err = nil
		}
	}
	text = marshal.DecodeText(text)
	switch {
	case err != nil:
		a.Structured = &codec.Structured{Status: codec.Invalid, Error: new(fmt.Sprintf("$%s %v", ResultVariable, err))}
		return
	case len(bytes.TrimSpace(text)) == 0:
		if hasSchema {
			a.Structured = &codec.Structured{Status: codec.NoData}
		}
		return
	}
	a.Structured = &codec.Structured{Status: codec.Valid}
	data, err := structured.Parse(text, a.limits.MaxDepth)
	isJSON := err == nil
	if isJSON && hasSchema {
		err = a.validate(data)
	}
	if err != nil {
		shown := screen.Render(text)
		if isJSON {
			shown = structured.Indent(data)
		}
		a.Structured.Status = codec.Invalid
		a.Structured.Error = new(notice.Shorten(screen.Line(err.Error()), errorChars))
		a.Structured.Preview = notice.Shorten(strings.TrimSpace(shown), notice.PreviewChars)
	}
	if isJSON {
		text = data
	}
	if isJSON && len(data) <= inlineBytes {
		a.Structured.Data = codec.RawJSON(data)
	}
	inResult := a.Answer != nil && a.Structured.Data != ""
	a.Structured.Kept = inResult || a.Keep(a.job.JSON(), text)
	if a.Structured.Kept && isJSON && a.Structured.Data == "" {
		a.Structured.DataURI = notice.Scheme + a.job.ID
		a.Structured.Size = len(data)
	}
}

func (a *Artifacts) schema() ([]byte, error) {
	if a.Answer != nil {
		return []byte(a.Answer.Schema), nil
	}
	return os.ReadFile(a.job.Scratch(home.SchemaFile))
}

func (a *Artifacts) validate(data []byte) error {
	text, err := a.schema()
	if err != nil {
		return fmt.Errorf("its schema cannot be read: %w", err)
	}
	schema, err := structured.Compile(text, a.limits.MaxDepth)
	if err != nil {
		return err
	}
	return schema.Validate(data)
}

// Clear removes a job's scratch files: what it wrote itself, and what it was given.
func Clear(job home.Job) error {
	var failures []error
	for _, kind := range home.ScratchKinds {
		failures = append(failures, home.RemoveTree(job.Scratch(kind)))
	}
	return errors.Join(failures...)
}

// RemoveAll removes every file of a job: its output, its kept artifacts and its scratch files.
func RemoveAll(job home.Job) error {
	return errors.Join(home.RemoveTree(job.Ring()), home.RemoveTree(job.Shown()), home.RemoveTree(job.KeptDir()), Clear(job))
}

// RemoveKeptDir removes the directory that was made for a coding agent's job, which RemoveAll leaves.
func RemoveKeptDir(job home.Job) error {
	return errors.Join(home.RemoveTree(job.Scratch(home.KeptWorkDir)), home.RemoveTree(job.Scratch(home.KeptCheckoutState)),
		os.RemoveAll(job.Scratch(home.ResumersDir)))
}
