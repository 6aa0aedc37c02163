package shipping

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/ring"
)

// ErrOnRunner is in the error for a part that only the job's runner can have.
var ErrOnRunner = errors.New("only its runner has it")

// Reader is an owner's side. It is safe for concurrent use, and must be closed.
type Reader struct {
	cfg    Config
	bodies *openBodies
}

// NewReader returns a Reader.
func NewReader(cfg Config) *Reader {
	return &Reader{cfg: cfg, bodies: &openBodies{blobs: blob.New(cfg.Bus)}}
}

// Close stops all reading ahead.
func (r *Reader) Close() { r.bodies.close() }

// Part is an open part of a result, which must be closed.
type Part struct {
	*io.SectionReader
	// Skipped is how many bytes from the start of an output or a text were not shipped.
	// The SectionReader has the rest.
	Skipped int64
	file    *os.File // nil unless it is on this home's disk
}

// Close releases the part.
func (p *Part) Close() error {
	if p.file == nil {
		return nil
	}
	return p.file.Close()
}

// OnDisk reports whether a job's files can be read from this home. Those of an ended job
// that another session of the home ran can, even when its sidecar has left.
func (r *Reader) OnDisk(rec job.Record) bool {
	if !rec.Remote {
		return true
	}
	files := r.cfg.files(rec)
	_, ringErr := os.Stat(files.Ring())
	_, keptErr := os.Stat(files.KeptDir())
	return rec.Ended() && (ringErr == nil || keptErr == nil)
}

// WasShipped reports whether a remote job's result came with its parts, or most of them.
func (r *Reader) WasShipped(rec job.Record) bool {
	if !rec.Remote || !rec.Ended() {
		return false
	}
	text, _ := r.cfg.Store.Text(rec.ID) // what cannot be read is asked of the runner
	return text.Stored != nil
}

// Open opens the part of a job's result that has the given name in its kept directory.
// The error is fs.ErrNotExist if the job left none, and has ErrOnRunner if the part was
// not shipped, or has been dropped. ctx bounds every read from the part.
func (r *Reader) Open(ctx context.Context, rec job.Record, name string) (*Part, error) {
	if !r.OnDisk(rec) {
		return r.openShipped(ctx, rec, name)
	}
	file, err := os.Open(filepath.Join(r.cfg.files(rec).KeptDir(), name))
	if err != nil {
		return nil, err
	}
	stat, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Part{SectionReader: io.NewSectionReader(file, 0, stat.Size()), file: file}, nil
}

// ReadAll returns the whole of a part, which must not be over limit bytes.
func (r *Reader) ReadAll(ctx context.Context, rec job.Record, name string, limit int64) ([]byte, error) {
	part, err := r.Open(ctx, rec, name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = part.Close() }()
	if part.Size() > limit {
		return nil, codec.ResourceExhausted.Errorf("%s of %s has %d bytes, and at most %d are read at once", name, rec.ID, part.Size(), limit)
	}
	data := make([]byte, part.Size())
	_, err = io.ReadFull(part, data)
	return data, err
}

// Output is like ring.Read, for a job's output on this home's disk or as it was shipped.
func (r *Reader) Output(ctx context.Context, rec job.Record, offset, limit int64) (codec.Chunk, error) {
	if r.OnDisk(rec) || rec.InPool() && !rec.Ended() {
		return ring.Read(r.cfg.files(rec).Ring(), offset, limit)
	}
	part, err := r.openShipped(ctx, rec, Output)
	if errors.Is(err, fs.ErrNotExist) || rec.InPool() { // it printed nothing, or never ran
		return codec.Chunk{}, nil
	}
	if err != nil {
		return codec.Chunk{}, err
	}
	from := min(max(offset-part.Skipped, 0), part.Size())
	data := make([]byte, min(part.Size()-from, limit))
	if n, err := part.ReadAt(data, from); n < len(data) {
		return codec.Chunk{}, err
	}
	return codec.Chunk{Data: data, Size: part.Skipped + part.Size(), Earliest: part.Skipped, NextOffset: part.Skipped + from + int64(len(data))}, nil
}

// Skipped returns how many bytes from the start of a part were not shipped, if it was.
func (r *Reader) Skipped(rec job.Record, name string) int64 {
	if r.OnDisk(rec) {
		return 0
	}
	part, err := r.openShipped(context.Background(), rec, name) // nothing is read
	if err != nil {
		return 0
	}
	return part.Skipped
}

func (r *Reader) openShipped(ctx context.Context, rec job.Record, name string) (*Part, error) {
	text, err := r.cfg.Store.Text(rec.ID)
	if err != nil {
		return nil, err
	}
	stored := text.Stored
	if stored == nil {
		return nil, onRunner(rec, "they did not come with a result")
	}
	i := slices.IndexFunc(stored.Parts, func(p codec.StoredPart) bool { return p.Name == name })
	if i < 0 {
		return nil, fs.ErrNotExist
	}
	listed := stored.Parts[i]
	var source io.ReaderAt
	var size int64
	switch {
	case listed.In == codec.InText:
		source, size = strings.NewReader(text.Result), int64(len(text.Result))
	case listed.In == codec.InData:
		data := string(codec.OrZero(text.Structured).Data)
		source, size = strings.NewReader(data), int64(len(data))
	case listed.In != codec.InBody:
		return nil, onRunner(rec, stored.Lacks)
	case stored.Body == nil:
		source, size = bytes.NewReader(stored.Inline), int64(len(stored.Inline))
	case rec.Shipped == nil:
		return nil, onRunner(rec, "they were removed to stay under max_stored")
	default:
		source, size = &bodyReader{ctx: ctx, open: r.bodies, place: r.cfg.place(rec), ref: *stored.Body, rec: rec}, stored.Body.Size
	}
	// The list is another session's word.
	if listed.Offset < 0 || listed.Size < 0 || listed.Skipped < 0 || listed.Size > size-listed.Offset || listed.Skipped+listed.Size < 0 {
		return nil, codec.Internal.Errorf("the result of %s lists a part that it does not have", rec.ID)
	}
	return &Part{SectionReader: io.NewSectionReader(source, listed.Offset, listed.Size), Skipped: listed.Skipped}, nil
}

// onRunnerError is a NotFound error that is also ErrOnRunner.
type onRunnerError struct{ error }

func (e onRunnerError) Unwrap() []error { return []error{e.error, ErrOnRunner} }

func onRunner(rec job.Record, why string) error {
	return onRunnerError{codec.NotFound.Errorf("some files of %s are not on the NATS server, because %s", rec.ID, why)}
}
