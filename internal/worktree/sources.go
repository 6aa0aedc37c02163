package worktree

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Listing is what a snapshot of a working tree would have.
type Listing struct {
	// Paths are those of the files whose content it has, including the files of the current commit
	// that have since been deleted. Links are left out, since only their targets' names are stored.
	Paths []string
	// Digest changes with the commit and the names of the files, but not with their content.
	Digest string
}

// List lists the working tree that dir is in. env is the user's environment.
func List(ctx context.Context, dir string, env []string) (*Listing, error) {
	repo, err := findRepository(ctx, dir, env)
	if err != nil {
		return nil, err
	}
	names, err := repo.list(ctx, repo.top)
	if err != nil {
		return nil, err
	}
	tree := newWorkingTree(repo.top)
	present, _, err := tree.existing(ctx, names, repo.list)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, name := range present {
		if info, _ := tree.stat(name); info == nil || info.Mode()&fs.ModeSymlink == 0 {
			paths = append(paths, filepath.Join(repo.top, name))
		}
	}
	others, err := repo.otherSources(ctx)
	if err != nil {
		return nil, err
	}
	paths = append(paths, others...)
	var committed []string
	if repo.head != "" {
		if committed, err = repo.git.list(ctx, "ls-tree", "-r", "-z", repo.head); err != nil {
			return nil, err
		}
	}
	for _, line := range committed {
		if mode, name, _ := strings.Cut(line, "\t"); strings.HasPrefix(mode, "100") { // a regular file
			paths = append(paths, filepath.Join(repo.top, name))
		}
	}
	return &Listing{Paths: paths, Digest: repo.digest(present)}, nil
}

func (r *repository) digest(files []string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(joinNUL(append([]string{r.top, r.common, r.head}, files...)))))
}

// otherSources returns the files elsewhere that the repository's own settings, which anyone
// who can write in the tree may have changed, would bring into a snapshot. A git directory's
// HEAD stands for its objects.
func (r *repository) otherSources(ctx context.Context) ([]string, error) {
	paths := []string{filepath.Join(r.common, "HEAD"), filepath.Join(r.common, "info/exclude"), r.objects()}
	alternates, _ := os.ReadFile(filepath.Join(r.objects(), "info/alternates")) // most have none
	for line := range strings.Lines(string(alternates)) {
		if dir := strings.TrimSpace(line); dir != "" {
			paths = append(paths, absoluteFrom(r.objects(), dir))
		}
	}
	settings, err := r.git.list(ctx, "config", "-z", "--show-scope", "--path", "--get-all", "core.excludesfile")
	if err != nil && exitCode(err) != 1 { // 1 is a setting that is not there
		return nil, err
	}
	for pair := range slices.Chunk(settings, 2) {
		if scope := pair[0]; len(pair) == 2 && scope != "global" && scope != "system" {
			paths = append(paths, absoluteFrom(r.top, pair[1]))
		}
	}
	ownGitDir := filepath.Join(r.top, ".git") + "/"
	return slices.DeleteFunc(paths, func(path string) bool {
		target, err := filepath.EvalSymlinks(path)
		return err != nil || strings.HasPrefix(target, ownGitDir)
	}), nil
}

// absoluteFrom returns the absolute form of a path that may be relative to dir.
func absoluteFrom(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
