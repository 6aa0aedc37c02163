package store

import (
	"errors"
	"io/fs"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/jobcar/jobcar/internal/home"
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
