package worktree

import (
	"context"
	"io/fs"
	"path/filepath"
	"strings"
)

// Files returns the absolute paths of the files whose content a snapshot from dir has. Those
// include the files of the current commit that have since been deleted. Links are left out,
// since only their targets' names are stored. env is the user's environment.
func Files(ctx context.Context, dir string, env []string) ([]string, error) {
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
	if repo.head == "" {
		return paths, nil
	}
	committed, err := repo.git.list(ctx, "ls-tree", "-r", "-z", repo.head)
	for _, line := range committed {
		if mode, name, _ := strings.Cut(line, "\t"); strings.HasPrefix(mode, "100") { // a regular file
			paths = append(paths, filepath.Join(repo.top, name))
		}
	}
	return paths, err
}
