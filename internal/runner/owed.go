package runner

import (
	"slices"
	"time"

	"github.com/jobcar/jobcar/internal/store"
)

// Owed returns the records of owner's results that the streams should still have.
// BusID is as in Resume, which deals with those of other streams.
func (r *Runner) Owed(owner, busID string) ([]store.Record, error) {
	if was, err := r.store.Bus(); err != nil || was != busID {
		return nil, err
	}
	recs, err := r.store.Unconsumed()
	return slices.DeleteFunc(recs, func(rec store.Record) bool {
		return rec.Owner != owner || rec.ConsumedAt != 0 || rec.Daemon != nil || r.mayHaveExpired(rec)
	}), err
}

// mayHaveExpired also goes by the job's end, since a record outlives its result's copy
// in the stream by an unknown time.
func (r *Runner) mayHaveExpired(rec store.Record) bool {
	return rec.ExpiresAt < now()+2*expirySlack.Milliseconds() || time.Since(time.UnixMilli(rec.FinishedAt)) > r.cfg.Settings.DeadRetention-expirySlack
}
