// Package store keeps a sidecar's jobs on disk.
//
// A change is one append to a journal, which concurrent starts sync together.
// Changes are moved in bulk to an indexed archive (bbolt), so opening takes as
// long with 100,000 jobs as with none. Each journal entry is a whole record,
// and so can be replayed twice.
package store

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/journal"
)

const (
	version = 1
	// archiveAt is the journal size at which its changes move to the archive.
	archiveAt = 1 << 20
	// endRoom is kept free in the journal, for ending jobs on a full disk.
	endRoom = 64 << 10
)

// File names in a session's directory.
const (
	ArchiveFile = "jobs.db"
	JournalFile = "jobs.journal"
)

// change is a journal entry. One without a Record deletes the job.
type change struct {
	ID     string  `json:"id"`
	Record *Record `json:"record,omitempty"`
	Text   *Text   `json:"text,omitempty"`
}

// Store is safe for concurrent use.
type Store struct {
	log     *slog.Logger
	journal *journal.Journal

	mu        sync.Mutex
	archive   *archive
	fresh     map[string]change // not yet in the archive
	amended   map[string]bool   // fresh, and not yet in the journal
	requests  map[string]string // job ids of fresh records, by request key
	lastOrder uint64
	retryAt   int64 // the journal size at which to archive after a failure
}

// Open opens the store in dir, and waits up to patience for another process to
// close it. It never replaces a store that it cannot read.
func Open(dir home.Session, patience time.Duration, log *slog.Logger) (*Store, error) {
	a, err := openArchive(dir, patience)
	if err != nil {
		return nil, err
	}
	s := &Store{log: log, archive: a, fresh: map[string]change{}, amended: map[string]bool{}, requests: map[string]string{}, lastOrder: a.lastOrder}
	if s.journal, err = journal.Open(dir.File(JournalFile)); err != nil {
		return nil, errors.Join(err, a.db.Close())
	}
	if err := s.replay(dir); err != nil {
		return nil, errors.Join(err, s.journal.Close(), a.db.Close())
	}
	return s, nil
}

func (s *Store) replay(dir home.Session) error {
	skipped, err := s.journal.Replay(func(payload []byte) error {
		var c change
		if err := codec.Unpack(payload, &c); err != nil {
			return err
		}
		s.note(c)
		return nil
	})
	if err != nil {
		return err
	}
	if skipped > 0 {
		s.log.Error("the journal is damaged; the entries around the damage were kept", "file", dir.File(JournalFile), "bytes", skipped)
		if data, err := os.ReadFile(dir.File(JournalFile)); err == nil {
			_ = os.WriteFile(dir.File(DamagedFile), data, 0o600) // evidence only
		}
		s.archiveOrLog()
	}
	return home.Sync(string(dir))
}

// DamagedFile is a copy of the last journal that was found damaged.
const DamagedFile = JournalFile + ".damaged"

// Close archives what it can, and closes the files.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.archiveOrLog()
	return errors.Join(s.journal.Close(), s.archive.db.Close())
}

// Add stores a new record, and gives it its Order. It is durable after Sync.
func (s *Store) Add(r *Record, text *Text) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.journal.Reserve(endRoom + int64(2*len(r.Command))); err != nil {
		return err
	}
	if r.Order = s.lastOrder + 1; !r.Remote {
		r.Seq = r.Order
	}
	return s.write(change{ID: r.ID, Record: new(*r), Text: text})
}

// Update changes a record, and returns it as changed. If edit returns false,
// nothing is written. A text that is not nil replaces the stored one.
func (s *Store) Update(id string, text *Text, edit func(*Record) bool) (Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.get(id)
	if err != nil || !edit(&r) {
		return r, err
	}
	return r, s.write(change{ID: id, Record: &r, Text: text})
}

// Amend changes a record in memory only, until Flush. That suits a note which
// can be lost, and which the next one may soon replace.
func (s *Store) Amend(id string, edit func(*Record)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.get(id)
	if err == nil {
		edit(&r)
		s.note(change{ID: id, Record: &r})
		s.amended[id] = true
	}
	return err
}

// Flush writes what has been amended, and returns the mark of every change so far.
func (s *Store) Flush() (_ journal.Mark, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var changes []change
	for id := range s.amended {
		changes = append(changes, change{ID: id, Record: s.fresh[id].Record})
	}
	if changes != nil {
		err = s.write(changes...)
	}
	return s.journal.Mark(), err
}

// SyncTo is Sync for the changes up to a mark.
func (s *Store) SyncTo(mark journal.Mark) error { return s.journal.SyncTo(mark) }

// Delete removes a record.
func (s *Store) Delete(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.write(change{ID: id})
}

// Sync returns once every change so far would survive a power cut.
func (s *Store) Sync() error { return s.journal.Sync() }

func (s *Store) write(changes ...change) error {
	payloads := make([][]byte, len(changes))
	for i := range changes {
		payloads[i] = codec.Pack(&changes[i])
	}
	if err := s.journal.Append(payloads...); err != nil {
		return err
	}
	for _, c := range changes {
		s.note(c)
		delete(s.amended, c.ID)
	}
	if s.journal.Size() > max(archiveAt, s.retryAt) {
		s.archiveOrLog()
	}
	return nil
}

func (s *Store) note(c change) {
	if c.Record != nil {
		if c.Text == nil {
			c.Text = s.fresh[c.ID].Text
		}
		for _, key := range c.Record.allKeys() {
			s.requests[key] = c.ID
		}
		s.lastOrder = max(s.lastOrder, c.Record.Order)
	}
	s.fresh[c.ID] = c
}

func (s *Store) archiveOrLog() {
	if err := s.archiveFresh(); err != nil {
		s.retryAt = s.journal.Size() + archiveAt/8
		s.log.Warn("jobs stay in the journal for now", "error", err)
	}
}

func (s *Store) archiveFresh() error {
	if len(s.fresh) == 0 {
		return nil
	}
	if err := s.archive.commit(s.fresh, s.lastOrder); err != nil {
		return err
	}
	fault.At(fault.StoreCommitted)
	clear(s.fresh)
	clear(s.requests)
	clear(s.amended)
	s.retryAt = 0
	return s.journal.Reset()
}

// Get returns a record, or a NotFound error.
func (s *Store) Get(id string) (Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.get(id)
}

func (s *Store) get(id string) (Record, error) {
	c, known := s.fresh[id]
	if c.Record != nil {
		return *c.Record, nil
	} else if !known {
		var r Record
		if found, err := s.archive.load(recordsBucket, id, &r); found || err != nil {
			return r, err
		}
	}
	return Record{}, NoSuchJob(id)
}

// NoSuchJob is the error for a job that is not there, or is not the caller's.
func NoSuchJob(id string) error {
	return codec.NotFound.Errorf("this session has no job %.64q; `jobcar list` shows its jobs", id)
}

// Result returns the result of an ended job.
func (s *Store) Result(id string) (codec.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.get(id)
	if err != nil {
		return codec.Result{}, err
	} else if r.Outcome == nil && r.Daemon != nil {
		return codec.Result{}, codec.InvalidArgument.Errorf("daemon %s has not ended; `jobcar logs %s` shows its output", id, id)
	} else if r.Outcome == nil {
		return codec.Result{}, codec.InvalidArgument.Errorf("job %s is still %s; `jobcar wait %s` waits for it", id, r.Status, id)
	}
	text := s.fresh[id].Text
	if text == nil {
		text = &Text{}
		_, err = s.archive.load(textsBucket, id, text)
	}
	return r.Result(*text), err
}

// ByKey returns the job that has one of the keys.
func (s *Store) ByKey(keys []string) (r Record, found bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		id, known := s.requests[key]
		if !known {
			if id, err = s.archive.lookUp(byRequest + key); err != nil {
				return r, false, err
			}
		}
		if id == "" {
			continue
		}
		if r, err = s.get(id); err == nil && slices.Contains(r.allKeys(), key) {
			return r, true, nil
		} else if err != nil && !codec.NotFound.Is(err) {
			return r, false, err
		}
	}
	return r, false, nil
}
