package artifact

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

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
	Bytes      int64    // on disk
	Notes      []string // on what could not be kept
	// HasScratch says that the job has files which Clear must remove.
	HasScratch bool

	kept   bool
	job    home.Job
	limits settings.Settings
}

// Collect keeps a job's artifacts, for good once sealed. Yielded, if not nil, stands in for
// the result file. It can be repeated until Clear.
func Collect(job home.Job, limits settings.Settings, hasSchema bool, yielded []byte) *Artifacts {
	h := &Artifacts{job: job, limits: limits, HasScratch: hasSchema || job.Confined}
	h.collectJSON(hasSchema, yielded)
	if history, err := h.read(unix.AT_FDCWD, job.Scratch(home.HistoryFile), limits.MaxArtifacts, "max_artifacts"); err != nil {
		h.note("$%s %v", HistoryVariable, err)
	} else if len(history) > 0 {
		h.Keep(job.History(), history)
	}
	// Most jobs leave their folder empty, and only an empty one can be removed so.
	if dir := job.Scratch(home.ArtifactsDir); syscall.Rmdir(dir) != nil {
		h.HasScratch = true
		h.collectImages(dir)
	}
	return h
}

func (h *Artifacts) note(format string, args ...any) {
	const maxNotes = 5
	if len(h.Notes) < maxNotes {
		h.Notes = append(h.Notes, screen.Head(fmt.Sprintf(format, args...), errorChars))
	}
}

// read also holds all of a job's files to their joint limit.
func (h *Artifacts) read(folder int, path string, limit settings.Bytes, setting string) ([]byte, error) {
	if left := h.limits.MaxArtifacts - settings.Bytes(h.Bytes); left < limit {
		limit = left
		setting = "max_artifacts"
	}
	data, err := readFileAt(folder, path, limit, setting)
	h.HasScratch = h.HasScratch || data != nil || err != nil
	return data, err
}

// Sync makes the names of the kept files durable.
func (h *Artifacts) Sync() {
	if h.kept {
		if err := errors.Join(home.Sync(h.job.KeptDir()), home.Sync(h.job.Session.Jobs())); err != nil {
			h.note("its files may not survive a power cut: %v", err)
		}
	}
}

// Keep stores a file of the job's, and reports whether it could.
func (h *Artifacts) Keep(path string, data []byte) bool {
	if !h.kept {
		_ = os.Mkdir(h.job.KeptDir(), 0o700) // the write reports a failure
	}
	err := home.CreateFile(path, data)
	h.kept = h.kept || err == nil
	if err != nil {
		h.note("%s could not be stored: %v", filepath.Base(path), cmp.Or(errors.Unwrap(err), err))
		return false
	}
	h.Bytes += int64(len(data))
	return true
}

func (h *Artifacts) collectJSON(hasSchema bool, yielded []byte) {
	text, err := h.read(unix.AT_FDCWD, h.job.Scratch(home.ResultFile), h.limits.MaxResult, "max_result")
	if yielded != nil {
		text = yielded
		err = nil
	}
	text = marshal.DecodeText(text)
	switch {
	case err != nil:
		h.Structured = &codec.Structured{Status: codec.Invalid, Error: new(fmt.Sprintf("$%s %v", ResultVariable, err))}
		return
	case len(bytes.TrimSpace(text)) == 0:
		if hasSchema {
			h.Structured = &codec.Structured{Status: codec.NoData}
		}
		return
	}
	h.Structured = &codec.Structured{Status: codec.Valid}
	data, err := structured.Parse(text, h.limits.MaxDepth)
	isJSON := err == nil
	if isJSON && hasSchema {
		err = h.validate(data)
	}
	if err != nil {
		shown := screen.Render(text)
		if isJSON {
			shown = structured.Indent(data)
		}
		h.Structured.Status = codec.Invalid
		h.Structured.Error = new(notice.Shorten(screen.Line(err.Error()), errorChars))
		h.Structured.Preview = notice.Shorten(strings.TrimSpace(shown), notice.PreviewChars)
	}
	if isJSON {
		text = data
	}
	if isJSON && len(data) <= inlineBytes {
		h.Structured.Data = codec.RawJSON(data)
	}
	h.Structured.Kept = h.Keep(h.job.JSON(), text)
	if h.Structured.Kept && isJSON && h.Structured.Data == "" {
		h.Structured.DataURI = notice.Scheme + h.job.ID
		h.Structured.Size = len(data)
	}
}

func (h *Artifacts) validate(data []byte) error {
	text, err := os.ReadFile(h.job.Scratch(home.SchemaFile))
	if err != nil {
		return fmt.Errorf("its schema cannot be read: %w", err)
	}
	schema, err := structured.Compile(text, h.limits.MaxDepth)
	if err != nil {
		return err
	}
	return schema.Validate(data)
}

func (h *Artifacts) collectImages(dir string) {
	// Files are opened through the folder, which a leftover process could swap for a link.
	folder, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if os.IsNotExist(err) {
		return
	} else if err != nil {
		h.note("$%s is no longer a folder, and was not read", ArtifactsVariable)
		return
	}
	defer func() { _ = folder.Close() }()
	names, _ := folder.Readdirnames(0) // as many as can be read
	slices.Sort(names)
	for _, name := range names {
		if len(h.Images) == maxImages {
			h.note("only the first %d images were kept", maxImages)
			return
		}
		data, err := h.read(int(folder.Fd()), name, h.limits.MaxImage, "max_image")
		kind := http.DetectContentType(data)
		n := len(h.Images) + 1
		switch {
		case err != nil:
			h.note("artifact %q %v", name, err)
		case !slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind):
			h.note("artifact %q is not a PNG, JPEG, GIF or WebP image, and was not kept", name)
		case h.Keep(h.job.Image(n), data):
			h.Images = append(h.Images, codec.Image{
				Name: screen.Line(name), MIMEType: kind, Size: len(data), DataURI: fmt.Sprintf("%s%s/%d", notice.ImageScheme, h.job.ID, n),
			})
		}
	}
}

// Clear removes what the job itself wrote, and what it was given.
func Clear(job home.Job) error {
	var failures []error
	for _, kind := range home.ScratchKinds {
		failures = append(failures, os.RemoveAll(job.Scratch(kind)))
	}
	return errors.Join(failures...)
}
