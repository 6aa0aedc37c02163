package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/settings"
)

// Uploads keeps each stdin_file that was too large for one request, from its first
// piece until the start that names it. One that is never used is swept as an orphan.
type Uploads struct {
	Dir      home.Session
	Settings *settings.Settings
	Disk     *retention.Disk
}

func (u *Uploads) path(owner, key string) string {
	return filepath.Join(u.Dir.Jobs(), fmt.Sprintf("%.16x.upload", sha256.Sum256([]byte(owner+"/"+key))))
}

// Write stores one piece. The last one is synced.
func (u *Uploads) Write(ctx context.Context, owner string, p *protocol.UploadParams) error {
	size := int64(len(p.Data))
	if limit := u.Settings.MaxStdin; p.Size > int64(limit) {
		return OverLimit("stdin_file", int(p.Size), limit, "max_stdin")
	}
	if p.Offset > p.Size-size {
		return codec.InvalidArgument.Errorf("offset and data reach past size")
	}
	if err := u.Disk.Reserve(ctx, size); err != nil {
		return err
	}
	file, err := os.OpenFile(u.path(owner, p.Upload), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(p.Data, p.Offset)
	if err == nil && p.Offset+size == p.Size {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (u *Uploads) read(owner, key string) (string, error) {
	data, err := os.ReadFile(u.path(owner, key))
	if errors.Is(err, fs.ErrNotExist) {
		return "", codec.InvalidArgument.Errorf("stdin_upload names no upload")
	}
	return string(data), err
}

func (u *Uploads) remove(owner, key string) {
	_ = os.Remove(u.path(owner, key)) // or else a later sweep does
}
