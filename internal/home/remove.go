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
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = parent.Close() }()
	if stat, err := parent.Lstat(filepath.Base(path)); err == nil && stat.IsDir() {
		makeWritable(parent, filepath.Base(path))
	}
	return os.RemoveAll(path)
}

// makeWritable opens up a folder and those in it. It goes through a Root, so that a link
// which is swapped in meanwhile leads nowhere else. The removal reports what has failed.
func makeWritable(parent *os.Root, name string) {
	_ = parent.Chmod(name, 0o700)
	root, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer func() { _ = root.Close() }()
	entries, _ := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			makeWritable(root, entry.Name())
		}
	}
}
