package worktree

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/nofollow"
)

// writeConfined makes a merge's changes in a confined tree, where git could be led through
// a link (see confined.go). Git writes the files in its own directory, and they are copied from there.
func (m *merge) writeConfined(ctx context.Context, merged git) error {
	written := slices.DeleteFunc(m.changed(), func(name string) bool { return !m.merged[name].exists() })
	staged := m.git.file("staged") + "/"
	if _, err := merged.run(ctx, joinNUL(written), "checkout-index", "--prefix="+staged, "-z", "--stdin"); err != nil {
		return err
	}
	// The user may have been asked meanwhile, which takes any time.
	now, err := newMerge(ctx, m.git, m.changes)
	if err != nil {
		return err
	}
	if now.oursTree != m.oursTree || len(now.conflicts) > 0 {
		return codec.PermissionDenied.Errorf("nothing was written, because the tree changed while its files were checked; try again")
	}
	for _, name := range m.changed() { // first, since a file that goes may be in a new one's way
		if m.merged[name].exists() {
			continue
		}
		if err := removeWithEmptyFolders(m.tree.top, name); err != nil {
			return explainSwap(name, err)
		}
	}
	for _, name := range written {
		if err := replaceFile(filepath.Join(m.tree.top, name), staged+name, m.merged[name].mode); err != nil {
			return explainSwap(name, err)
		}
	}
	return nil
}

// removeWithEmptyFolders removes a file, and then the folders below top that this leaves empty.
func removeWithEmptyFolders(top, name string) error {
	remove := func(name string) error {
		folder, err := nofollow.OpenFolder(filepath.Join(top, path.Dir(name)))
		if err != nil {
			return err
		}
		return errors.Join(folder.Remove(path.Base(name)), folder.Close())
	}
	if err := remove(name); err != nil {
		return err
	}
	for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
		if remove(parent) != nil {
			break // it has other files
		}
	}
	return nil //nolint:nilerr // a folder that is not empty stays
}

// replaceFile puts a copy of a file or link at target. The copy appears whole.
func replaceFile(target, source, mode string) error {
	folder, err := nofollow.MakeFolder(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	name := filepath.Base(target)
	if info, err := folder.Lstat(name); err == nil && info.IsDir() { // the merge has found no file in it
		if err := folder.RemoveAll(name); err != nil {
			return err
		}
	}
	temporary := ".jobcar-" + rand.Text()
	err = copyInto(folder, temporary, source, mode)
	if err == nil {
		err = folder.Rename(temporary, name)
	}
	if err != nil {
		_ = folder.Remove(temporary) // it may not have been made
	}
	return err
}

func copyInto(folder *os.Root, name, source, mode string) error {
	if mode == modeLink {
		target, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return folder.Symlink(target, name)
	}
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	permissions := fs.FileMode(0o666)
	if mode == modeExecutable {
		permissions = 0o777
	}
	to, err := folder.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
