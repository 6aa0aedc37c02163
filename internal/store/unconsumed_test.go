package store

import (
	"strconv"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
)

func TestUnconsumedAreCountedInAnArchiveThatHasNoCount(t *testing.T) {
	s := must(open(home.Session(t.TempDir())))
	defer func() { check(s.Close()) }()
	expect := func(want int64) {
		t.Helper()
		check(s.archivePending())
		check(s.archive.view(func(tx *bolt.Tx) error {
			if got := countUnconsumed(tx); got != want {
				t.Errorf("counted %d, want %d", got, want)
			}
			return nil
		}))
	}
	for n := range int64(4) {
		rec := job.Record{ID: strconv.FormatInt(n, 10), Delivery: job.Delivery{Stage: job.HandedOver, ConsumedAt: n / 3}}
		rec.End(codec.Outcome{Cause: codec.Stopped}, 1)
		check(s.Add(&rec, nil))
	}
	expect(3)
	check(s.archive.update(func(tx *bolt.Tx) error { return setNumber(tx, unconsumedKey, 0) }))
	expect(3)
	check(s.Delete("0"))
	check(s.Amend("1", func(rec *job.Record) { rec.ConsumedAt = 1 }))
	expect(1)
}
