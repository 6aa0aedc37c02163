package runner

import (
	"math"
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// slots decides how many jobs run at once, and which queued job is next. It is
// guarded by the runner's lock.
type slots struct {
	maxJobs int
	// openFiles is the keeper's limit on descriptors, or 0 if it has not said.
	openFiles int
	// lingering counts the ended jobs whose leftover processes still hold their output open.
	lingering int

	running int
	daemons int            // these take descriptors, but no slots
	byOwner map[string]int // how many of the running jobs each owner has
	queue   []*run         // by priority, and within one by arrival
	nested  []*run         // the queued jobs that jobs started, and some that have since left the queue
}

// capacity returns how many jobs and daemons the keeper has descriptors for.
func (s *slots) capacity() int {
	// A job takes one each for its output's pipe and ring, its process, and its input.
	// What an ended job left running keeps the first two.
	const keepersOwn, perJob, perLingering = 40, 4, 2
	if s.openFiles == 0 {
		return math.MaxInt
	}
	return (s.openFiles - keepersOwn - perLingering*s.lingering) / perJob
}

func (s *slots) full() bool { return s.running >= min(s.maxJobs, max(1, s.capacity()-s.daemons)) }

// canBorrow reports whether a job of owner may start in its parent's slot. Otherwise,
// if every slot held a task that waits for a queued job of its own, none would ever end.
func (s *slots) canBorrow(owner string, runs map[string]*run) bool {
	return runs[owner] != nil && s.byOwner[owner] == 0
}

// mustQueue reports whether a new job of owner has to wait for a slot.
func (s *slots) mustQueue(owner string, runs map[string]*run) bool {
	return (s.full() || len(s.queue) > 0) && !s.canBorrow(owner, runs)
}

// checkDaemonLimit refuses one more daemon than there is room for.
func (s *slots) checkDaemonLimit() error {
	if s.daemons >= s.maxJobs {
		return codec.ResourceExhausted.Errorf("%d daemons are running, which is the limit (max_jobs); `jobcar daemon stop` ends one", s.maxJobs)
	}
	if s.daemons >= max(1, s.capacity()/2) { // the other half is for jobs
		return codec.ResourceExhausted.Errorf("%d daemons are running, which is all that a limit of %d open files (ulimit -Hn) allows; `jobcar daemon stop` ends one",
			s.daemons, s.openFiles)
	}
	return nil
}

func (s *slots) take(a *run) {
	if a.daemon {
		s.daemons++
		return
	}
	s.running++
	s.byOwner[a.owner]++
}

func (s *slots) release(a *run) {
	if a.daemon {
		s.daemons--
		return
	}
	s.running--
	s.byOwner[a.owner]--
	if s.byOwner[a.owner] == 0 {
		delete(s.byOwner, a.owner)
	}
}

// firstOf returns where the jobs of a rank begin in the queue.
func (s *slots) firstOf(rank int) int {
	at, _ := slices.BinarySearchFunc(s.queue, rank, func(a *run, rank int) int { return a.rank - rank })
	return at
}

func (s *slots) enqueue(a *run) {
	s.queue = slices.Insert(s.queue, s.firstOf(a.rank+1), a)
	if a.nested {
		s.nested = append(s.nested, a)
	}
}

// requeue puts a job back at the head of those with its priority.
func (s *slots) requeue(a *run) {
	s.queue = slices.Insert(s.queue, s.firstOf(a.rank), a)
	s.nested = append(s.nested, a)
}

// unqueue takes a job out of the queue, if it is there. That is quick near the head.
func (s *slots) unqueue(a *run) {
	if at := slices.Index(s.queue, a); at >= 0 {
		copy(s.queue[1:], s.queue[:at])
		s.queue[0] = nil
		s.queue = s.queue[1:]
	}
}

// next returns a queued job that may start now, or nil. With groupsOnly it is a group's.
func (s *slots) next(runs map[string]*run, groupsOnly bool) *run {
	mayStart := func(a *run) bool { return a.inGroup || !groupsOnly }
	s.nested = slices.DeleteFunc(s.nested, func(a *run) bool { return a.phase != queued || a.ending })
	if !s.full() {
		if at := slices.IndexFunc(s.queue, mayStart); at >= 0 {
			return s.queue[at]
		}
		return nil
	}
	var first *run
	for _, a := range s.nested {
		if mayStart(a) && s.canBorrow(a.owner, runs) && (first == nil || a.rank < first.rank) {
			first = a
		}
	}
	return first
}
