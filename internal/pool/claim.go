package pool

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// claimVersion is the version of a stored Claim.
const claimVersion = 1

// Job identifies a job that the session Caller has queued for a pool.
type Job struct {
	Pool, Caller, ID string
	// Attempt is as in job.Spec. Each attempt is queued and claimed by itself.
	Attempt int
	// ForWorkers says that it has an input for a worker, in place of a command.
	ForWorkers bool
}

// queue returns the token that names the job's queue in subjects.
func (j Job) queue() string { return Name{j.Pool, j.ForWorkers}.token() }

// key names one attempt of the job, as one token of a subject.
func (j Job) key() string {
	if j.Attempt <= 1 {
		return j.ID
	}
	return j.ID + "-" + strconv.Itoa(j.Attempt)
}

// claimFilter matches every session's claim on the job.
func (j Job) claimFilter() string { return subjects.Claim(j.Pool, j.Caller, j.key(), subjects.Any) }

// Claim says who has a job. The zero Claim means that nobody has it yet.
type Claim struct {
	Version int `json:"v"`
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
	// Early says that the runner took the job before the queue delivered it. See Message.Early.
	Early bool `json:"early,omitempty"`

	// By is the session that made the claim. It is stored in the subject, where the
	// server's permissions can check it.
	By string    `json:"-"`
	At time.Time `json:"-"`
	// Found says that the claim was read from the server, and not just made.
	Found bool `json:"-"`
}

// Runner returns the runner that has taken the job, or "" if none has.
func (c Claim) Runner() string {
	if c.Withdrawn != "" {
		return ""
	}
	return c.By
}

// ClaimOn returns the first claim on a job, or the zero Claim.
func ClaimOn(ctx context.Context, b *bus.Bus, job Job) (Claim, error) {
	claim, _, err := firstClaim(ctx, b, job)
	return claim, err
}

// firstClaim also returns the sequence of the last message before it that is no claim.
func firstClaim(ctx context.Context, b *bus.Bus, job Job) (claim Claim, skipped uint64, err error) {
	m, skipped, err := firstGenuine(ctx, b, job.claimFilter())
	if m == nil {
		return Claim{}, skipped, err
	}
	claim = Claim{By: subjects.Last(m.Subject), At: m.Time, Found: true}
	err = marshal.UnpackVersioned(m.Subject, claimVersion, m.Data, &claim)
	return claim, skipped, err
}

// firstGenuine returns the first message among the claims that matches filter and is genuine
// (see bus.Stored.Genuine), or nil. It also returns the sequence of the last one that it skipped.
func firstGenuine(ctx context.Context, b *bus.Bus, filter string) (m *bus.Stored, skipped uint64, err error) {
	if err := b.OpenPools(ctx); err != nil {
		return nil, 0, err
	}
	for {
		m, err := b.Next(ctx, subjects.ClaimStream, filter, skipped)
		if m == nil || m.Genuine() {
			return m, skipped, err
		}
		skipped = m.Sequence
	}
}

// TryClaim stores a claim for the duration keep, unless the job already has one. It
// returns the first claim, so the caller has won if that is its own.
func TryClaim(ctx context.Context, b *bus.Bus, job Job, claim Claim, keep time.Duration) (Claim, error) {
	claim.Version = claimVersion
	claim.At = time.Now()
	w := bus.Write{
		Subject: subjects.Claim(job.Pool, job.Caller, job.key(), claim.By), Body: marshal.Pack(claim), Keep: keep,
		After: new(uint64(0)), Among: job.claimFilter(),
	}
	for {
		if _, err := b.Store(ctx, w); !errors.Is(err, bus.ErrConflict) {
			return claim, err
		}
		first, skipped, err := firstClaim(ctx, b, job)
		if err != nil || first.By != "" {
			return first, err
		}
		// What is there is not a claim, or a stale leader answered the read.
		w.After = &skipped
		time.Sleep(10 * time.Millisecond)
	}
}

// GiveID gives an id to a job that was queued without one. It returns the first claim
// on job, whose Named is that id. If there is none yet, it makes the given claim with
// an id from newID. To run the job, the caller must then claim it under that id.
//
// An id derived from the message would be simpler, but would be in no series. The
// owner would then have to remember each consumed id, and not a few ranges.
func GiveID(ctx context.Context, b *bus.Bus, job Job, claim Claim, keep time.Duration, newID func() string) (Claim, error) {
	// Read first, because an id that is drawn and not used leaves a gap in its series.
	if first, err := ClaimOn(ctx, b, job); err != nil || first.By != "" {
		return first, err
	}
	claim.Named = newID()
	return TryClaim(ctx, b, job, claim, keep)
}
