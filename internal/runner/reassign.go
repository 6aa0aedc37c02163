package runner

import (
	"cmp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Reassign gives a job that runs here, or ran here, to another owner. One that has
// ended can only follow its dead letter, since its result has already been sent.
func (r *Runner) Reassign(p protocol.ReassignParams) (job.Record, error) {
	var refusal error
	r.mu.Lock()
	rec, err := r.table.Update(p.JobID, func(rec *job.Record) bool {
		switch {
		case rec.Owner == p.To: // a repeat
			return false
		case rec.Owner != p.From:
			refusal = job.NotFound(p.JobID)
			return false
		case rec.Waiting:
			refusal = codec.InvalidArgument.Errorf("job %s is waiting to start; it can be adopted once it runs", p.JobID)
			return false
		case rec.Ended() && !p.Taken:
			refusal = codec.InvalidArgument.Errorf("job %s has ended and is not a dead letter, so its result stays with %s", p.JobID, p.From)
			return false
		}
		rec.Ownership = job.Ownership{Owner: p.To, Epoch: p.Epoch, Moved: true, Starter: cmp.Or(rec.Starter, rec.Owner), Depth: rec.Depth}
		rec.Keys = nil
		rec.Deferral = job.Deferral{} // this attempt is its last
		rec.Dead = false
		if rec.Ended() {
			rec.Stage = job.HandedOver
			rec.ExpiresAt = r.cfg.Expiry.ForUnconsumed()
		}
		return true
	})
	if a := r.runs[p.JobID]; a != nil && err == nil {
		r.slots.changeOwner(a, rec.Owner)
	}
	r.mu.Unlock()
	if err != nil || refusal != nil {
		return rec, cmp.Or(err, refusal)
	}
	return rec, r.table.Sync()
}

func (s *slots) changeOwner(a *run, owner string) {
	if !a.withKeeper() {
		a.owner = owner
		return
	}
	s.release(a)
	a.owner = owner
	s.take(a)
}
