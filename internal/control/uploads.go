package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/settings"
)

// Uploads keeps each body that was too large for one request, from its first piece until
// the start that names it. One that is never used is swept as an orphan.
//
// Each upload is a folder. Its body is in "partial" until the last piece, and then in
// "whole", which is never written to, since jobs link to it.
type Uploads struct {
	Dir      home.Session
	Settings *settings.Settings
	Disk     *retention.Disk
}

func (u *Uploads) folder(owner, key string) string {
	return filepath.Join(u.Dir.Jobs(), fmt.Sprintf("%.16x.upload", sha256.Sum256([]byte(owner+"/"+key))))
}

// path returns the file of a whole upload.
func (u *Uploads) path(owner, key string) string { return filepath.Join(u.folder(owner, key), "whole") }

// Write stores one piece. The first piece begins the upload anew, and the last one is synced.
func (u *Uploads) Write(ctx context.Context, owner string, p *protocol.UploadParams) error {
	end := p.Offset + int64(len(p.Data))
	if err := u.checkLimit(p, end); err != nil {
		u.Remove(owner, p.Upload)
		return err
	}
	if err := u.Disk.Reserve(ctx, int64(len(p.Data))); err != nil {
		return err
	}
	folder := u.folder(owner, p.Upload)
	partial := filepath.Join(folder, "partial")
	if p.Offset == 0 {
		if err := errors.Join(os.RemoveAll(folder), home.MakeDir(folder), home.CreateFile(partial, nil)); err != nil {
			return err
		}
	} else if size, err := u.size(owner, p.Upload); err == nil && end <= size {
		return nil // a repeat
	}
	isLast := !p.More && end >= p.Size
	if err := writePiece(partial, p, isLast); err != nil || !isLast {
		return err
	}
	if err := os.Rename(partial, u.path(owner, p.Upload)); err != nil {
		return err
	}
	return home.Sync(folder)
}

func (u *Uploads) checkLimit(p *protocol.UploadParams, end int64) error {
	const headersPerFile = 4 << 10 // in an archive; its contents are counted when it is unpacked
	limits := u.Settings
	switch {
	case p.Stdin && max(p.Size, end) > int64(limits.MaxStdin):
		return OverLimit("stdin_file", int(max(p.Size, end)), limits.MaxStdin, "max_stdin")
	case p.Jobs && max(p.Size, end) > int64(limits.MaxGroupSize):
		return OverLimit("jobs", int(max(p.Size, end)), limits.MaxGroupSize, "max_group_size")
	case p.Stdin, p.Jobs:
		return nil
	case p.Size > int64(limits.MaxInputs), end-int64(limits.MaxFiles)*headersPerFile > int64(limits.MaxInputs):
		return OverLimit("the job's input", int(max(p.Size, end)), limits.MaxInputs, "max_inputs")
	}
	return nil
}

// writePiece refuses a piece that would leave a gap, which would read as zeros.
func writePiece(path string, p *protocol.UploadParams, sync bool) error {
	var has int64
	if stat, err := os.Stat(path); err == nil {
		has = stat.Size()
	}
	if p.Offset > has {
		return codec.InvalidArgument.Errorf("upload %.64q has %d bytes so far, and this piece begins at %d; send the pieces in order", p.Upload, has, p.Offset)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(p.Data, p.Offset)
	if err == nil && sync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// create stores a whole upload at once.
func (u *Uploads) create(owner, key string, body io.Reader) error {
	if err := home.MakeDir(u.folder(owner, key)); err != nil {
		return err
	}
	_, err := home.CreateFrom(u.path(owner, key), body)
	return err
}

// size returns the length of a whole upload.
func (u *Uploads) size(owner, key string) (int64, error) {
	stat, err := os.Stat(u.path(owner, key))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, codec.InvalidArgument.Errorf("%.64q names no upload, or one that lacks its last piece; each upload serves one start", key)
	}
	if err != nil {
		return 0, err
	}
	return stat.Size(), nil
}

// ReadStdin returns an upload that is a stdin_file.
func (u *Uploads) ReadStdin(owner, key string) (string, error) {
	return u.read(owner, key, "stdin_file", u.Settings.MaxStdin, "max_stdin")
}

// ReadJobs returns an upload that is the jobs of a group.
func (u *Uploads) ReadJobs(owner, key string) (string, error) {
	return u.read(owner, key, "jobs", u.Settings.MaxGroupSize, "max_group_size")
}

func (u *Uploads) read(owner, key, what string, limit settings.Bytes, setting string) (string, error) {
	size, err := u.size(owner, key)
	if err != nil {
		return "", err
	}
	if size > int64(limit) {
		return "", OverLimit(what, int(size), limit, setting)
	}
	data, err := os.ReadFile(u.path(owner, key))
	return string(data), err
}

// Renew keeps uploads that are still needed from being swept as orphans, for another while.
func (u *Uploads) Renew(owner string, keys ...string) {
	for _, key := range keys {
		_ = os.Chtimes(u.folder(owner, key), time.Time{}, time.Now()) // a start reports one that is missing
	}
}

// Remove removes uploads. Jobs that have been started with them are not affected.
func (u *Uploads) Remove(owner string, keys ...string) {
	for _, key := range keys {
		_ = os.RemoveAll(u.folder(owner, key)) // or else a later sweep does
	}
}
