// Package inputs puts what came with a job's start in place, on the machine that runs it.
//
// Each attachment is either among the job's files already, or was stored in JetStream by
// the job's owner. A job starts only when all of them are there, whole.
package inputs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/bundle"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
)

// Preparer is the runner.Preparer of jobs with attachments. It comes before the Preparers that read them.
type Preparer struct {
	Settings *settings.Settings
	Sessions *session.Registry
	Bodies   *blob.Store
	Disk     *retention.Disk
}

// Place returns where an owner, given by its address, stores the inputs of its jobs in a
// pool or, if pool is empty, on a runner.
func Place(owner, runner, pool string) blob.Place {
	if pool != "" {
		return blob.PoolInputs(owner, pool)
	}
	return blob.RunnerInputs(owner, runner)
}

// Needs reports whether the job has attachments.
func (p *Preparer) Needs(rec *job.Record) bool { return len(rec.Attached) > 0 }

// Prepare unpacks the job's files, and downloads its other attachments.
func (p *Preparer) Prepare(ctx context.Context, launch *runner.Launch) error {
	for name, attachment := range launch.Record.Attached {
		if name == protocol.BaseAttachment {
			continue
		}
		err := p.Disk.Reserve(ctx, attachment.Size)
		if err == nil {
			err = p.place(ctx, launch, name)
		}
		if err != nil {
			return fmt.Errorf("its %s cannot be put in place: %w", name, err)
		}
	}
	return nil
}

func (p *Preparer) place(ctx context.Context, launch *runner.Launch, name string) error {
	source, err := p.open(ctx, launch, name)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	switch {
	case name == protocol.FilesAttachment:
		return p.unpack(launch, background.Reader(ctx, source))
	case name == protocol.StdinAttachment:
		launch.Record.HasStdin = true
		return download(launch.Files.Scratch(home.StdinFile), source)
	case launch.Record.Attached[name].Stored != nil:
		return download(launch.Files.Attachment(name), source)
	}
	return nil
}

func (p *Preparer) open(ctx context.Context, launch *runner.Launch, name string) (io.ReadCloser, error) {
	rec := &launch.Record
	stored := rec.Attached[name].Stored
	if stored == nil {
		return os.Open(launch.Files.Attachment(name))
	}
	owner := p.Sessions.Address(cmp.Or(rec.Starter, rec.Owner))
	return p.Bodies.Open(ctx, Place(owner, rec.Runner, rec.Pool), *stored)
}

func (p *Preparer) unpack(launch *runner.Launch, archive io.Reader) error {
	dir := launch.Files.Scratch(home.InputsDir)
	if err := errors.Join(home.RemoveTree(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return bundle.Unpack(archive, dir, p.Settings)
}

// download does not sync, since after a power cut the job is either prepared again or lost.
func download(path string, source io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close())
}
