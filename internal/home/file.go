package home

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteFile atomically replaces a file with one that only this user can read. It
// syncs both the content and the directory, so the change survives a power cut.
func WriteFile(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.tmp")
	if err != nil {
		return err
	}
	if _, err := writeAndClose(file, bytes.NewReader(data)); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return Sync(filepath.Dir(path))
}

// CreateFile writes and syncs a private file, but not atomically, so nobody may be
// reading it yet. Its name is durable only once its directory has been synced.
func CreateFile(path string, data []byte) error {
	_, err := CreateFrom(path, bytes.NewReader(data))
	return err
}

// CreateFrom is CreateFile for a stream. It returns the file's size.
func CreateFrom(path string, content io.Reader) (int64, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	return writeAndClose(file, content)
}

// writeAndClose writes and syncs a new file, and removes it on failure. An empty file has no content to sync.
func writeAndClose(file *os.File, content io.Reader) (int64, error) {
	size, err := io.Copy(file, content)
	if err == nil && size > 0 {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name())
	}
	return size, err
}

// MakeDir creates a private directory and any missing parents, and syncs their names.
func MakeDir(path string) error {
	if stat, err := os.Stat(path); err == nil && stat.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) {
		if err := MakeDir(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return Sync(parent)
}

// Sync flushes a file, or a directory's list of names, to disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
