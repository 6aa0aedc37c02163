package runner

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
)

// A worker's files are where a process would have them: its inputs in $JOBCAR_INPUTS, and
// what it returns in $JOBCAR_ARTIFACTS and $JOBCAR_RESULT. The sidecar reads and writes
// them for the worker, which may be on another machine.

func (r *Runner) taskNeedsPreparing(rec *job.Record) bool {
	return slices.ContainsFunc(r.cfg.Preparers, func(p Preparer) bool { return p.Needs(rec) })
}

// prepareTask puts a task's input files in place, or else ends it. No lock is held.
func (r *Runner) prepareTask(a *run) {
	inputs := r.dir.Job(a.id).Scratch(home.InputsDir)
	rec, err := r.table.Get(a.id)
	if err == nil {
		err = r.runPreparers(a.ctx, &Launch{Record: rec, Files: r.files(rec), Variables: map[string]string{}})
	}
	var files []codec.TaskFile
	if err == nil {
		files, err = listFiles(inputs)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		a.lease.prepared = true
		a.lease.task.Files = files
		a.lease.task.InputsDir = inputs
	case a.lease.stop == nil:
		r.endLeased(a, codec.Outcome{Cause: codec.SpawnFailed, Detail: err.Error()})
	}
}

func listFiles(dir string) (files []codec.TaskFile, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			files = append(files, codec.TaskFile{Name: name, Size: info.Size()})
		}
		return err
	})
	return files, err
}

// Read returns at most limit bytes of one of a task's input files.
func (l Leases) Read(p *codec.WorkReadParams, limit int64) (*codec.Text, error) {
	if _, err := l.renew(p.JobID, 0); err != nil {
		return nil, err
	}
	missing := codec.NotFound.Errorf("%s has no input file %.200q", p.JobID, p.Name)
	file, err := os.OpenInRoot(l.r.dir.Job(p.JobID).Scratch(home.InputsDir), p.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, missing
	}
	data, err := io.ReadAll(io.NewSectionReader(file, p.Offset, limit))
	return &codec.Text{Data: data, Size: info.Size(), NextOffset: p.Offset + int64(len(data))}, err
}

// Write stores a piece of a file, or of the data, that a task returns.
func (l Leases) Write(ctx context.Context, p *codec.WorkWriteParams) error {
	r := l.r
	a, err := l.renew(p.JobID, p.Attempt)
	if err != nil {
		return err
	}
	if err := r.cfg.Disk.Reserve(ctx, int64(len(p.Data))); err != nil {
		return err
	}
	files := r.dir.Job(p.JobID)
	path, limit, setting := files.Scratch(home.ResultFile), r.cfg.Settings.MaxResult, "max_result"
	if p.Name != "" {
		path, limit, setting = filepath.Join(files.Scratch(home.ArtifactsDir), p.Name), r.cfg.Settings.MaxArtifacts, "max_artifacts"
	}
	if p.Offset > int64(limit)-int64(len(p.Data)) {
		return codec.ResourceExhausted.Errorf("%s would return more than %s, which is the limit (%s)", p.JobID, limit, setting)
	}
	open := a.lease.progress.whileOpen(func() { err = writePiece(path, p) })
	if !open {
		return l.notHeld(p.JobID, p.Attempt)
	}
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.ENAMETOOLONG) {
		return codec.InvalidArgument.Errorf("the name %.100q is too long, or with an earlier one makes a path both a file and a folder", p.Name)
	}
	return err
}

// writePiece makes the piece the end of the file. So a repeat changes nothing, and a file
// can be begun again.
func writePiece(path string, p *codec.WorkWriteParams) error {
	mode := fs.FileMode(0o600)
	if p.Executable {
		mode = 0o700
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && size < p.Offset {
		err = codec.InvalidArgument.Errorf("offset %d is past the %d bytes that have been sent", p.Offset, size)
	}
	if err == nil {
		_, err = file.WriteAt(p.Data, p.Offset)
	}
	if err == nil {
		err = file.Truncate(p.Offset + int64(len(p.Data)))
	}
	return errors.Join(err, file.Close())
}
