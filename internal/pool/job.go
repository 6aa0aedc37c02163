package pool

import (
	"strconv"

	"github.com/jobcar/jobcar/internal/ids"
)

// Job identifies a job that the session Caller has queued for a pool.
type Job struct {
	Pool, Caller, ID string
	// Attempt is as in job.Spec. Each attempt is queued and claimed by itself.
	Attempt int
	// ForWorkers says that it has an input for a worker, in place of a command.
	ForWorkers bool
	Sharing    Sharing
}

// Sharing says whether a job was queued in a shared message. That decides where its claims are.
type Sharing int

// The ways in which a job can have been queued.
const (
	Alone Sharing = iota
	Shared
	// MaybeShared is for an owner that has no record of which it was.
	MaybeShared
)

// queue returns the token that names the job's queue in subjects.
func (j Job) queue() string { return Name{j.Pool, j.ForWorkers}.token() }

// key names one attempt of the job, as one token of a subject.
func (j Job) key() string {
	if j.Attempt <= 1 {
		return j.ID
	}
	return j.ID + "-" + strconv.Itoa(j.Attempt)
}

// rangeSize is how many consecutive ids make a range. Only jobs of one range share a message, so
// that the subject of a job's claims follows from its id.
const rangeSize = 32

// idRange is the ids of a series that begin at a multiple of rangeSize.
type idRange struct {
	origin string
	first  uint64
}

// rangeOf returns the range that an id is in, and the id's place there.
func rangeOf(id string) (r idRange, place uint64) {
	origin, n, _ := ids.Split(id)
	return idRange{origin, n - n%rangeSize}, n % rangeSize
}

func (r idRange) id(place uint64) string { return r.origin + strconv.FormatUint(r.first+place, 10) }

// key names the range as one token of a subject, which is that of no job.
func (r idRange) key() string { return r.origin + "-from" + strconv.FormatUint(r.first, 10) }

// claimKey is the token that names the job in the subjects of its claims.
func (j Job) claimKey() string {
	if j.Sharing == Shared {
		r, _ := rangeOf(j.ID)
		return r.key()
	}
	return j.key()
}

// candidates returns the job once for each way in which it may have been queued.
func (j Job) candidates() []Job {
	if j.Sharing != MaybeShared {
		return []Job{j}
	}
	alone, shared := j, j
	alone.Sharing = Alone
	shared.Sharing = Shared
	if j.Attempt > 1 { // only a first attempt is shared
		return []Job{alone}
	}
	return []Job{alone, shared}
}
