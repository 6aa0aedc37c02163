package store

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/internal/job"

	bolt "go.etcd.io/bbolt"
)

// snapshot is the store at one moment: the archive, overlaid with the changes
// that it does not have yet.
type snapshot struct {
	archive *archive
	tx      *bolt.Tx
	pending map[string]change
}

// query runs read on a snapshot. It writes nothing, and holds the store's lock
// only while it takes the snapshot.
func (s *Store) query(read func(snapshot) error) error {
	s.mu.Lock()
	s.reading.RLock()
	defer s.reading.RUnlock()
	view := snapshot{archive: s.archive, pending: maps.Clone(s.pending)}
	err := view.archive.guard(func() (err error) {
		view.tx, err = view.archive.db.Begin(false)
		return err
	})
	s.mu.Unlock()
	if err != nil {
		return err
	}
	defer func() { _ = view.tx.Rollback() }() // it has changed nothing
	return view.archive.guard(func() error { return read(view) })
}

// length returns the number of records in a list.
func (v snapshot) length(list string) (int, error) {
	length := int(number(v.tx, list))
	for id, c := range v.pending {
		var archived job.Record
		found, err := v.archive.decode(v.tx, recordsBucket, id, &archived)
		if err != nil {
			return 0, err
		}
		if found && slices.Contains(listsOf(&archived), list) {
			length--
		}
		if c.Record != nil && slices.Contains(listsOf(c.Record), list) {
			length++
		}
	}
	return length, nil
}

type indexEntry struct{ key, id string }

// pendingEntries returns the index entries under prefix of the changed records, in order.
func (v snapshot) pendingEntries(prefix string) (entries []indexEntry) {
	for id, c := range v.pending {
		if c.Record == nil {
			continue
		}
		for _, key := range indexKeys(c.Record) {
			if strings.HasPrefix(key, prefix) {
				entries = append(entries, indexEntry{key, id})
			}
		}
	}
	slices.SortFunc(entries, func(a, b indexEntry) int { return strings.Compare(a.key, b.key) })
	return entries
}

// ids yields the jobs under prefix in the order of their keys.
func (v snapshot) ids(prefix string, yield func(id string) bool) {
	pending := v.pendingEntries(prefix)
	cursor := v.tx.Bucket([]byte(indexBucket)).Cursor()
	for key, id := cursor.Seek([]byte(prefix)); bytes.HasPrefix(key, []byte(prefix)); key, id = cursor.Next() {
		for ; len(pending) > 0 && pending[0].key < string(key); pending = pending[1:] {
			if !yield(pending[0].id) {
				return
			}
		}
		if _, changed := v.pending[string(id)]; !changed && !yield(string(id)) {
			return
		}
	}
	for _, entry := range pending {
		if !yield(entry.id) {
			return
		}
	}
}

// walk visits the records under prefix, after skip, while visit returns true.
func (v snapshot) walk(prefix string, skip int, visit func(job.Record) bool) (err error) {
	v.ids(prefix, func(id string) bool {
		if skip > 0 {
			skip--
			return true
		}
		if c, changed := v.pending[id]; changed {
			return visit(*c.Record)
		}
		var r job.Record
		var found bool
		found, err = v.archive.decode(v.tx, recordsBucket, id, &r)
		return err == nil && (!found || visit(r))
	})
	return err
}
