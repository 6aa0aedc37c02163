package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveTree is os.RemoveAll for a tree that may have read-only folders, as a Go module cache has.
func RemoveTree(path string) error {
	err := os.RemoveAll(path)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// The root keeps a link that is swapped in meanwhile from leading anywhere else.
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = parent.Close() }()
	if stat, err := parent.Lstat(filepath.Base(path)); err == nil && stat.IsDir() {
		// WalkDir visits a folder before it reads it. RemoveAll reports whatever fails here.
		_ = fs.WalkDir(parent.FS(), filepath.Base(path), func(name string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = parent.Chmod(name, 0o700)
			}
			return nil
		})
	}
	return os.RemoveAll(path)
}
