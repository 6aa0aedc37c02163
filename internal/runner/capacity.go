package runner

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
)

// room returns how many jobs and daemons the keeper has descriptors for, or
// false if it has not said. The caller holds the lock.
func (r *Runner) room() (processes int, known bool) {
	// A job takes one each for its output's pipe and ring, its process, and its input.
	// What an ended job left running keeps the first two.
	const keepersOwn, perJob, perLingering = 40, 4, 2
	if r.link == nil || r.link.OpenFiles == 0 {
		return 0, false
	}
	return (r.link.OpenFiles - keepersOwn - perLingering*r.lingering) / perJob, true
}

// maxRunning returns how many jobs may run at once. The caller holds the lock.
func (r *Runner) maxRunning() int {
	room, known := r.room()
	if !known {
		return r.cfg.Settings.MaxJobs
	}
	return min(r.cfg.Settings.MaxJobs, max(1, room-r.daemons))
}

// CheckState returns protocol.ErrNeedsSpawner if a job of this caller, which may be
// nil, would not get the caller's process state.
func (r *Runner) CheckState(ctx context.Context, caller *codec.Caller) error {
	state := caller.ProcessState()
	switch {
	case state == nil:
		return nil
	case !procstate.Valid(state):
		return codec.InvalidArgument.Errorf("the caller's state is not one of this system")
	case caller.SpawnerTried:
		return nil
	}
	link, err := r.lockLinked(ctx)
	if err != nil {
		return err
	}
	r.mu.Unlock()
	if link.State == nil || procstate.Reaches(link.State, state) { // an older keeper has no use for a spawner
		return nil
	}
	if _, alive := r.dir.Spawner(procstate.Key(state)).Holder(); alive {
		return nil
	}
	return protocol.ErrNeedsSpawner
}
