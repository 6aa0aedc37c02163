package store

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/journal"
	"github.com/jobcar/jobcar/internal/marshal"
)

// ErrInUse is Peek's error for a store that a sidecar has open.
var ErrInUse = errors.New("its jobs are open in another process")

// Peek calls read with the store in dir, on which only queries may be used. It writes
// nothing, and does not wait for a store that is open. If dir has no store, read is not called.
func Peek(dir home.Session, read func(*Store) error) error {
	a := &archive{path: dir.File(ArchiveFile)}
	err := a.guard(func() (err error) {
		a.db, err = bolt.Open(a.path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Nanosecond})
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return ErrInUse
	case err != nil:
		return err
	}
	defer func() { _ = a.db.Close() }() // it has changed nothing
	err = a.view(func(tx *bolt.Tx) error { return marshal.CheckVersion(a.path, int(number(tx, versionKey)), version) })
	if err != nil {
		return err
	}
	s := &Store{dir: dir, archive: a, pending: map[string]change{}, requests: map[string]string{}}
	err = journal.Read(dir.File(JournalFile), func(payload []byte) error {
		var c change
		if err := marshal.Unpack(payload, &c); err != nil {
			return err
		}
		s.remember(c)
		return nil
	})
	if err != nil {
		return err
	}
	return read(s)
}

// WalkUnconsumed visits the settled records whose results have not been consumed, the
// last to expire first, while visit returns true. visit must not use the store.
//
// These have no index of their own. But they are usually kept longer than consumed
// ones, so they are at the end of ByExpiry, and the walk stops once it has seen them all.
func (s *Store) WalkUnconsumed(visit func(job.Record) bool) error {
	return s.query(func(view snapshot) error {
		for _, entry := range slices.Backward(view.pendingEntries(string(ByExpiry))) {
			if r := view.pending[entry.id].Record; r.ConsumedAt == 0 && !visit(*r) {
				return nil
			}
		}
		cursor := view.tx.Bucket([]byte(indexBucket)).Cursor()
		left := countKeys(cursor, []byte(ByExpiry)) - countKeys(cursor, []byte(Consumed))
		cursor.Seek([]byte(ByExpiry + "\xff"))
		for key, id := cursor.Prev(); left > 0 && bytes.HasPrefix(key, []byte(ByExpiry)); key, id = cursor.Prev() {
			var r job.Record
			found, err := view.archive.decode(view.tx, recordsBucket, string(id), &r)
			if err != nil {
				return err
			}
			if !found || r.ConsumedAt != 0 {
				continue
			}
			left--
			if _, changed := view.pending[r.ID]; !changed && !visit(r) {
				return nil
			}
		}
		return nil
	})
}

func countKeys(cursor *bolt.Cursor, prefix []byte) (n int) {
	for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = cursor.Next() {
		n++
	}
	return n
}
