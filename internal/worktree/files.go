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

// writeTree stores the given files, and returns the id of a tree that has only those.
// indexed names the files that the index has now. Those that are unchanged are not read.
func (d *gitDir) writeTree(ctx context.Context, files, indexed []string) (string, error) {
	wanted := make(map[string]bool, len(files))
	for _, name := range files {
		wanted[name] = true
	}
	gone := slices.DeleteFunc(slices.Clone(indexed), func(name string) bool { return wanted[name] })
	if len(gone) > 0 {
		if _, err := d.run(ctx, joinNUL(gone), "update-index", "--force-remove", "-z", "--stdin"); err != nil {
			return "", err
		}
	}
	// --remove is for a file that has gone since it was listed.
	if _, err := d.run(ctx, joinNUL(files), "update-index", "--add", "--remove", "--replace", "-z", "--stdin"); err != nil {
		return "", err
	}
	return d.run(ctx, "", "write-tree")
}

// useIndex begins with the index in the given file, and returns the names in it. The file is
// not changed, since git replaces an index. A link keeps its time, which tells git
// which files may have changed within the second in which they were indexed.
func (d *gitDir) useIndex(ctx context.Context, index string) ([]string, error) {
	if err := os.Link(index, d.file("index")); err != nil {
		return nil, err
	}
	return d.list(ctx, "ls-files", "-z")
}
