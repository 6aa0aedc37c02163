package worktree

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
)

// merge is a three-way merge of a job's changes into a working tree. Nothing in the tree
// changes before write. Git's own merges need an index that matches the files, and leave conflicts in them.
type merge struct {
	git     *gitDir
	tree    *workingTree
	changes []change // the job's
	// ours has the tree's present files, of those that the job changed, and oursTree is their id.
	ours     map[string]entry
	oursTree string
	// merged is ours with the job's changes.
	merged    map[string]entry
	conflicts map[string]bool
}

func newMerge(ctx context.Context, own *gitDir, changes []change) (*merge, error) {
	m := &merge{git: own, tree: newWorkingTree(own.dir), changes: changes, conflicts: map[string]bool{}}
	var names []string
	for _, c := range changes {
		names = append(names, c.before.name, c.after.name)
	}
	skipNested := func(context.Context, string) ([]string, error) { return nil, nil }
	files, _, err := m.tree.existing(ctx, names, skipNested)
	if err != nil {
		return nil, err
	}
	if m.oursTree, err = own.writeTree(ctx, files, nil); err != nil {
		return nil, err
	}
	if m.ours, err = own.entries(ctx, m.oursTree); err != nil {
		return nil, err
	}
	m.merged = maps.Clone(m.ours)
	for _, c := range changes {
		if err := m.add(ctx, c); err != nil {
			return nil, err
		}
	}
	for name := range m.merged {
		if !m.ours[name].exists() && m.isBlocked(name) {
			m.conflicts[name] = true
		}
	}
	return m, nil
}

// add merges one change, or records a conflict.
func (m *merge) add(ctx context.Context, c change) error {
	ours := m.ours[c.before.name]
	if c.before.name != c.after.name {
		atNewName := m.ours[c.after.name]
		switch {
		case ours.exists() && atNewName.exists():
			m.conflicts[c.after.name] = true
			return nil
		case atNewName.exists(): // it has been renamed here too
			ours = atNewName
		}
	}
	result, clean, err := m.mergeFile(ctx, c.before, ours, c.after)
	if err != nil {
		return err
	}
	if !clean {
		m.conflicts[c.before.name] = true
		return nil
	}
	delete(m.merged, c.before.name)
	if result.exists() {
		result.name = c.after.name
		m.merged[result.name] = result
	}
	return nil
}

func (m *merge) mergeFile(ctx context.Context, before, ours, theirs entry) (result entry, clean bool, err error) {
	switch {
	case ours.same(before), ours.same(theirs):
		return theirs, true, nil
	case !before.isRegular() || !ours.isRegular() || !theirs.isRegular():
		return entry{}, false, nil
	}
	result = ours
	if theirs.mode != before.mode {
		result.mode = theirs.mode
	}
	switch {
	case ours.id == before.id:
		result.id = theirs.id
	case theirs.id != before.id && theirs.id != ours.id:
		result.id, err = m.mergeContent(ctx, ours.id, before.id, theirs.id)
	}
	return result, result.id != "", err
}

// mergeContent merges three blobs, and returns the id of the result, or "" for a conflict.
func (m *merge) mergeContent(ctx context.Context, ours, before, theirs string) (string, error) {
	var files []string
	for _, id := range []string{ours, before, theirs} {
		file := m.git.file("merge-" + id)
		if err := writeFile(file, func(w io.Writer) error { return m.git.stream(ctx, nil, w, "cat-file", "blob", id) }); err != nil {
			return "", err
		}
		files = append(files, file)
	}
	_, err := m.git.run(ctx, "", append([]string{"merge-file", "--quiet"}, files...)...)
	if exitCode(err) > 0 { // the number of conflicts, or 255 for a binary file
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return m.git.run(ctx, "", "hash-object", "-w", "--no-filters", files[0])
}

// isBlocked reports whether something that stays is in the way of a new file: a file or
// link where it needs a folder, or a folder with files where it is to be.
func (m *merge) isBlocked(name string) bool {
	goes := func(name string) bool { return m.ours[name].exists() && !m.merged[name].exists() }
	for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
		if info, err := m.tree.stat(parent); err != nil || (info != nil && !info.IsDir() && !goes(parent)) {
			return true
		}
	}
	if info, err := m.tree.stat(name); info == nil {
		return err != nil
	}
	err := filepath.WalkDir(filepath.Join(m.tree.top, name), func(file string, found fs.DirEntry, err error) error {
		if err == nil && !found.IsDir() && !goes(strings.TrimPrefix(file, m.tree.top+"/")) {
			return fs.ErrExist
		}
		return err
	})
	return err != nil
}

// changed returns the names of the files that write creates, changes or removes.
func (m *merge) changed() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(m.ours)), maps.Keys(m.merged))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return m.ours[name].same(m.merged[name]) })
}

// write makes the changes. Git first checks that no file has changed since it was read.
func (m *merge) write(ctx context.Context, lock *os.File) error {
	for _, name := range m.changed() {
		if err := m.checkWritable(name); err != nil {
			return err
		}
	}
	separate := m.git.with("GIT_INDEX_FILE=" + m.git.file("merged"))
	merged, err := separate.editTree(ctx, slices.Collect(maps.Values(m.merged)))
	if err != nil {
		return err
	}
	if m.git.confined {
		return m.writeConfined(ctx, separate)
	}
	// Once begun it is not interrupted, which would leave half of the changes.
	writer := m.git.git
	writer.lock = lock
	_, err = writer.run(context.WithoutCancel(ctx), "", "read-tree", "-m", "-u", m.oursTree, merged)
	return err
}

// checkWritable finds a read-only folder before git has written some of the files.
func (m *merge) checkWritable(name string) error {
	parent := path.Dir(name)
	for !m.tree.isDir[parent] {
		parent = path.Dir(parent)
	}
	if err := unix.Access(filepath.Join(m.tree.top, parent), unix.W_OK); errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
		return codec.PermissionDenied.Errorf("nothing was changed, because %.300q cannot be written: %v", name, err)
	}
	return nil
}
