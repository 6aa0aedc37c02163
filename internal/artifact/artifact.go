// Package artifact collects what a job has left for its owner: JSON, files, images, a
// transcript and its last yield.
//
// The job controls those paths, so only a regular file with no name elsewhere is
// read: never a link, a FIFO or a device. What is kept is a private copy, which
// a leftover process cannot change.
package artifact

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/jobcar/jobcar/internal/settings"
)

// Variables that tell a job where its files are.
const (
	InputsVariable    = "JOBCAR_INPUTS"
	ResultVariable    = "JOBCAR_RESULT"
	ArtifactsVariable = "JOBCAR_ARTIFACTS"
	HistoryVariable   = "JOBCAR_HISTORY"
)

// ReadFile reads a file that a job wrote, if it is within the named limit.
// A missing file is empty.
func ReadFile(path string, limit settings.Bytes, setting string) ([]byte, error) {
	fd, err := syscall.Open(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_NOCTTY|syscall.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if errors.Is(err, syscall.ELOOP) {
		return nil, errLink
	}
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	file := os.NewFile(uintptr(fd), path)
	defer func() { _ = file.Close() }()
	stat, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !stat.Mode().IsRegular():
		return nil, errNotRegular
	case stat.Sys().(*syscall.Stat_t).Nlink > 1:
		return nil, errLink
	case stat.Size() > int64(limit):
		return nil, fmt.Errorf("has %d bytes, over the limit (%s)", stat.Size(), setting)
	}
	data := make([]byte, stat.Size())
	n, _ := io.ReadFull(file, data) // a leftover process may have shortened it
	return data[:n], nil
}
