// Package store keeps a sidecar's jobs on disk.
//
// A change is one append to a journal, and concurrent callers share each sync.
// Changes are moved in bulk to an indexed archive (bbolt), so opening takes no
// longer with 100,000 jobs than with none. Reading writes to neither file.
//
// What always holds: the archive with the journal replayed over it is the whole
// state. Each entry is a whole record, so replaying one twice does no harm.
package store

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/journal"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/notify"
)

const (
	version = 1
	// archiveAt is the journal size at which its changes move to the archive.
	archiveAt = 1 << 20
	// maxPending is the number of changed records at which they do too. It keeps
	// the move short when the changes are small, as deletions are.
	maxPending = 1000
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
	ID     string      `json:"id"`
	Record *job.Record `json:"record,omitempty"`
	Text   *job.Text   `json:"text,omitempty"`
	// Durable is how much of the journal was on disk when this was written. It
	// tells damage from a write that a power cut took. Older entries lack it.
	Durable *int64 `json:"durable,omitempty"`

	textMark journal.Mark // where the journal has Text
}

// Store is safe for concurrent use.
type Store struct {
	dir     home.Session
	log     *slog.Logger
	journal *journal.Journal
	changed notify.Notifier // wakes SyncInBackground

	// The lock order is maintaining, mu, reading. No lock of another package is taken
	// under them.
	//
	// maintaining is held to work on the archive's file without mu, and by whoever
	// must commit to it at once.
	maintaining sync.Mutex
	// reading is read-locked, under mu, by queries that go on without mu.
	reading sync.RWMutex

	// mu is not held while a change is synced. It is held, over two syncs, while the
	// journal is emptied into the archive: the journal cannot restart while it is written.
	mu        sync.Mutex
	archive   *archive
	pending   map[string]change // not yet in the archive
	amended   map[string]bool   // pending, and not yet in the journal
	requests  map[string]string // job ids of pending records, by request key
	lastOrder uint64
	retryAt   int64 // the journal size at which to archive after a failure
	frozen    bool  // the archive is being scrubbed, and takes no changes
}

// Open opens the store in dir, and waits up to timeout for another process to
// close it. It never replaces a store that it cannot read.
func Open(dir home.Session, timeout time.Duration, log *slog.Logger) (*Store, error) {
	a, err := openArchive(dir, timeout)
	if err != nil {
		return nil, err
	}
	s := &Store{
		dir:       dir,
		log:       log,
		changed:   notify.New(),
		archive:   a,
		pending:   map[string]change{},
		amended:   map[string]bool{},
		requests:  map[string]string{},
		lastOrder: a.lastOrder,
	}
	if s.journal, err = journal.Open(dir.File(JournalFile)); err != nil {
		return nil, errors.Join(err, a.db.Close())
	}
	if err := s.replay(); err != nil {
		return nil, errors.Join(err, s.journal.Close(), a.db.Close())
	}
	return s, nil
}

// Close archives what it can, and closes the files.
func (s *Store) Close() error {
	s.maintaining.Lock()
	defer s.maintaining.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.archiveOrLog()
	return errors.Join(s.journal.Close(), s.archive.db.Close())
}

// Add stores a new record, and gives it its Order. It is durable after Sync.
func (s *Store) Add(r *job.Record, text *job.Text) error {
	s.lockToWrite()
	defer s.mu.Unlock()
	if err := s.journal.Reserve(endRoom + int64(2*len(r.Command))); err != nil {
		return err
	}
	r.Order = s.lastOrder + 1
	if !r.Remote {
		r.Seq = r.Order
	}
	stored := *r
	if stored.Kind() == job.KindMessage { // the format gives every ended record a status and an outcome
		stored.End(job.MessageOutcome(), stored.FinishedAt)
	}
	return s.write(change{ID: r.ID, Record: &stored, Text: text})
}

// Update changes a record, and returns it as changed. If edit returns false,
// nothing is written. A text that is not nil replaces the stored one.
func (s *Store) Update(id string, text *job.Text, edit func(*job.Record) bool) (job.Record, error) {
	s.lockToWrite()
	defer s.mu.Unlock()
	r, err := s.get(id)
	if err != nil || !edit(&r) {
		return r, err
	}
	return r, s.write(change{ID: id, Record: &r, Text: text})
}

// Amend changes a record in memory only, until SyncInBackground writes it. That suits
// a change that may be lost, and that the next one may soon replace.
func (s *Store) Amend(id string, edit func(*job.Record)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.get(id)
	if err == nil {
		edit(&r)
		s.remember(change{ID: id, Record: &r})
		s.amended[id] = true
		s.changed.Notify()
	}
	return err
}

// flush writes what has been amended, and returns the mark of every change so far.
func (s *Store) flush() (_ journal.Mark, err error) {
	s.lockToWrite()
	defer s.mu.Unlock()
	var changes []change
	for id := range s.amended {
		changes = append(changes, change{ID: id, Record: s.pending[id].Record})
	}
	if changes != nil {
		err = s.write(changes...)
	}
	return s.journal.Mark(), err
}

// syncTo is Sync for the changes up to a mark.
func (s *Store) syncTo(mark journal.Mark) error {
	if s.journal.SyncTo(mark) == nil {
		return nil
	}
	return s.recoverJournal()
}

// Delete removes a record.
func (s *Store) Delete(id string) error {
	s.lockToWrite()
	defer s.mu.Unlock()
	return s.write(change{ID: id})
}

// Sync returns once every change so far would survive a power cut.
func (s *Store) Sync() error { return s.syncTo(s.journal.Mark()) }

// write appends changes to the journal, without syncing it. The caller holds mu.
func (s *Store) write(changes ...change) error {
	payloads := make([][]byte, len(changes))
	durable := s.journal.Durable()
	for i := range changes {
		changes[i].Durable = &durable
		payloads[i] = marshal.Pack(&changes[i])
	}
	if err := s.journal.Append(payloads...); err != nil {
		return err
	}
	for _, c := range changes {
		c.textMark = s.journal.Mark()
		s.remember(c)
		delete(s.amended, c.ID)
	}
	s.changed.Notify()
	full := s.journal.Size() > archiveAt || len(s.pending) >= maxPending
	if full && !s.frozen && s.journal.Size() > s.retryAt {
		s.archiveOrLog()
	}
	return nil
}

// remember makes a change visible to readers, ahead of the archive.
func (s *Store) remember(c change) {
	if c.Record != nil {
		if c.Text == nil {
			c.Text = s.pending[c.ID].Text
			c.textMark = s.pending[c.ID].textMark
		}
		for _, key := range c.Record.AllKeys() {
			s.requests[key] = c.ID
		}
		s.lastOrder = max(s.lastOrder, c.Record.Order)
	}
	s.pending[c.ID] = c
}

func (s *Store) archiveOrLog() {
	if err := s.archivePending(); err != nil {
		s.retryAt = s.journal.Size() + archiveAt/8
		s.log.Warn("jobs stay in the journal for now", "error", err)
	}
}

// archivePending moves every change to the archive, and starts the journal anew.
func (s *Store) archivePending() error {
	if len(s.pending) == 0 && s.journal.Size() == 0 && s.journal.Err() == nil {
		return nil
	}
	if err := s.archive.commit(s.pending, s.lastOrder); err != nil {
		return err
	}
	fault.At(fault.StoreCommitted)
	clear(s.pending)
	clear(s.requests)
	clear(s.amended)
	s.retryAt = 0
	restart := s.journal.Reset
	if s.journal.Err() != nil {
		restart = s.journal.Reopen
	}
	if err := restart(); err != nil {
		return err
	}
	// The new header must be on disk before anything is written over the old
	// entries. Otherwise a power cut could leave a job's earlier entry without
	// its later one, and a job that has run would be queued again.
	return s.journal.Sync()
}

// Get returns a record, or a NotFound error.
func (s *Store) Get(id string) (job.Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.get(id)
}

func (s *Store) get(id string) (job.Record, error) {
	c, known := s.pending[id]
	if c.Record != nil {
		return *c.Record, nil
	}
	if !known { // else it has been deleted
		var r job.Record
		if found, err := s.archive.load(recordsBucket, id, &r); found || err != nil {
			return r, err
		}
	}
	return job.Record{}, job.NotFound(id)
}

// Result returns the result of an ended job, once it is on disk. A result that
// went out before could be contradicted after a power cut: its job would be
// called lost, and the files that it points to would be written anew.
func (s *Store) Result(id string) (codec.Result, error) {
	s.mu.Lock()
	result, err := s.result(id)
	mark := s.pending[id].textMark
	s.mu.Unlock()
	if err != nil {
		return result, err
	}
	return result, s.syncTo(mark)
}

func (s *Store) result(id string) (codec.Result, error) {
	r, err := s.get(id)
	if err != nil {
		return codec.Result{}, err
	}
	if !r.Ended() && r.IsDaemon() {
		return codec.Result{}, codec.InvalidArgument.Errorf("daemon %s has not ended; `jobcar logs %s` shows its output", id, id)
	}
	if !r.Ended() {
		return codec.Result{}, codec.InvalidArgument.Errorf("job %s is still %s; `jobcar wait %s` waits for it", id, r.Status, id)
	}
	text, err := s.text(id)
	return r.Result(text), err
}

// Text returns the text of a job's result, which is empty until it has one.
func (s *Store) Text(id string) (job.Text, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text(id)
}

func (s *Store) text(id string) (text job.Text, err error) {
	if pending := s.pending[id].Text; pending != nil {
		return *pending, nil
	}
	_, err = s.archive.load(textsBucket, id, &text)
	return text, err
}

// ByKey returns the job that has one of the keys.
func (s *Store) ByKey(keys []string) (r job.Record, found bool, err error) {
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
		if r, err = s.get(id); err == nil && slices.Contains(r.AllKeys(), key) {
			return r, true, nil
		} else if err != nil && !codec.NotFound.Is(err) {
			return r, false, err
		}
	}
	return r, false, nil
}
