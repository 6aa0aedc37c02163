package worktree

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// An index lets git skip the files whose size and times have not changed. Git compares whole
// seconds, so it reads again every file that is from the second in which the index was written,
// at each command. In a new checkout those are all the files. So for a checkout, git is made to
// trust the index, and the files to read again are found here, by their times in nanoseconds.

// useIndex begins with the index in the given file, and returns the names in it, and those of
// the other files that flags ask `git ls-files` for. The file's content is not changed, since
// git replaces an index. A link keeps its time.
func (d *gitDir) useIndex(ctx context.Context, index string, flags ...string) (indexed, others []string, err error) {
	if err := os.Link(index, d.file("index")); err != nil {
		return nil, nil, err
	}
	items, err := d.list(ctx, append([]string{"ls-files", "-z", "-t", "--cached"}, flags...)...)
	for _, item := range items {
		if tag, name, _ := strings.Cut(item, " "); tag == "?" {
			others = append(others, name)
		} else {
			indexed = append(indexed, name)
		}
	}
	return indexed, others, err
}

// trustIndex dates the index after all its files, if trustedBefore is set.
func (d *gitDir) trustIndex() error {
	if d.trustedBefore == 0 {
		return nil
	}
	return os.Chtimes(d.file("index"), time.Time{}, time.Now().Add(time.Hour))
}

// isSuspect reports whether a file may have changed in a way that a trusted index hides.
func (d *gitDir) isSuspect(name string) bool {
	if d.trustedBefore == 0 {
		return false
	}
	changed, err := changeTime(filepath.Join(d.dir, name))
	return err != nil || changed >= d.trustedBefore
}

// changeTime returns a file's ctime in Unix ns. Unlike its mtime, no program can set that back.
func changeTime(path string) (int64, error) {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	return stat.Ctim.Nano(), err
}

// writeTree stores the given files, and returns the id of a tree that has only those.
// indexed names the files that the index has now. Those that are unchanged are not read.
func (d *gitDir) writeTree(ctx context.Context, files, indexed []string) (string, error) {
	if d.confined {
		return d.importTree(ctx, files)
	}
	wanted := make(map[string]bool, len(files))
	for _, name := range files {
		wanted[name] = true
	}
	run := func(names []string, args ...string) (string, error) {
		if err := d.trustIndex(); err != nil {
			return "", err
		}
		return d.run(ctx, joinNUL(names), args...)
	}
	stale := slices.DeleteFunc(slices.Clone(indexed), func(name string) bool { return wanted[name] && !d.isSuspect(name) })
	if len(stale) > 0 {
		if _, err := run(stale, "update-index", "--force-remove", "-z", "--stdin"); err != nil {
			return "", err
		}
	}
	// --remove is for a file that has gone since it was listed.
	if _, err := run(files, "update-index", "--add", "--remove", "--replace", "-z", "--stdin"); err != nil {
		return "", err
	}
	return run(nil, "write-tree")
}
