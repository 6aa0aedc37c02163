package top

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bell"
	"github.com/jobcar/jobcar/internal/screen"
)

// mostKept bounds the ended jobs of each session, and the dead letters in all.
const mostKept = 10_000

// board is what is known of the bus. The watcher writes it, and the view reads it.
type board struct {
	changed bell.Bell

	mu       sync.Mutex
	link     *link  // nil while there is no connection
	trouble  string // why not
	sessions map[string]*session
	jobs     map[string]*job
	letters  int // how many dead letters there are, also beyond those kept
}

// session is an owner of jobs: a session, or a job that has started some.
type session struct {
	codec.Session
	seen    bool            // the fields above have been read
	waiting map[string]bool // the first of its pending results
	problem string
	looks   int // how often it has been read
}

// job is the little of a job, daemon or dead letter that is shown.
type job struct {
	id, owner, runner    string
	label, command, kind string
	status               codec.Status
	ending, url          string
	epoch, seq           uint64
	began, duration      int64 // in milliseconds
	restarts             int
	heard                time.Time // when this was known to be so
	dead                 codec.Reason
	tail                 string // from its dead letter
	knownOnlyByItsLetter bool
}

func newBoard() *board {
	return &board{changed: bell.New(), sessions: map[string]*session{}, jobs: map[string]*job{}}
}

func (b *board) read(look func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	look()
}

func (b *board) write(change func()) {
	b.read(change)
	b.changed.Ring()
}

// The methods below need the lock.

func (b *board) session(name string) *session {
	if b.sessions[name] == nil {
		b.sessions[name] = &session{Session: codec.Session{Session: name}}
	}
	return b.sessions[name]
}

// sidecarOf returns the session whose sidecar serves owner, if that is known.
func (b *board) sidecarOf(owner string) string {
	if parent := b.jobs[owner]; parent != nil {
		return parent.runner
	} else if codec.IsJobID(owner) {
		return ""
	}
	return owner
}

func (b *board) live(name string) bool { return codec.OrZero(b.sessions[name]).Live }

// note records a job as it was at some time, unless something later has been heard.
func (b *board) note(owner string, j *codec.Job, asOf time.Time) {
	const commandChars = 500
	old := codec.OrZero(b.jobs[j.ID])
	// An owner's note of a job that runs elsewhere may be behind. Only a daemon starts again.
	if old.heard.After(asOf) || old.status.Ended() && !j.Status.Ended() && j.Kind != codec.DaemonKind {
		return
	}
	b.session(owner)
	noted := &job{
		id: j.ID, owner: owner, runner: codec.OrZero(j.Runner), status: j.Status, epoch: j.Epoch, seq: codec.OrZero(j.Seq), heard: asOf,
		label: label(j.AgentID, j.Description), command: screen.Line(screen.Head(j.Command, commandChars)), kind: j.Type,
		ending: ending(codec.OrZero(j.Cause), j.ExitCode, j.Signal), url: codec.OrZero(j.DaemonURL), restarts: codec.OrZero(j.DaemonRestarts),
		began: codec.OrZero(cmp.Or(j.StartedAt, j.FinishedAt)), duration: codec.OrZero(j.DurationMS),
	}
	if j.Kind == codec.DaemonKind {
		noted.kind = j.Kind
	}
	if old.owner == owner {
		noted.dead, noted.tail, noted.epoch = old.dead, old.tail, max(old.epoch, j.Epoch) // a runner elsewhere may not know of an adoption
	}
	b.jobs[j.ID] = noted
}

func label(agentID *string, description string) string {
	if agentID != nil {
		description = "[" + *agentID + "] " + description
	}
	return screen.Line(description)
}

// ending says how a job ended, unless it simply succeeded.
func ending(cause codec.Cause, exitCode *int, signal *string) string {
	switch {
	case cause == codec.Signalled:
		return codec.OrZero(signal)
	case cause != codec.Exited:
		return string(cause)
	case codec.OrZero(exitCode) != 0:
		return "exit " + strconv.Itoa(*exitCode)
	}
	return ""
}

// dropUnheard removes the jobs of owner that a whole list, begun at some time, did not have.
func (b *board) dropUnheard(owner string, since time.Time) {
	maps.DeleteFunc(b.jobs, func(_ string, j *job) bool { return j.owner == owner && j.heard.Before(since) && j.dead == "" })
}

// setLetters replaces all dead letters.
func (b *board) setLetters(letters []codec.DeadLetter, total int) {
	for id, j := range b.jobs {
		if j.dead, j.tail = "", ""; j.knownOnlyByItsLetter {
			delete(b.jobs, id)
		}
	}
	b.letters = total
	for _, d := range letters {
		r := &d.Result
		if b.jobs[d.JobID] == nil {
			j := &job{
				id: d.JobID, runner: r.Runner, status: r.Status, epoch: d.Epoch, label: label(r.AgentID, r.Label), kind: r.Type,
				ending: ending(r.Cause, r.ExitCode, r.Signal), began: r.FinishedAt - r.DurationMS, duration: r.DurationMS, knownOnlyByItsLetter: true,
			}
			if r.Sender != nil {
				j.kind, j.label = "message", screen.Line("message from "+r.Sender.From)
			}
			b.jobs[d.JobID] = j
		}
		j := b.jobs[d.JobID]
		j.owner, j.dead, j.tail = d.Owner, d.Reason, cmp.Or(r.OutputTail, r.Result)
		b.session(d.Owner)
	}
}

func (b *board) anyJob(match func(*job) bool) bool {
	for _, j := range b.jobs {
		if match(j) {
			return true
		}
	}
	return false
}

// stale reports whether a job is still at work for an earlier conversation.
func (b *board) stale(j *job) bool {
	return !j.status.Ended() && j.kind != codec.DaemonKind && j.epoch < b.session(j.owner).Epoch
}

// byOwner returns each owner's jobs: those at work, those queued, and then the
// rest, newest first. It forgets ended ones past mostKept, and what they started.
func (b *board) byOwner() map[string][]*job {
	owned := map[string][]*job{}
	for _, j := range b.jobs {
		owned[j.owner] = append(owned[j.owner], j)
	}
	var forget func(*job)
	forget = func(j *job) {
		if !j.status.Ended() || j.dead != "" || b.session(j.owner).waiting[j.id] || b.jobs[j.id] == nil {
			return
		}
		delete(b.jobs, j.id)
		for _, child := range owned[j.id] {
			forget(child)
		}
	}
	for _, jobs := range owned {
		slices.SortFunc(jobs, func(x, y *job) int {
			if order := cmp.Or(x.rank()-y.rank(), cmp.Compare(y.began, x.began), cmp.Compare(y.seq, x.seq)); order != 0 {
				return order
			}
			return strings.Compare(x.id, y.id)
		})
		atWork, _ := slices.BinarySearchFunc(jobs, endedRank, func(j *job, rank int) int { return j.rank() - rank })
		for _, j := range jobs[min(len(jobs), atWork+mostKept):] {
			forget(j)
		}
	}
	return owned
}

const endedRank = 2

func (j *job) rank() int {
	switch {
	case j.status.Ended():
		return endedRank
	case j.status == codec.Queued:
		return 1
	}
	return 0
}
