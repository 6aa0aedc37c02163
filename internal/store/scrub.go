package store

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/jobcar/jobcar/internal/home"
)

// NeedsScrub reports whether a record has been deleted since the last Scrub, by
// this process or an earlier one.
func (s *Store) NeedsScrub() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.pending {
		if c.Record == nil {
			return true
		}
	}
	scrubbed := false
	_ = s.archive.view(func(tx *bolt.Tx) error { // Scrub reports a failure
		scrubbed = number(tx, scrubbedKey) != 0
		return nil
	})
	return !scrubbed
}

// Scrub durably removes what deleted records have left in the files, and gives
// the space back once half of the archive is free. The long part runs without
// the store's lock: changes wait in the journal meanwhile.
func (s *Store) Scrub() error {
	s.maintaining.Lock()
	defer s.maintaining.Unlock()
	if err := s.freeze(); err != nil {
		return err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.frozen = false
	}()
	if err := os.Truncate(s.dir.File(DamagedFile), 0); err == nil {
		_ = home.Sync(s.dir.File(DamagedFile)) // at worst the next scrub empties it again
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.journal.SyncAll(); err != nil {
		return err
	}
	if s.archive.mostlyFree() {
		err := s.compact()
		if err == nil {
			return nil
		}
		s.log.Warn("cannot shrink the job archive", "error", err) // as on a full disk
	}
	return s.archive.zeroFreePages()
}

// freeze empties the journal into the archive, which then stays as it is.
func (s *Store) freeze() error {
	s.mu.Lock()
	err := s.archivePending()
	if err == nil {
		err = s.journal.Scrub(endRoom)
	}
	s.frozen = err == nil
	s.mu.Unlock()
	// A query that began earlier may still be reading pages that are now free.
	s.reading.Lock()
	defer s.reading.Unlock()
	return err
}

// compact replaces the frozen archive with a copy that has no free pages. The
// two hold the same records, so a crash may leave either.
func (s *Store) compact() error {
	old := s.archive
	db, err := old.copy()
	if err != nil {
		return err
	}
	if err := os.Rename(old.path+draftSuffix, old.path); err != nil {
		return errors.Join(err, db.Close(), os.Remove(old.path+draftSuffix))
	}
	compacted := &archive{db: db, path: old.path, renamed: true}
	s.mu.Lock()
	s.archive = compacted
	s.mu.Unlock()
	return errors.Join(compacted.syncName(), old.db.Close()) // Close waits for its queries
}

// mostlyFree reports whether compacting would return more than it has to copy.
func (a *archive) mostlyFree() bool {
	const leastGain = 64 << 10
	var free, size int64
	_ = a.view(func(tx *bolt.Tx) error { // one that cannot be read is not compacted
		stats := a.db.Stats()
		free = int64(stats.FreePageN+stats.PendingPageN) * int64(a.db.Info().PageSize)
		size = tx.Size()
		return nil
	})
	return free >= leastGain && free > size/2
}

// copy writes the records to a draft, and returns it synced, open and locked.
func (a *archive) copy() (*bolt.DB, error) {
	const bytesPerCommit = 1 << 20 // which bounds the memory that it takes
	db, err := openDraft(a.path)
	if err != nil {
		return nil, err
	}
	err = a.guard(func() error { return bolt.Compact(db, a.db, bytesPerCommit) })
	if err == nil {
		err = db.Update(func(tx *bolt.Tx) error { return setNumber(tx, scrubbedKey, 1) })
	}
	if err == nil {
		err = db.Sync()
	}
	if err != nil {
		return nil, errors.Join(err, db.Close(), os.Remove(a.path+draftSuffix))
	}
	db.NoSync = false
	db.NoGrowSync = false
	return db, nil
}

// zeroFreePages overwrites the pages that deleted records have left.
func (a *archive) zeroFreePages() error {
	// bbolt falls back on the commit before the last, so that must not use them either.
	if err := a.update(func(*bolt.Tx) error { return nil }); err != nil {
		return err
	}
	file, err := os.OpenFile(a.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	// This commit syncs the zeros before it says that they are there.
	err = a.update(func(tx *bolt.Tx) error {
		size := a.db.Info().PageSize
		zeros := make([]byte, size)
		was := make([]byte, size)
		for id := 2; ; id++ {
			page, err := tx.Page(id)
			if err != nil {
				return err
			} else if page == nil {
				return setNumber(tx, scrubbedKey, 1)
			} else if page.Type != "free" {
				continue
			}
			if _, err := file.ReadAt(was, int64(id*size)); err == nil && !bytes.Equal(was, zeros) {
				if _, err := file.WriteAt(zeros, int64(id*size)); err != nil {
					return err
				}
			}
		}
	})
	return errors.Join(err, file.Close())
}
