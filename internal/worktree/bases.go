package worktree

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/internal/home"
)

// Bases keeps one sidecar's bases on disk, each for one owner, for as long as a job
// that used it is kept. It is safe for concurrent use.
//
//	OWNER-ID/objects/pack/  the base's pack, which never changes
//	OWNER-ID/jobs/JOB       an empty file for each job that uses it
//	OWNER-ID/origin, index  on the owner's side: what it was made from
type Bases struct {
	dir string

	mu    sync.Mutex
	held  map[string]int           // by directory: the uses that have no job's file yet
	turns map[string]chan struct{} // by key: closed when the work on that key is done
}

// OpenBases returns a session's bases, and removes what a crash left half made.
func OpenBases(session home.Session) *Bases {
	dir := session.File("bases")
	entries, _ := os.ReadDir(dir) // absent until the first base
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
	return &Bases{dir: dir, held: map[string]int{}, turns: map[string]chan struct{}{}}
}

// Base is the pack of a repository's files as they once were. It is not removed before Release.
type Base struct {
	ID    string
	dir   string
	bases *Bases
}

func (b *Base) objects() string { return filepath.Join(b.dir, "objects") }

// Pack returns the file of the base's pack.
func (b *Base) Pack() string { return filepath.Join(b.dir, packFile) }

const packFile = "objects/pack/base.pack"

// File returns the path of a file that is removed with the base.
func (b *Base) File(name string) string { return filepath.Join(b.dir, name) }

// KeepFor keeps the base for as long as any of the jobs exists.
func (b *Base) KeepFor(jobIDs ...string) error {
	for _, id := range jobIDs {
		if err := home.CreateFile(filepath.Join(b.dir, "jobs", id), nil); err != nil {
			return err
		}
	}
	return home.Sync(filepath.Join(b.dir, "jobs"))
}

// Release lets the base be removed once its jobs have gone.
func (b *Base) Release() {
	b.bases.mu.Lock()
	defer b.bases.mu.Unlock()
	b.bases.held[b.dir]--
	if b.bases.held[b.dir] == 0 {
		delete(b.bases.held, b.dir)
	}
}

func ownerPrefix(owner string) string { return fmt.Sprintf("%.16x-", sha256.Sum256([]byte(owner))) }

// hold returns an owner's base, which need not be on disk yet.
func (b *Bases) hold(owner, id string) *Base {
	base := &Base{ID: id, dir: filepath.Join(b.dir, ownerPrefix(owner)+id), bases: b}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held[base.dir]++
	return base
}

// TakeTurn waits until no other caller works on key, and returns the function that ends this caller's turn.
func (b *Bases) TakeTurn(ctx context.Context, key string) (end func(), err error) {
	mine := make(chan struct{})
	for {
		b.mu.Lock()
		other, busy := b.turns[key]
		if !busy {
			b.turns[key] = mine
		}
		b.mu.Unlock()
		if !busy {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.turns, key)
		close(mine)
	}, nil
}

// Get returns the base that a manifest names. If the owner's copy is not here, fetch
// writes its pack. Jobs that want it at the same time wait for one fetch.
func (b *Bases) Get(ctx context.Context, owner string, m Manifest, fetch func(io.Writer) error) (*Base, error) {
	base := b.hold(owner, m.Base)
	end, err := b.TakeTurn(ctx, base.dir)
	if err == nil {
		defer end()
		_, err = os.Stat(base.Pack())
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = b.install(ctx, base, m.Format, func(_ string, pack io.Writer) error { return fetch(pack) })
	}
	if err != nil {
		base.Release()
		return nil, err
	}
	return base, nil
}

// install makes a base appear whole, and durably. fill writes its pack, and may put synced files in dir.
func (b *Bases) install(ctx context.Context, base *Base, format string, fill func(dir string, pack io.Writer) error) error {
	if err := home.MakeDir(b.dir); err != nil {
		return err
	}
	temp, err := newGitDir(b.dir, format, "")
	if err != nil {
		return err
	}
	defer temp.remove()
	dir := temp.file("base")
	pack := filepath.Join(dir, packFile)
	if err := errors.Join(os.MkdirAll(filepath.Dir(pack), 0o700), os.Mkdir(filepath.Join(dir, "jobs"), 0o700)); err != nil {
		return err
	}
	if err := writeFile(pack, func(w io.Writer) error { return fill(dir, w) }); err != nil {
		return err
	}
	if _, err := temp.run(ctx, "", "index-pack", pack); err != nil {
		return err
	}
	for _, path := range []string{pack, strings.TrimSuffix(pack, "pack") + "idx", filepath.Dir(pack), filepath.Join(dir, "objects"), dir} {
		if err := home.Sync(path); err != nil {
			return err
		}
	}
	if err := errors.Join(os.RemoveAll(base.dir), os.Rename(dir, base.dir)); err != nil {
		return err
	}
	return home.Sync(b.dir)
}

// writeFile creates a private file with what write writes.
func writeFile(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := write(file); err != nil {
		_ = file.Close()
		return err
	}
	return file.Close()
}

// Sweep removes each base whose jobs have all gone.
func (b *Bases) Sweep(exists func(jobID string) bool) error {
	entries, _ := os.ReadDir(b.dir) // absent until the first base
	var failures []error
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			continue
		}
		if removed := b.retire(entry.Name(), exists); removed != "" {
			failures = append(failures, os.RemoveAll(removed))
		}
	}
	return errors.Join(failures...)
}

// retire moves a base that nobody uses out of the way, and returns where to. It holds the
// lock throughout, so that a start cannot take the base between the look at its jobs and the move.
func (b *Bases) retire(name string, exists func(jobID string) bool) string {
	dir := filepath.Join(b.dir, name)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held[dir] > 0 {
		return ""
	}
	jobs, _ := os.ReadDir(filepath.Join(dir, "jobs")) // without it, no job can use the base
	for _, job := range jobs {
		if exists(job.Name()) {
			return ""
		}
		_ = os.Remove(filepath.Join(dir, "jobs", job.Name())) // or else the next sweep asks again
	}
	removed := filepath.Join(b.dir, tempPrefix+name)
	if os.Rename(dir, removed) != nil {
		return ""
	}
	return removed
}
