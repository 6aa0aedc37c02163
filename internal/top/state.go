package top

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/notify"
)

// maxKept bounds the ended jobs of each session, and the dead letters in all.
const maxKept = 10_000

// state is what is known of the bus. The watcher writes it, and the model reads it.
// Every method but read and write needs the lock.
type state struct {
	changed notify.Notifier

	mu          sync.Mutex  // taken before a refreshQueue's
	conn        *connection // nil while there is none
	connProblem string      // why there is none
	sessions    map[string]*session
	jobs        map[string]*job
	pools       []codec.Pool
	deadLetters int // how many there are, including those beyond maxKept
}

// session is an owner of jobs: a session, or a job that has started some.
type session struct {
	codec.Session
	pending map[string]bool // the ids of its first pending results
	problem string          // why it could not be fetched
	fetches int             // how often it has been fetched
}

func (s *session) name() string  { return s.Session.Session }
func (s *session) fetched() bool { return s.fetches > 0 }

func newState() *state {
	return &state{changed: notify.New(), sessions: map[string]*session{}, jobs: map[string]*job{}}
}

// read calls f with the lock held.
func (s *state) read(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// write calls f with the lock held, and has the screen drawn again.
func (s *state) write(f func()) {
	s.read(f)
	s.changed.Notify()
}

// session returns a session, which it adds if it is new.
func (s *state) session(name string) *session {
	if s.sessions[name] == nil {
		s.sessions[name] = &session{Session: codec.Session{Session: name}}
	}
	return s.sessions[name]
}

// sidecarOf returns the session whose sidecar serves owner, if that is known.
func (s *state) sidecarOf(owner string) string {
	if parent := s.jobs[owner]; parent != nil {
		return parent.runner
	}
	if ids.IsJob(owner) {
		return ""
	}
	return owner
}

func (s *state) isLive(name string) bool { return codec.OrZero(s.sessions[name]).Live }

func (s *state) isPending(j *job) bool { return s.session(j.owner).pending[j.id] }

// isStale reports whether a job is still at work for an earlier conversation.
func (s *state) isStale(j *job) bool {
	return !j.status.Ended() && j.kind != codec.DaemonKind && j.epoch < s.session(j.owner).Epoch
}

func (s *state) anyJob(match func(*job) bool) bool {
	for _, j := range s.jobs {
		if match(j) {
			return true
		}
	}
	return false
}

// setJob records a job as it was at some time, unless something later is known.
func (s *state) setJob(owner string, j *codec.Job, asOf time.Time) {
	old := codec.OrZero(s.jobs[j.ID])
	// An owner's record of a job that runs elsewhere may be behind. Only a daemon starts again.
	wouldRestart := old.status.Ended() && !j.Status.Ended() && j.Kind != codec.DaemonKind
	if old.asOf.After(asOf) || wouldRestart {
		return
	}
	s.session(owner)
	updated := newJob(owner, j, asOf)
	if old.owner == owner {
		updated.dead = old.dead
		updated.deadOutput = old.deadOutput
		updated.epoch = max(old.epoch, j.Epoch) // a runner elsewhere may not know of an adoption
	}
	s.jobs[j.ID] = updated
}

// removeUnlisted removes the jobs of owner that were not in a full listing, begun at the given time.
func (s *state) removeUnlisted(owner string, began time.Time) {
	maps.DeleteFunc(s.jobs, func(_ string, j *job) bool {
		return j.owner == owner && j.asOf.Before(began) && j.dead == "" && !j.fromPending
	})
}

// setDeadLetters replaces all dead letters.
func (s *state) setDeadLetters(letters []codec.DeadLetter, total int) {
	for id, j := range s.jobs {
		j.dead = ""
		j.deadOutput = ""
		if j.fromDeadLetter {
			delete(s.jobs, id)
		}
	}
	s.deadLetters = total
	for _, d := range letters {
		if s.jobs[d.JobID] == nil {
			s.jobs[d.JobID] = jobFromDeadLetter(&d)
		}
		j := s.jobs[d.JobID]
		j.owner = d.Owner
		j.dead = d.Reason
		j.deadOutput = cmp.Or(d.Result.OutputTail, d.Result.Result)
		s.session(d.Owner)
	}
}

// jobsByOwner returns each owner's jobs in order. It also forgets ended ones past maxKept.
func (s *state) jobsByOwner() map[string][]*job {
	byOwner := map[string][]*job{}
	for _, j := range s.jobs {
		byOwner[j.owner] = append(byOwner[j.owner], j)
	}
	for _, jobs := range byOwner {
		slices.SortFunc(jobs, compareJobs)
		firstEnded, _ := slices.BinarySearchFunc(jobs, endedRank, func(j *job, rank int) int { return j.rank() - rank })
		for _, j := range jobs[min(len(jobs), firstEnded+maxKept):] {
			s.forget(j, byOwner)
		}
	}
	return byOwner
}

// forget removes a job and those that it started, unless they need attention.
func (s *state) forget(j *job, byOwner map[string][]*job) {
	if !j.status.Ended() || j.dead != "" || s.isPending(j) || s.jobs[j.id] == nil {
		return
	}
	delete(s.jobs, j.id)
	for _, child := range byOwner[j.id] {
		s.forget(child, byOwner)
	}
}
