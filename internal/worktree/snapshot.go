package worktree

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
)

// smallDifference is the size below which a difference never makes a new base worthwhile.
const smallDifference = 1 << 20

// Source is a working tree to take a snapshot of.
type Source struct {
	Owner    string
	Dir      string   // a directory in the tree, where the job will start
	Env      []string // its user's environment
	MaxBytes int64    // of its files in all
	// Checked, if set, has the digests of the only Listings that may be recorded. It is set for a caller in a sandbox.
	Checked []string
}

// Snapshot is a working tree as it was at one moment. It must be closed.
type Snapshot struct {
	Manifest Manifest
	Base     *Base

	temp     *gitDir
	pack     *os.File // of the objects that the base lacks; nil if there are none
	confined bool     // as in gitDir
}

// Difference returns what, with the base, makes a checkout, and its size.
func (s *Snapshot) Difference() (io.Reader, int64) {
	manifest := bytes.NewReader(s.Manifest.encode())
	if s.pack == nil {
		return manifest, manifest.Size()
	}
	pack := io.NewSectionReader(s.pack, 0, fileSize(s.pack.Name()))
	return io.MultiReader(manifest, pack), manifest.Size() + pack.Size()
}

// Close releases the base, and removes the difference.
func (s *Snapshot) Close() {
	if s.pack != nil {
		_ = s.pack.Close()
	}
	if s.temp != nil {
		s.temp.remove()
	}
	if s.Base != nil {
		s.Base.Release()
	}
}

// origin says what a base was made from.
type origin struct {
	Version int    `json:"v"`
	Top     string `json:"top"`
	Format  string `json:"format"`
	Head    string `json:"head,omitempty"`
	Tree    string `json:"tree"`
	// Commit has Tree, and no parent. Git makes deltas only against the files of a commit.
	Commit string `json:"commit"`
	MadeAt int64  `json:"made"` // Unix ns
}

// Snapshot records a working tree: its tracked files as they are on disk, and those that
// are not ignored. It uses the tree's latest base, unless the difference from that has
// grown to half of the base's size.
func (b *Bases) Snapshot(ctx context.Context, src Source) (*Snapshot, error) {
	repo, err := findRepository(ctx, src.Dir, src.Env)
	if err != nil {
		return nil, err
	}
	var manifest Manifest
	var describing errgroup.Group
	describing.Go(func() (err error) {
		manifest, err = repo.describe(ctx)
		return err
	})
	names, err := repo.list(ctx, repo.top)
	if err := cmp.Or(describing.Wait(), err); err != nil {
		return nil, err
	}
	files, size, err := newWorkingTree(repo.top).existing(ctx, names, repo.list)
	if err != nil {
		return nil, err
	}
	confined := len(src.Checked) > 0
	if confined {
		if !slices.Contains(src.Checked, repo.digest(files)) {
			return nil, codec.PermissionDenied.Errorf("the files of %.300q changed while they were checked; try again", repo.top)
		}
		manifest.Excludes = "" // these come from files that the digest does not cover
	}
	if size > src.MaxBytes {
		return nil, codec.ResourceExhausted.Errorf("the files of %.300q have %s; the limit is %s (max_inputs)",
			repo.top, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(src.MaxBytes)))
	}
	// Starts from one tree take turns, so that they all use the base that the first one makes.
	end, err := b.TakeTurn(ctx, src.Owner+"\x00"+repo.top)
	if err != nil {
		return nil, err
	}
	defer end()
	if base, from := b.latest(src.Owner, repo); base != nil {
		s := &Snapshot{Manifest: manifest, Base: base, confined: confined}
		err := s.takeDifference(ctx, repo, files, from)
		if err == nil && !s.outgrowsBase() {
			return s, nil
		}
		s.Close() // a base that cannot be used is replaced too
		if codec.PermissionDenied.Is(err) {
			return nil, err // the fault is the tree's, not the base's
		}
	}
	s := &Snapshot{Manifest: manifest, Base: b.hold(src.Owner, rand.Text()), confined: confined}
	if err := s.takeBase(ctx, repo, files); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// latest returns the owner's newest base of a repository, or nil.
func (b *Bases) latest(owner string, repo *repository) (newest *Base, from origin) {
	entries, _ := os.ReadDir(b.dir) // absent until the first base
	for _, entry := range entries {
		id, isOwners := strings.CutPrefix(entry.Name(), ownerPrefix(owner))
		if !isOwners {
			continue
		}
		base := b.hold(owner, id)
		var o origin
		body, err := os.ReadFile(base.File("origin"))
		if err == nil {
			err = marshal.UnpackVersioned("a base", manifestVersion, body, &o)
		}
		if err != nil || o.Top != repo.top || o.Format != repo.format || o.MadeAt < from.MadeAt {
			base.Release()
			continue
		}
		if newest != nil {
			newest.Release()
		}
		newest = base
		from = o
	}
	return newest, from
}

// takeBase makes a base of the files and the caller's commit. The difference is then empty.
func (s *Snapshot) takeBase(ctx context.Context, repo *repository, files []string) (err error) {
	bases := s.Base.bases
	if err := home.MakeDir(bases.dir); err != nil {
		return err
	}
	if s.temp, err = newGitDir(bases.dir, repo.format, repo.top, repo.objects()); err != nil {
		return err
	}
	s.temp.confined = s.confined
	began := time.Now()
	made := origin{Version: manifestVersion, Top: repo.top, Format: repo.format, Head: repo.head, MadeAt: began.UnixNano()}
	if made.Tree, err = s.temp.writeTree(ctx, files, nil); err != nil {
		return err
	}
	if made.Commit, err = s.temp.run(ctx, "", "commit-tree", "-m", "base", made.Tree); err != nil {
		return err
	}
	s.Manifest.Base = s.Base.ID
	s.Manifest.Tree = made.Tree
	return bases.install(ctx, s.Base, repo.format, func(dir string, pack io.Writer) error {
		// A file that changed while the others were read must not pass for unchanged later.
		// Git reads again those that are as new as the index.
		index := filepath.Join(dir, "index")
		err := errors.Join(os.Rename(s.temp.file("index"), index), os.Chtimes(index, began, began.Add(-clockLag)),
			home.Sync(index), home.CreateFile(filepath.Join(dir, "origin"), marshal.Pack(made)))
		if err != nil {
			return err
		}
		// A small window is quick, and finds the delta between an edited file and its committed version.
		return s.temp.writePack(ctx, pack, []string{made.Commit, repo.head}, []string{repo.head}, "--window=3")
	})
}

// clockLag is how far the clock that dates files can be behind the system's.
const clockLag = 20 * time.Millisecond

// takeDifference packs what the files and the caller's commit have that the base lacks.
func (s *Snapshot) takeDifference(ctx context.Context, repo *repository, files []string, from origin) (err error) {
	if s.temp, err = newGitDir(s.Base.bases.dir, repo.format, repo.top, s.Base.objects(), repo.objects()); err != nil {
		return err
	}
	s.temp.confined = s.confined
	indexed, _, err := s.temp.useIndex(ctx, s.Base.File("index"))
	if err != nil {
		return err
	}
	s.Manifest.Base = s.Base.ID
	if s.Manifest.Tree, err = s.temp.writeTree(ctx, files, indexed); err != nil {
		return err
	}
	if s.Manifest.Tree == from.Tree && repo.head == from.Head {
		return nil
	}
	commit, err := s.temp.run(ctx, "", "commit-tree", "-m", "difference", "-p", from.Commit, s.Manifest.Tree)
	if err != nil {
		return err
	}
	revisions := []string{commit, repo.head, "^" + from.Commit}
	if from.Head != "" {
		revisions = append(revisions, "^"+from.Head, "^"+from.Head+"^{tree}")
	}
	if s.pack, err = os.Create(s.temp.file("difference")); err != nil {
		return err
	}
	return s.temp.writePack(ctx, s.pack, revisions, []string{repo.head, from.Head}, "--thin")
}

func (s *Snapshot) outgrowsBase() bool {
	return s.pack != nil && fileSize(s.pack.Name()) > max(smallDifference, fileSize(s.Base.Pack())/2)
}

// fileSize returns 0 for a file that cannot be found.
func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// writePack packs the objects of the given revisions, without the history of the shallow
// commits. Empty ids are left out of both.
func (d *gitDir) writePack(ctx context.Context, to io.Writer, revisions, shallow []string, flags ...string) error {
	if err := os.WriteFile(d.file("shallow"), []byte(joinLines(shallow)), 0o600); err != nil {
		return err
	}
	args := append([]string{"pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset"}, flags...)
	return d.stream(ctx, strings.NewReader(joinLines(revisions)), to, args...)
}

// joinLines puts each item that is not empty on a line.
func joinLines(items []string) string {
	var text strings.Builder
	for _, item := range items {
		if item != "" {
			text.WriteString(item + "\n")
		}
	}
	return text.String()
}
