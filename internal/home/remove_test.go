package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestRemoveTreeRemovesReadOnlyFoldersAndFollowsNoLink(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside")
	tree := filepath.Join(t.TempDir(), "tree")
	inner := filepath.Join(tree, "a", "b")
	err := errors.Join(
		os.Mkdir(outside, 0o500), os.MkdirAll(inner, 0o700), os.Symlink(outside, filepath.Join(inner, "link")),
		os.Chmod(inner, 0o500), os.Chmod(filepath.Dir(inner), 0), os.Chmod(tree, 0o500),
		RemoveTree(tree),
	)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := os.Lstat(tree); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the tree is still there: %v", err)
	}
	if stat, err := os.Stat(outside); err != nil || stat.Mode().Perm() != 0o500 {
		t.Errorf("the folder behind the link was changed: %v, %v", stat, err)
	}
}
