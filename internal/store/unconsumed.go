package store

import (
	"bytes"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/jobcar/jobcar/internal/job"
)

// unconsumedKey, in the meta bucket, holds one more than the number of unconsumed
// records. It is absent until the archive is first written by a version that counts them.
const unconsumedKey = "unconsumed"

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
		left := countUnconsumed(view.tx)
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

// isUnconsumed reports whether a record is in ByExpiry, and not in Consumed.
func isUnconsumed(r *job.Record) bool { return r.Settled() && r.ConsumedAt == 0 }

// countUnconsumed returns how many of the archive's records are unconsumed.
func countUnconsumed(tx *bolt.Tx) int64 {
	if stored := number(tx, unconsumedKey); stored > 0 {
		return stored - 1
	}
	cursor := tx.Bucket([]byte(indexBucket)).Cursor()
	return countKeys(cursor, []byte(ByExpiry)) - countKeys(cursor, []byte(Consumed))
}

func setUnconsumed(tx *bolt.Tx, n int64) error { return setNumber(tx, unconsumedKey, n+1) }

func countKeys(cursor *bolt.Cursor, prefix []byte) (n int64) {
	for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = cursor.Next() {
		n++
	}
	return n
}
