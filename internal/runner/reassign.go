package runner

import (
	"cmp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
)

// Reassign gives a job that runs here to another owner. One that has ended can
// only follow its dead letter, since its result has already been sent.
func (r *Runner) Reassign(p protocol.ReassignParams) (store.Record, error) {
	r.mu.Lock()
	refusal := store.NoSuchJob(p.JobID)
	rec, err := r.store.Update(p.JobID, nil, func(rec *store.Record) bool {
		switch {
		case rec.Owner == p.To:
			refusal = nil
			return false
		case rec.Owner != p.From:
			return false
		case rec.Status.Ended() && !p.Taken:
			refusal = codec.InvalidArgument.Errorf("job %s has ended and is not a dead letter, so its result stays with %s", p.JobID, p.From)
			return false
		}
		refusal, rec.Moved, rec.Starter = nil, true, cmp.Or(rec.Starter, rec.Owner)
		rec.Owner, rec.Ownerless, rec.Epoch, rec.Adopted, rec.Keys, rec.Dead = p.To, false, p.Epoch, 0, nil, false
		if rec.Status.Ended() {
			rec.Stage = store.Handed
			rec.ExpiresAt = r.expireIn(r.cfg.Settings.DeadRetention + expirySlack)
		}
		return true
	})
	if a := r.active[p.JobID]; a != nil && err == nil {
		if !a.daemon && (a.phase == spawning || a.phase == running) {
			r.occupy(a.owner, -1)
			r.occupy(rec.Owner, +1)
		}
		a.owner = rec.Owner
	}
	r.mu.Unlock()
	if err != nil || refusal != nil {
		return rec, cmp.Or(err, refusal)
	}
	return rec, r.store.Sync()
}
