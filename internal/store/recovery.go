package store

import (
	"errors"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/journal"
	"github.com/jobcar/jobcar/internal/marshal"
)

// DamagedFile is a copy of the last journal that was found damaged. Scrub empties it.
const DamagedFile = JournalFile + ".damaged"

// replay reads the journal as the last process, or a power cut, left it.
func (s *Store) replay() error {
	var changes []change
	gaps, err := s.journal.Replay(func(payload []byte) error {
		var c change
		err := marshal.Unpack(payload, &c)
		changes = append(changes, c)
		return err
	})
	if err != nil {
		return err
	}
	for _, c := range changes {
		if !s.mustSkip(c, gaps) {
			s.remember(c)
		}
	}
	if damaged(changes, gaps) {
		path := s.dir.File(JournalFile)
		s.log.Error("the journal is damaged; the entries around the damage were kept", "file", path, "bytes", gaps.Bytes)
		if data, err := os.ReadFile(path); err == nil {
			_ = os.WriteFile(s.dir.File(DamagedFile), data, 0o600) // evidence only
		}
	}
	// What was read may be in the page cache alone, even after another sync, if
	// the last process saw one fail. The archive gets a copy that is on disk.
	s.archiveOrLog()
	return errors.Join(s.Sync(), home.Sync(string(s.dir)))
}

// damaged reports whether a gap is in a part of the journal that had been synced.
// Any other gap is only a write that a power cut took.
func damaged(changes []change, gaps journal.Gaps) bool {
	if gaps.Header || gaps.Bytes == 0 {
		return gaps.Header
	}
	last := changes[len(changes)-1] // a gap has an entry after it
	return last.Durable == nil || *last.Durable > gaps.First
}

// mustSkip reports whether a change must be left out because of the journal's gaps.
func (s *Store) mustSkip(c change, gaps journal.Gaps) bool {
	if c.Record == nil || gaps == (journal.Gaps{}) {
		return false
	}
	known, err := s.get(c.ID)
	if err != nil {
		return false
	}
	// The entry with the job's end, and so with its text, was in a gap.
	lacksText := c.Text == nil && c.Record.Status.Ended() && !known.Status.Ended() && !known.Remote
	// Without a header, the entry may be older than the archive's record.
	outdated := gaps.Header && progress(c.Record) < progress(&known)
	return lacksText || outdated
}

// progress ranks a record as queued, running or ended.
func progress(r *job.Record) int {
	switch {
	case r.Status == codec.Queued:
		return 0
	case !r.Status.Ended():
		return 1
	}
	return 2
}

// recoverJournal makes up for a failed sync. Every change is still in memory, so
// they are committed to the archive, and the journal is reopened. If that fails
// too, the next write or sync tries again.
func (s *Store) recoverJournal() error {
	s.maintaining.Lock()
	defer s.maintaining.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	failure := s.journal.Err()
	if failure == nil { // another caller has done it
		return nil
	}
	if err := s.archivePending(); err != nil {
		return errors.Join(failure, err)
	}
	s.log.Warn("the journal could not be synced; its entries are in the archive, and it was reopened", "error", failure)
	return nil
}

// lockToWrite takes the lock, after reopening a journal that has failed.
func (s *Store) lockToWrite() {
	if s.journal.Err() != nil {
		_ = s.recoverJournal() // if it is still failed, the write says so
	}
	s.mu.Lock()
}
