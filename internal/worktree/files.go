package worktree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// workingTree looks at the files under a directory as git does: it follows no link.
type workingTree struct {
	top   string
	isDir map[string]bool // what is known of the directories that have been looked at
}

func newWorkingTree(top string) *workingTree {
	return &workingTree{top: top, isDir: map[string]bool{".": true}}
}

// stat describes the file with the given name, or returns nil if there is none. There is
// none if a folder on the way to it is a link.
func (t *workingTree) stat(name string) (fs.FileInfo, error) {
	parent := path.Dir(name)
	if _, known := t.isDir[parent]; !known {
		info, err := t.stat(parent)
		if err != nil {
			return nil, err
		}
		t.isDir[parent] = info != nil && info.IsDir()
	}
	if !t.isDir[parent] {
		return nil, nil
	}
	info, err := os.Lstat(filepath.Join(t.top, name))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return info, err
}

// isStorable reports whether git can hold such a file.
func isStorable(info fs.FileInfo) bool {
	return info != nil && (info.Mode().IsRegular() || info.Mode()&fs.ModeSymlink != 0)
}

// lister names the files of the repository at dir, as `git ls-files` does.
type lister func(ctx context.Context, dir string) ([]string, error)

// existing returns those of names that are files or links, and their total size. In place of a
// submodule, or of any other repository inside the tree, it returns the files that list names there.
func (t *workingTree) existing(ctx context.Context, names []string, list lister) (files []string, size int64, err error) {
	seen := make(map[string]bool, len(names))
	for names = slices.Clone(names); len(names) > 0; {
		name := strings.TrimSuffix(names[0], "/")
		names = names[1:]
		if seen[name] || !filepath.IsLocal(name) {
			continue
		}
		seen[name] = true
		info, err := t.stat(name)
		if err != nil {
			return nil, 0, err
		}
		if isStorable(info) {
			files = append(files, name)
			size += info.Size()
			continue
		}
		if nested, _ := t.stat(name + "/.git"); nested == nil {
			continue
		}
		inner, err := list(ctx, filepath.Join(t.top, name))
		if err != nil {
			return nil, 0, err
		}
		for _, file := range inner {
			names = append(names, name+"/"+file)
		}
	}
	return files, size, nil
}
