package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobcar/jobcar/subjects"
)

// lane is the jobs of one caller and priority in one stream. They run in the order of arrival.
type lane struct {
	stream subjects.Stream
	caller string
	rank   int // 0 is the highest priority
}

// waitingJob is what a backlog knows of one message.
type waitingJob struct {
	lane
	messageID string
	subject   string
	sequence  uint64
	queuedAt  time.Time
	// taken is set once it is no longer waiting, and startedEarly if a note says so.
	taken, startedEarly bool
}

// backlog is what a runner knows of the jobs that wait in a queue, and says whose turn it
// is. It may be out of date, which affects only the order: the claim decides who runs a job.
type backlog struct {
	byID     map[string]*waitingJob
	byStream map[subjects.Stream][]*waitingJob // by sequence
	lanes    map[lane][]*waitingJob            // by sequence
	// lastTurn has the number of each caller's latest turn, for each priority.
	lastTurn map[lane]uint64
	turns    uint64

	// read is the latest sequence that has been read from each stream, and
	// notesRead is the time of the latest note of an early start.
	read      map[subjects.Stream]uint64
	notesRead time.Time
}

func newBacklog() *backlog {
	return &backlog{
		byID: map[string]*waitingJob{}, byStream: map[subjects.Stream][]*waitingJob{}, lanes: map[lane][]*waitingJob{},
		lastTurn: map[lane]uint64{}, read: map[subjects.Stream]uint64{},
	}
}

// add enters a job, unless it is known, and returns its entry.
func (b *backlog) add(job *waitingJob) *waitingJob {
	if known := b.byID[job.messageID]; known != nil {
		return known
	}
	b.byID[job.messageID] = job
	b.byStream[job.stream] = insertInOrder(b.byStream[job.stream], job)
	b.lanes[job.lane] = insertInOrder(b.lanes[job.lane], job)
	return job
}

// addDelivered is like add, for a job that the queue has delivered. Even if it was taken
// before, it is waiting again, since it must have been put back.
func (b *backlog) addDelivered(job *waitingJob) *waitingJob {
	job = b.add(job)
	if job.taken && !job.startedEarly {
		job.taken = false
		b.lanes[job.lane] = insertInOrder(b.lanes[job.lane], job)
	}
	return job
}

func insertInOrder(jobs []*waitingJob, job *waitingJob) []*waitingJob {
	i, found := slices.BinarySearchFunc(jobs, job, func(a, b *waitingJob) int { return cmp.Compare(a.sequence, b.sequence) })
	if found {
		jobs[i] = job
		return jobs
	}
	return slices.Insert(jobs, i, job)
}

// dropBefore forgets the jobs of a stream that have a lower sequence.
func (b *backlog) dropBefore(stream subjects.Stream, sequence uint64) {
	jobs := b.byStream[stream]
	for len(jobs) > 0 && jobs[0].sequence < sequence {
		jobs[0].taken = true
		delete(b.byID, jobs[0].messageID)
		jobs = jobs[1:]
	}
	b.byStream[stream] = jobs
	b.read[stream] = max(b.read[stream], sequence-1)
}

// skipTo notes that the jobs before this one in its lane have gone to runners.
func (b *backlog) skipTo(job *waitingJob) {
	jobs := b.lanes[job.lane]
	for len(jobs) > 0 && jobs[0].sequence < job.sequence {
		jobs[0].taken = true
		jobs = jobs[1:]
	}
	b.lanes[job.lane] = jobs
}

// firsts returns the first waiting job of each lane.
func (b *backlog) firsts() []*waitingJob {
	var firsts []*waitingJob
	for lane, jobs := range b.lanes {
		for len(jobs) > 0 && jobs[0].taken {
			jobs = jobs[1:]
		}
		if len(jobs) == 0 {
			delete(b.lanes, lane)
			continue
		}
		b.lanes[lane] = jobs
		firsts = append(firsts, jobs[0])
	}
	return firsts
}

// takeNext returns the job whose turn it is, or nil: of the highest priority, that of the
// caller whose last turn was longest ago, and then the oldest.
func (b *backlog) takeNext() *waitingJob {
	firsts := b.firsts()
	if len(firsts) == 0 {
		return nil
	}
	turnOf := func(job *waitingJob) lane { return lane{caller: job.caller, rank: job.rank} }
	next := slices.MinFunc(firsts, func(x, y *waitingJob) int {
		return cmp.Or(cmp.Compare(x.rank, y.rank), cmp.Compare(b.lastTurn[turnOf(x)], b.lastTurn[turnOf(y)]), x.queuedAt.Compare(y.queuedAt))
	})
	if len(firsts) == 1 { // nobody else is waiting, so earlier turns no longer matter
		clear(b.lastTurn)
	}
	b.turns++
	b.lastTurn[turnOf(next)] = b.turns
	next.taken = true
	return next
}
