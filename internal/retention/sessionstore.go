package retention

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/worktree"
)

// sessionStore is the records and files of one session of the home.
type sessionStore struct {
	dir   home.Session
	store *store.Store
	// stored is nil for another session, whose own sidecar must remove its bodies.
	stored *Stored
	bases  *worktree.Bases
}

func (s sessionStore) remove(id string) error {
	rec, _ := s.store.Get(id) // without it, its bodies and directory are later found as strays
	if err := s.removeFiles(id, rec); err != nil {
		return err
	}
	if err := s.store.Delete(id); err != nil {
		return err
	}
	if s.stored != nil {
		s.stored.release(rec)
	}
	return nil
}

// evict removes a consumed job. Of a dead letter it removes only the files.
func (s sessionStore) evict(rec job.Record) error {
	if rec.ConsumedAt != 0 {
		return s.remove(rec.ID)
	}
	if err := s.removeFiles(rec.ID, rec); err != nil {
		return err
	}
	_, err := s.store.Update(rec.ID, nil, func(rec *job.Record) bool {
		rec.Evicted = true
		rec.FileBytes = 0
		return true
	})
	return err
}

// scrub makes removals final: no trace is left, and a power cut brings none back.
func (s sessionStore) scrub() error {
	return errors.Join(s.sweepBases(), home.Sync(s.dir.Jobs()), s.store.Scrub())
}

// sweepBases removes the copies of repositories whose last job has gone.
func (s sessionStore) sweepBases() error {
	return s.bases.Sweep(func(id string) bool {
		_, err := s.store.Get(id)
		return !codec.NotFound.Is(err) || s.dirInUse(id, "")
	})
}

// removeOrphans removes old files that belong to no job: those of a start or an
// upload that was cut short, or that a leftover process wrote too late.
func (s sessionStore) removeOrphans() error {
	const minAge = time.Hour
	entries, err := os.ReadDir(s.dir.Jobs())
	for _, entry := range entries {
		id, _, _ := strings.Cut(entry.Name(), ".")
		if _, lookupErr := s.store.Get(id); !codec.NotFound.Is(lookupErr) || s.dirInUse(id, "") {
			continue
		}
		if stat, _ := entry.Info(); stat != nil && time.Since(stat.ModTime()) > minAge {
			err = errors.Join(err, home.RemoveTree(filepath.Join(s.dir.Jobs(), entry.Name())))
		}
	}
	return errors.Join(err, s.sweepBases())
}

// abandoned reports whether the session has not been served for the given time, and
// its directory has nothing that a new one would lack.
func (s sessionStore) abandoned(unusedFor time.Duration) bool {
	lock, err := os.Stat(s.dir.Sidecar().Path("lock"))
	if err != nil || time.Since(lock.ModTime()) <= unusedFor {
		return false
	}
	remembered, err := settings.Load(s.dir)
	if err != nil || len(remembered) > 0 {
		return false
	}
	workspace, _ := os.ReadDir(s.dir.File(home.WorkspaceDir)) // most have none
	_, hasKeeper := s.dir.Keeper().Holder()
	return len(workspace) == 0 && !hasKeeper && s.store.Empty()
}
