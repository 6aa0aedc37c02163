package jobtable

import (
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/store"
)

// Collect returns the records of one of the store's indexes. See store.Store.Collect.
func (t *Table) Collect(index store.Index, while func(job.Record) bool) ([]job.Record, error) {
	return t.store.Collect(index, while)
}

// WalkUnconsumed visits the settled records whose results have not been consumed.
func (t *Table) WalkUnconsumed(visit func(job.Record) bool) error {
	return t.store.WalkUnconsumed(visit)
}

// Text returns what is stored apart from a record.
func (t *Table) Text(id string) (job.Text, error) { return t.store.Text(id) }
