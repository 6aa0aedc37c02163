package runner

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
)

// HasFiles reports whether the job's files can be read from this home. Those of
// another session's job can, even when its sidecar has left.
func (r *Runner) HasFiles(rec store.Record) bool {
	if !rec.Remote {
		return true
	}
	_, err := os.Stat(r.cfg.Home.Session(rec.Runner).Ring(rec.ID))
	return err == nil && rec.Status.Ended()
}

// Output returns part of a job's output.
func (r *Runner) Output(rec store.Record, offset, limit int64) (codec.Chunk, error) {
	if rec.Evicted {
		return codec.Chunk{}, evicted(rec.ID)
	}
	chunk, err := ring.Read(r.cfg.Home.Session(rec.Runner).Ring(rec.ID), offset, limit)
	chunk.Ended = rec.Status.Ended()
	return chunk, err
}

func evicted(id string) error {
	return codec.NotFound.Errorf("the output of %s was removed to stay under max_disk; `jobcar result %s` still shows its result", id, id)
}

// AwaitOutput returns when the job may have written more than past bytes, when
// it has ended, or when ctx does.
func (r *Runner) AwaitOutput(ctx context.Context, id string, past int64) {
	r.mu.Lock()
	a, link := r.active[id], r.link
	if a == nil {
		r.mu.Unlock()
		return
	}
	if a.output == nil {
		a.output = make(chan struct{})
	}
	grown, watch := a.output, link != nil && a.phase == running
	r.mu.Unlock()
	if watch {
		link.Watch(id, past)
	}
	select {
	case <-grown:
	case <-a.done:
	case <-ctx.Done():
	}
}

func (r *Runner) outputGrew(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.active[id]; a != nil {
		a.wakeReaders()
	}
}

func (a *active) wakeReaders() {
	if a.output != nil {
		close(a.output)
		a.output = nil
	}
}

// Text returns part of an ended job's whole result.
func (r *Runner) Text(rec store.Record, offset, limit int64) (codec.Text, error) {
	if rec.Evicted && rec.Long {
		return codec.Text{}, evicted(rec.ID)
	}
	dir := r.cfg.Home.Session(rec.Runner)
	file, err := os.Open(dir.Text(rec.ID))
	if err == nil {
		defer func() { _ = file.Close() }()
		stat, err := file.Stat()
		if err != nil {
			return codec.Text{}, err
		}
		return part(file, stat.Size(), offset, limit)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return codec.Text{}, err
	}
	result, err := r.store.Result(rec.ID)
	if rec.Long && err == nil { // the disk had no room for the file
		var chunk codec.Chunk
		chunk, err = ring.Read(dir.Ring(rec.ID), 0, math.MaxInt64)
		result.Result = screen.Render(chunk.Data)
	}
	if err != nil {
		return codec.Text{}, err
	}
	return part(strings.NewReader(result.Result), int64(len(result.Result)), offset, limit)
}

func part(text io.ReaderAt, size, offset, limit int64) (codec.Text, error) {
	offset = min(offset, size)
	data := make([]byte, min(limit, size-offset))
	if n, err := text.ReadAt(data, offset); n < len(data) {
		return codec.Text{}, err
	}
	if offset+int64(len(data)) < size {
		data = data[:screen.WholeRunes(data)]
	}
	return codec.Text{Content: string(data), Size: size, NextOffset: offset + int64(len(data))}, nil
}
