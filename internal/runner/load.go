package runner

// Load is what a runner has to do.
type Load struct {
	Running, Queued, Daemons int
	// Pooled are those of its running and queued jobs that came from a pool.
	Pooled int
	// Jobs are all that are to end here.
	Jobs int
}

// Load also returns a channel that is closed when a job next ends.
func (r *Runner) Load() (Load, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.relieved == nil {
		r.relieved = make(chan struct{})
	}
	return Load{Running: r.running, Queued: len(r.queue), Daemons: r.daemons, Pooled: r.pooled, Jobs: r.local - r.daemons}, r.relieved
}

// weigh counts a job that runs here into, or out of, the load. The caller holds the lock.
func (r *Runner) weigh(a *active, change int) {
	r.local += change
	if a.pooled {
		r.pooled += change
	}
	r.cfg.Busy(change)
	if change < 0 && r.relieved != nil {
		close(r.relieved)
		r.relieved = nil
	}
}
