package worktree

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// Changes is what a job has changed in its checkout. Different methods may run at the same
// time. It must be closed.
type Changes struct {
	git      *gitDir
	baseline baseline
	files    []string // the names that git was given to store
	tree     string   // the files as they are now
}

// Diff compares the checkout's files with its baseline. What the job has committed makes
// no difference. The files' contents are added to the objects in State.
func (c Checkout) Diff(ctx context.Context) (*Changes, error) {
	if info, err := os.Lstat(c.Dir); err != nil || !info.IsDir() {
		return nil, errors.New("its checkout was removed or replaced")
	}
	parent, err := resolve(filepath.Dir(c.Dir))
	if err != nil {
		return nil, err
	}
	c.Dir = filepath.Join(parent, filepath.Base(c.Dir)) // from here on, any link in it is the job's doing
	now := &Changes{}
	body, err := os.ReadFile(c.stateFile("baseline"))
	if err != nil {
		return nil, err
	}
	if err := marshal.UnpackVersioned("the state of its checkout", manifestVersion, body, &now.baseline); err != nil {
		return nil, err
	}
	if now.git, err = newGitDir(c.State, now.baseline.Format, c.Dir); err != nil {
		return nil, err
	}
	now.git.trustedBefore = now.baseline.IndexedAt
	now.git.confined = c.Confined
	now.git.git = now.git.with("GIT_OBJECT_DIRECTORY="+c.stateFile("objects"),
		"GIT_ALTERNATE_OBJECT_DIRECTORIES="+quote(c.stateFile(now.baseline.Base)))
	if err := now.writeTree(ctx, c); err != nil {
		now.Close()
		return nil, err
	}
	return now, nil
}

// writeTree stores the files of the baseline, the new ones that are not ignored, and
// the ignored ones that the job has added to its own index.
func (c *Changes) writeTree(ctx context.Context, checkout Checkout) error {
	own := c.git
	if err := os.WriteFile(own.file("info/exclude"), []byte(c.baseline.Excludes), 0o600); err != nil {
		return err
	}
	tree := newWorkingTree(checkout.Dir)
	var added []string
	var listing sync.WaitGroup
	if index, _ := tree.stat(".git/index"); index != nil && index.Mode().IsRegular() {
		listing.Go(func() {
			// Only names are taken from it, and the job is free to have ruined it.
			added, _ = own.with("GIT_INDEX_FILE="+filepath.Join(checkout.Dir, ".git/index")).list(ctx, "ls-files", "-z")
		})
	}
	indexed, untracked, err := own.useIndex(ctx, checkout.stateFile("index"), "--others", "--exclude-standard")
	listing.Wait()
	if err != nil {
		return err
	}
	listNested := func(ctx context.Context, dir string) ([]string, error) {
		nested := git{dir: dir, env: own.env}.with("GIT_WORK_TREE="+dir, "GIT_INDEX_FILE="+own.file("no-index"))
		return nested.list(ctx, "ls-files", "-z", "--others", "--exclude-standard")
	}
	c.files, _, err = tree.existing(ctx, slices.Concat(indexed, untracked, added), listNested)
	if err != nil {
		return err
	}
	c.tree, err = own.writeTree(ctx, c.files, indexed)
	return err
}

// Close removes the temporary files.
func (c *Changes) Close() { c.git.remove() }

// IsEmpty reports whether the files are those of the baseline.
func (c *Changes) IsEmpty() bool { return c.tree == c.baseline.Tree }

// Summary counts the changes. It returns nil if there are none.
func (c *Changes) Summary(ctx context.Context) (*codec.Patch, error) {
	if c.IsEmpty() {
		return nil, nil
	}
	out, err := c.git.run(ctx, "", "diff-tree", "-r", "-M", "--numstat", c.baseline.Tree, c.tree)
	if err != nil {
		return nil, err
	}
	var summary codec.Patch
	for line := range strings.Lines(out) { // git quotes a name that has a newline
		inserted, rest, _ := strings.Cut(line, "\t")
		deleted, _, _ := strings.Cut(rest, "\t")
		insertions, _ := strconv.Atoi(inserted) // a binary file has "-"
		deletions, _ := strconv.Atoi(deleted)
		summary.Files++
		summary.Insertions += insertions
		summary.Deletions += deletions
	}
	return &summary, nil
}

// WritePatch writes the changes as a patch that `git apply` takes.
func (c *Changes) WritePatch(ctx context.Context, to io.Writer) error {
	return c.git.stream(ctx, nil, to, "diff-tree", "-r", "-M", "-p", "--binary", "--full-index", c.baseline.Tree, c.tree)
}

// WriteOriginals writes the changed files as they were before, which a three-way merge
// needs, and which the owner's repository may never have had: the id of a tree of those
// files on one line, and then a pack of that tree.
func (c *Changes) WriteOriginals(ctx context.Context, to io.Writer) error {
	changes, err := c.git.compare(ctx, c.baseline.Tree, c.tree, "--no-renames")
	if err != nil {
		return err
	}
	var originals []entry
	for _, change := range changes {
		if change.before.exists() {
			originals = append(originals, change.before)
		}
	}
	separate := c.git.with("GIT_INDEX_FILE=" + c.git.file("originals"))
	tree, err := separate.editTree(ctx, originals)
	if err != nil {
		return err
	}
	if _, err := io.WriteString(to, tree+"\n"); err != nil {
		return err
	}
	return c.git.writePack(ctx, to, []string{tree}, nil, "--window=0")
}
