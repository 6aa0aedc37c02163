package runner

import (
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// Waiting returns what a job that is here and has not ended is waiting for, or nil if there is no such job.
func (r *Runner) Waiting(id string) *codec.Waiting {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.runs[id]
	name := r.cfg.Name
	switch {
	case a == nil:
		return nil
	case a.phase == preparing:
		return codec.ForInputs.Because("%s is preparing its files or its checkout", name)
	case a.phase == leased:
		return codec.ForEnd.Because("a worker of %s has it", name)
	case a.phase != queued:
		return codec.ForEnd.Because("it is running on %s", name)
	}
	limit := "max_jobs"
	switch {
	case !r.slots.full():
		return codec.ForSlot.Because("%s has a free slot, and starts it as soon as its disk has room (max_disk)", name)
	case r.slots.running < r.slots.maxJobs:
		limit = "open files, ulimit -Hn"
	}
	return codec.ForSlot.Because("%s is full (running: %d, limited by %s; queued ahead of it: %d)", name, r.slots.running, limit, max(0, slices.Index(r.slots.queue, a)))
}
