package worktree

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
)

// Checkout is a job's copy of a repository.
type Checkout struct {
	// Dir is the working tree. Its .git is the job's, and is complete in itself.
	Dir string
	// State is jobcar's own directory. It has the baseline, which is what Diff compares
	// the tree with, that baseline's index, and the objects that the base lacks.
	State string
	// Confined says that the job has fewer rights than this process, as in a sandbox.
	Confined bool
}

// baseline is the state of a checkout when its job began.
type baseline struct {
	Version  int    `json:"v"`
	Format   string `json:"format"`
	Tree     string `json:"tree"`
	Subdir   string `json:"subdir"`
	Excludes string `json:"excludes,omitempty"`
	// IndexedAt is when the index was made, in Unix ns by the file system's clock.
	IndexedAt int64 `json:"indexed"`
	// Base is the directory of the base's objects, relative to State, since a home can be moved.
	Base string `json:"base"`
}

func (c Checkout) stateFile(name string) string { return filepath.Join(c.State, name) }

// Create fills Dir, which is empty, from a base and the pack that follows m in a
// difference. It returns the directory in which the job starts.
func (c Checkout) Create(ctx context.Context, base *Base, m Manifest, pack io.Reader) (string, error) {
	if err := errors.Join(os.RemoveAll(c.State), os.MkdirAll(c.stateFile("objects/pack"), 0o700), os.MkdirAll(c.Dir, 0o700)); err != nil {
		return "", err
	}
	own, err := newGitDir(c.State, m.Format, c.Dir, base.objects(), c.stateFile("objects"))
	if err != nil {
		return "", err
	}
	defer own.remove()
	buffered := bufio.NewReader(pack)
	if _, err := buffered.Peek(1); !errors.Is(err, io.EOF) {
		if err := own.stream(ctx, buffered, nil, "index-pack", "--stdin", "--fix-thin", c.stateFile("objects/pack/difference.pack")); err != nil {
			return "", err
		}
	}
	var repository errgroup.Group
	repository.Go(func() error { return c.createRepository(base, m) })
	_, err = own.run(ctx, "", "read-tree", "--reset", "-u", m.Tree)
	if err := cmp.Or(repository.Wait(), err); err != nil {
		return "", err
	}
	if own.trustedBefore, err = changeTime(own.file("index")); err != nil {
		return "", err
	}
	if err := errors.Join(own.trustIndex(), os.Link(own.file("index"), c.stateFile("index"))); err != nil {
		return "", err
	}
	if err := c.createIndex(ctx, own, m.Head); err != nil {
		return "", err
	}
	baseObjects, err := filepath.Rel(c.State, base.objects())
	if err != nil {
		return "", err
	}
	b := baseline{Version: manifestVersion, Format: m.Format, Tree: m.Tree, Subdir: m.Subdir, Excludes: m.Excludes, Base: baseObjects}
	b.IndexedAt = own.trustedBefore
	if err := os.WriteFile(c.stateFile("baseline"), marshal.Pack(b), 0o600); err != nil {
		return "", err
	}
	return c.startDir(m.Subdir)
}

// startDir makes the job's directory, which the snapshot lacks if it is empty or ignored.
func (c Checkout) startDir(subdir string) (string, error) {
	root, err := os.OpenRoot(c.Dir)
	if err != nil {
		return "", err
	}
	return filepath.Join(c.Dir, subdir), errors.Join(root.MkdirAll(subdir, 0o777), root.Close())
}

// createRepository writes the job's .git: a shallow clone at the caller's commit.
func (c Checkout) createRepository(base *Base, m Manifest) error {
	dir := filepath.Join(c.Dir, ".git")
	files := map[string]string{"config": jobConfig(m), "info/exclude": m.Excludes, "HEAD": m.Head + "\n"}
	if m.Branch != "" {
		files["HEAD"] = "ref: " + m.Branch + "\n"
	}
	if m.Head != "" {
		files["shallow"] = m.Head + "\n"
	}
	if m.Head != "" && m.Branch != "" {
		files[m.Branch] = m.Head + "\n"
	}
	if err := writeRepository(dir, files); err != nil {
		return err
	}
	// These are copies, not links, so that the job cannot change what other jobs use, and
	// so that git works in a sandbox that shows the job only its checkout.
	for _, objects := range []string{base.objects(), c.stateFile("objects")} {
		if err := os.CopyFS(filepath.Join(dir, "objects/pack"), os.DirFS(filepath.Join(objects, "pack"))); err != nil {
			return err
		}
	}
	return nil
}

// createIndex turns own's index into the job's, in which the caller's edits are not staged.
func (c Checkout) createIndex(ctx context.Context, own *gitDir, head string) error {
	if head == "" {
		return nil
	}
	if _, err := own.run(ctx, "", "read-tree", "--reset", head); err != nil {
		return err
	}
	return os.Rename(own.file("index"), filepath.Join(c.Dir, ".git/index"))
}

// jobConfig returns the config of the job's repository. It names an author, so that the job can commit.
func jobConfig(m Manifest) string {
	var config strings.Builder
	config.WriteString(repositoryConfig(m.Format) + "\tbare = false\n[user]\n\tname = jobcar\n\temail = jobcar@localhost\n")
	for _, key := range carriedConfig {
		if value := m.Config[key]; value != "" {
			section, name, _ := strings.Cut(key, ".")
			fmt.Fprintf(&config, "[%s]\n\t%s = %s\n", section, name, quote(value))
		}
	}
	return config.String()
}

// Reuse makes the tree's present state the baseline, for a job that continues in an
// earlier one's checkout. It returns the directory in which the job starts.
func (c Checkout) Reuse(ctx context.Context) (string, error) {
	now, err := c.Diff(ctx)
	if err != nil {
		return "", err
	}
	defer now.Close()
	next := now.baseline
	next.Tree = now.tree
	if next.IndexedAt, err = changeTime(now.git.file("HEAD")); err != nil { // it was made before any file was read
		return "", err
	}
	// The index only saves reading, so it does no harm if a crash comes between these two.
	if err := os.Rename(now.git.file("index"), c.stateFile("index")); err != nil {
		return "", err
	}
	if err := home.WriteFile(c.stateFile("baseline"), marshal.Pack(next)); err != nil {
		return "", err
	}
	return c.startDir(next.Subdir)
}
