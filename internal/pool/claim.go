package pool

import (
	"context"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// Claim says who has a job. The zero Claim means that nobody has it yet.
type Claim struct {
	// Home identifies the runner's home, so that the same runner in a new home does
	// not start the job again.
	Home string `json:"home,omitempty"`
	// LeaseMS is the lease of the worker that the job is claimed for, if it is a task.
	LeaseMS int64 `json:"lease_ms,omitempty"`
	// Withdrawn is set if the job's owner took it back: codec.Stopped or codec.Timeout.
	Withdrawn codec.Cause `json:"withdrawn,omitempty"`
	// Named is the id that a runner gave a job which was queued without one, and
	// MessageID is the id of that job's message. See GiveID.
	Named     string `json:"named,omitempty"`
	MessageID string `json:"proposal,omitempty"`
	// Early says that the job's message may stay in the queue long after it. See Message.Early.
	Early bool `json:"early,omitempty"`

	// By is the session that made the claim. It is stored in the subject, where the
	// server's permissions can check it.
	By string    `json:"-"`
	At time.Time `json:"-"`
	// Found says that the claim was there already, and has not just been made.
	Found bool `json:"-"`
}

// Runner returns the runner that has taken the job, or "" if none has.
func (c Claim) Runner() string {
	if c.Withdrawn != "" {
		return ""
	}
	return c.By
}

// These bound how many claim logs are kept in memory, and for how long.
const (
	maxLogs   = 256
	maxLogAge = time.Minute
)

// Claims reads and makes claims. A job's first claim never changes, so it remembers those
// that it has lately seen. It is safe for concurrent use.
type Claims struct {
	bus *bus.Bus

	mu        sync.Mutex           // no other lock is taken under it
	logs      map[string]*claimLog // by filter
	clearedAt time.Time
}

// NewClaims returns a Claims that remembers nothing yet.
func NewClaims(b *bus.Bus) *Claims { return &Claims{bus: b, logs: map[string]*claimLog{}} }

// logOf returns the log that has the claims on a job.
func (c *Claims) logOf(job Job) *claimLog {
	filter := subjects.Claim(job.Pool, job.Caller, job.claimKey(), subjects.Any)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.logs) >= maxLogs || time.Since(c.clearedAt) > maxLogAge {
		clear(c.logs)
		c.clearedAt = time.Now()
	}
	if c.logs[filter] == nil {
		c.logs[filter] = newClaimLog(c.bus, job, filter)
	}
	return c.logs[filter]
}

// On returns the first claim on a job, or the zero Claim. For a job that is MaybeShared, it returns
// the earlier of the runners' claims in the two places, and a withdrawal only if there is no such claim.
func (c *Claims) On(ctx context.Context, job Job) (first Claim, err error) {
	for _, candidate := range job.candidates() {
		claim, err := c.logOf(candidate).find(ctx, job.key())
		if err != nil {
			return Claim{}, err
		}
		if first.Runner() == "" && claim.By != "" || claim.Runner() != "" && claim.At.Before(first.At) {
			first = claim
		}
	}
	return first, nil
}

// Try stores a claim for the duration keep, unless the job already has one. It
// returns the first claim, so the caller has won if that is its own.
func (c *Claims) Try(ctx context.Context, job Job, claim Claim, keep time.Duration) (first Claim, err error) {
	for _, candidate := range job.candidates() {
		first, err = c.logOf(candidate).claim(ctx, job.key(), claim, keep)
		if err != nil || first.Runner() != "" {
			break
		}
	}
	return first, err
}

// GiveID gives an id to a job that was queued without one. It returns the first claim
// on job, whose Named is that id. If there is none yet, it makes the given claim with
// an id from newID. To run the job, the caller must then claim it under that id.
//
// An id derived from the message would be simpler, but would be in no series. The
// owner would then have to remember each consumed id, and not a few ranges.
func (c *Claims) GiveID(ctx context.Context, job Job, claim Claim, keep time.Duration, newID func() string) (Claim, error) {
	// Read first, because an id that is drawn and not used leaves a gap in its series.
	if first, err := c.On(ctx, job); err != nil || first.By != "" {
		return first, err
	}
	claim.Named = newID()
	return c.Try(ctx, job, claim, keep)
}
