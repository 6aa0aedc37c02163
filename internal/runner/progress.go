package runner

import (
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/store"
)

// These follow a result on its way, and move its job's expiry to match. None is
// waited for: without it a result is sent again, or a job kept longer.

const (
	// leastRetention is how long a pointer works after its result is consumed.
	leastRetention = time.Minute
	// expirySlack makes a job outlive the copy of its result in the stream.
	expirySlack = 2 * time.Second
)

// Result returns an ended job's result.
func (r *Runner) Result(id string) (codec.Result, error) { return r.store.Result(id) }

// Published notes that JetStream has the job's result.
func (r *Runner) Published(id string) {
	r.advance(id, func(rec *store.Record) {
		rec.Stage = max(rec.Stage, store.Published)
		rec.PublishedAt = now()
	})
}

// Handed notes that the runner no longer answers for the job's result.
func (r *Runner) Handed(id string) {
	r.advance(id, func(rec *store.Record) { rec.Stage = store.Handed })
}

// Kept notes that the job's result has been stored anew.
func (r *Runner) Kept(id string, dead bool) {
	r.advance(id, func(rec *store.Record) { rec.Dead = dead })
}

// Adopted notes the epoch that the job has been brought into.
func (r *Runner) Adopted(id string, epoch uint64) {
	r.advance(id, func(rec *store.Record) { rec.Adopted = epoch })
}

// MarkConsumed notes that owner has taken the job's result.
func (r *Runner) MarkConsumed(id, owner string) {
	r.advance(id, func(rec *store.Record) {
		if rec.Owner == owner && rec.Status.Ended() && rec.ConsumedAt == 0 {
			rec.ConsumedAt = now()
			rec.Stage = store.Handed
			rec.Dead = false
			rec.ExpiresAt = r.expireIn(max(r.cfg.Settings.Retention, leastRetention))
		}
	})
}

// Consumed reports whether the job's owner is known to have taken its result.
func (r *Runner) Consumed(id string) bool {
	rec, _ := r.store.Get(id)
	return rec.ConsumedAt != 0
}

func (r *Runner) advance(id string, edit func(*store.Record)) {
	defer r.toSync.Notify()
	err := r.store.Amend(id, func(rec *store.Record) {
		edit(rec)
		if rec.ConsumedAt == 0 {
			rec.ExpiresAt = r.expireIn(r.cfg.Settings.DeadRetention + expirySlack)
		}
	})
	if err != nil && !codec.NotFound.Is(err) {
		r.cfg.Log.Warn("cannot note a result's progress", "job", id, "error", err)
	}
}
