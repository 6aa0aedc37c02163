package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/shipping"
)

// jobFiles reads jobs' files: from this home, from what was shipped with a result, or from the runner.
type jobFiles struct {
	home    home.Home
	dir     home.Session
	parts   *shipping.Reader
	tracker *remote.Tracker
}

func (f *jobFiles) of(rec job.Record) home.Job { return rec.Files(f.home, f.dir) }

// areHere reports whether a job's files can be read without its runner.
func (f *jobFiles) areHere(rec job.Record) bool {
	return f.parts.OnDisk(rec) || f.parts.WasShipped(rec)
}

// runnerHasMore reports whether the bytes of a part at offset were too early to be
// shipped, and its runner, which may have them, is there to ask.
func (f *jobFiles) runnerHasMore(ctx context.Context, rec job.Record, name string, offset int64) bool {
	return offset < f.parts.Skipped(rec, name) && f.tracker.Answers(ctx, rec.Runner)
}

// readFiles answers a request for a job's files with readHere, or passes it on to the
// job's runner if only that has them. tryRunner asks the runner first in any case.
func readFiles[P, R any](ctx context.Context, f *jobFiles, rec job.Record, op codec.Op[P, R], params P, tryRunner bool, readHere func() (*R, error)) (*R, error) {
	if !f.areHere(rec) {
		return remote.AskForFiles(ctx, f.tracker, rec, op, params)
	}
	if tryRunner {
		if reply, err := remote.AskForFiles(ctx, f.tracker, rec, op, params); err == nil {
			return reply, nil
		}
	}
	reply, err := readHere()
	if !errors.Is(err, shipping.ErrOnRunner) {
		return reply, err
	}
	if f.tracker.IsAway(ctx, rec.Runner) {
		return nil, codec.NotFound.Errorf("%v; its runner %s is not there to ask", err, rec.Runner)
	}
	reply, askErr := remote.AskForFiles(ctx, f.tracker, rec, op, params)
	if askErr != nil {
		return nil, codec.AsError(askErr).Code.Errorf("%v; %v", err, askErr)
	}
	return reply, nil
}

// readOutput is readFiles for a job's output from offset on. One that is still in its pool has none.
func readOutput[P, R any](ctx context.Context, f *jobFiles, rec job.Record, offset int64, op codec.Op[P, R], params P, readHere func() (*R, error)) (*R, error) {
	if rec.InPool() {
		return readHere()
	}
	return readFiles(ctx, f, rec, op, params, f.runnerHasMore(ctx, rec, shipping.Output, offset), readHere)
}

// open opens the file that is kept at path on the job's runner.
func (f *jobFiles) open(ctx context.Context, rec job.Record, path string) (*shipping.Part, error) {
	part, err := f.parts.Open(ctx, rec, shipping.NameOf(f.of(rec), path))
	return part, explainMissing(rec, err)
}

// readAll returns the whole of the file that is kept at path, or fs.ErrNotExist.
func (f *jobFiles) readAll(ctx context.Context, rec job.Record, path string, limit settings.Bytes) ([]byte, error) {
	return f.parts.ReadAll(ctx, rec, shipping.NameOf(f.of(rec), path), int64(limit))
}

// page returns a piece of the file that is kept at path.
func (f *jobFiles) page(ctx context.Context, rec job.Record, path string, p pager, binary bool) (*codec.Text, error) {
	part, err := f.open(ctx, rec, path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = part.Close() }()
	if p.offset < part.Skipped { // the offsets stay those of the whole text, which its runner gives
		note := fmt.Sprintf("[The first %d bytes are over max_shipped_output, and have gone with the runner %s.]\n", part.Skipped, rec.Runner)
		return &codec.Text{Content: note, Size: part.Skipped + part.Size(), NextOffset: part.Skipped}, nil
	}
	p.offset -= part.Skipped
	text, err := p.cut(part, part.Size(), binary)
	if err != nil {
		return nil, err
	}
	text.Size += part.Skipped
	text.NextOffset += part.Skipped
	return text, nil
}

// output returns part of a job's output.
func (f *jobFiles) output(ctx context.Context, rec job.Record, offset, limit int64) (codec.Chunk, error) {
	if rec.InOldHome {
		return codec.Chunk{}, errInOldHome(rec)
	}
	if rec.Evicted {
		return codec.Chunk{}, codec.NotFound.Errorf("the output of %s was removed to stay under max_disk; `jobcar result %s` still shows its result", rec.ID, rec.ID)
	}
	chunk, err := f.parts.Output(ctx, rec, offset, limit)
	chunk.Ended = rec.Ended()
	return chunk, err
}

// explainMissing turns the error for a missing artifact into one that says why it may be gone.
func explainMissing(rec job.Record, err error) error {
	if errors.Is(err, fs.ErrNotExist) && rec.InOldHome {
		return errInOldHome(rec)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return codec.NotFound.Errorf("that artifact of %s is gone, as those of dead letters go to stay under max_disk", rec.ID)
	}
	return err
}

func errInOldHome(rec job.Record) error {
	return codec.NotFound.Errorf("the output and files of %s are in a home that the session has left", rec.ID)
}
