package server

import (
	"errors"
	"io/fs"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/ring"
)

// jobFiles reads jobs' files from this home.
type jobFiles struct {
	home home.Home
	dir  home.Session
}

func (f *jobFiles) of(rec job.Record) home.Job { return rec.Files(f.home, f.dir) }

// areHere reports whether a job's files can be read from this home. Those of an ended job
// that another session of the home ran can, even when its sidecar has left.
func (f *jobFiles) areHere(rec job.Record) bool {
	if !rec.Remote {
		return true
	}
	_, ringErr := os.Stat(f.of(rec).Ring())
	_, keptErr := os.Stat(f.of(rec).KeptDir())
	return rec.Ended() && (ringErr == nil || keptErr == nil)
}

// output returns part of a job's output.
func (f *jobFiles) output(rec job.Record, offset, limit int64) (codec.Chunk, error) {
	if rec.Evicted {
		return codec.Chunk{}, codec.NotFound.Errorf("the output of %s was removed to stay under max_disk; `jobcar result %s` still shows its result", rec.ID, rec.ID)
	}
	chunk, err := ring.Read(f.of(rec).Ring(), offset, limit)
	chunk.Ended = rec.Ended()
	return chunk, err
}

// explainMissing turns the error for a missing artifact into one that says why it may be gone.
func explainMissing(rec job.Record, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return codec.NotFound.Errorf("that artifact of %s is gone, as those of dead letters go to stay under max_disk", rec.ID)
	}
	return err
}
