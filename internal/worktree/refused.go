package worktree

import (
	"cmp"
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Refused names what the patch lacks because git stores nothing under such a name: `.git` in any
// letter case, the names that Windows or macOS would take for it, and a link named `.gitmodules`.
// What is ignored is not named, nor is the checkout's own .git.
func (c *Changes) Refused(ctx context.Context) ([]string, error) {
	var refused []string
	var searching errgroup.Group
	searching.Go(func() (err error) {
		refused, err = c.nestedGitDirs(ctx)
		return err
	})
	// Git skips such a file and succeeds, so its index is what tells.
	stored, err := c.git.list(ctx, "ls-files", "-z")
	if err := cmp.Or(searching.Wait(), err); err != nil {
		return nil, err
	}
	slices.Sort(stored)
	tree := newWorkingTree(c.git.dir)
	for _, name := range c.files {
		if _, isStored := slices.BinarySearch(stored, name); isStored {
			continue
		}
		if info, _ := tree.stat(name); info != nil { // or else it went before git could read it
			refused = append(refused, name)
		}
	}
	slices.Sort(refused)
	return refused, nil
}

// nestedGitDirs finds each file or folder named exactly .git below the top. Git never lists those.
func (c *Changes) nestedGitDirs(ctx context.Context) (found []string, err error) {
	ignored, err := c.git.list(ctx, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
	if err != nil {
		return nil, err
	}
	skipped := map[string]bool{".git/": true}
	for _, name := range ignored {
		skipped[name] = true
	}
	err = filepath.WalkDir(c.git.dir, func(path string, file fs.DirEntry, err error) error {
		if err != nil {
			return fs.SkipDir // as git does with a folder that it cannot read
		}
		name := strings.TrimPrefix(path, c.git.dir+"/")
		isNested := file.Name() == ".git" && name != ".git"
		if isNested {
			found = append(found, name)
		}
		if file.IsDir() && (isNested || skipped[name+"/"]) {
			return fs.SkipDir
		}
		return ctx.Err()
	})
	return found, err
}
