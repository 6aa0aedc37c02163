package worktree

import (
	"bufio"
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Applied says what Apply did. Names are relative to the top of the tree.
type Applied struct {
	Changed []string
	// Conflicts names the files that could not be merged. If there are any, nothing was changed.
	Conflicts []string
}

// Apply merges a job's changes into the working tree that dir is in. It leaves the
// repository's index and refs alone. patch and originals are what Changes wrote.
func Apply(ctx context.Context, dir string, patch, originals io.Reader) (*Applied, error) {
	repo, err := findRepository(ctx, dir, os.Environ())
	if err != nil {
		return nil, err
	}
	lock, err := lockDir(repo.top)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	pack := bufio.NewReader(originals)
	line, _ := pack.ReadSlice('\n') // the check below reports a failure
	before := strings.TrimSuffix(string(line), "\n")
	if !objectID.MatchString(before) {
		return nil, codec.InvalidArgument.Errorf("the patch's original files are damaged")
	}
	// A sandbox may be able to write to the system's temporary directory, and so to git's settings there.
	private := protocol.PrivateDirFrom(ctx)
	own, err := newGitDir(private, formatOf(before), repo.top)
	if err != nil {
		return nil, err
	}
	defer own.remove()
	own.confined = private != ""
	changes, err := own.readPatch(ctx, before, pack, patch)
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("the patch cannot be used: %v", err)
	}
	if err := checkTargets(repo, changes); err != nil {
		return nil, err
	}
	m, err := newMerge(ctx, own, changes)
	if err != nil {
		return nil, err
	}
	applied := &Applied{Conflicts: slices.Sorted(maps.Keys(m.conflicts))}
	if len(applied.Conflicts) > 0 {
		return applied, nil
	}
	applied.Changed = m.changed()
	var paths []string
	for _, name := range applied.Changed {
		paths = append(paths, filepath.Join(repo.top, name))
	}
	if err := protocol.CheckWrites(ctx, paths); err != nil {
		return nil, err
	}
	return applied, m.write(ctx, lock)
}

// formatOf returns the object format that has such ids.
func formatOf(id string) string {
	const sha1Digits = 40
	if len(id) == sha1Digits {
		return "sha1"
	}
	return "sha256"
}

// lockDir keeps two applies to one tree from merging with the same version of a file.
// Closing the file that it returns releases the lock.
func lockDir(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	// Where the file system has no locks, write still refuses a file that has changed meanwhile.
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
	return file, nil
}

// readPatch applies a patch to the tree before, in an index only, and returns the changes. So
// what is merged is exactly what the patch shows. Git refuses names with `..` or `.git` here.
func (d *gitDir) readPatch(ctx context.Context, before string, pack, patch io.Reader) ([]change, error) {
	g := d.with("GIT_INDEX_FILE=" + d.file("patched"))
	if err := g.stream(ctx, pack, nil, "index-pack", "--stdin"); err != nil {
		return nil, err
	}
	if _, err := g.run(ctx, "", "read-tree", before); err != nil {
		return nil, err
	}
	if err := g.stream(ctx, patch, nil, "apply", "--cached", "--whitespace=nowarn"); err != nil {
		return nil, err
	}
	after, err := g.run(ctx, "", "write-tree")
	if err != nil {
		return nil, err
	}
	return g.compare(ctx, before, after, "-M")
}

// checkTargets refuses what Changes never writes: a submodule's commit, or a file in a
// git directory that has another name than .git.
func checkTargets(repo *repository, changes []change) error {
	for _, c := range changes {
		for _, e := range []entry{c.before, c.after} {
			fromGitDir, err := filepath.Rel(repo.common, filepath.Join(repo.top, e.name))
			inGitDir := err == nil && filepath.IsLocal(fromGitDir) && !strings.HasPrefix(repo.top, repo.common+"/")
			if inGitDir || e.mode == modeSubmodule {
				return codec.InvalidArgument.Errorf("the patch cannot be used: it changes %.300q, which is git's own", e.name)
			}
		}
	}
	return nil
}
