package pool

import (
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

const version = 1

// Job names a job that a caller has queued.
type Job struct{ Pool, Caller, ID string }

func (j Job) claims() string { return subjects.Claim(j.Pool, j.Caller, j.ID, subjects.Any) }

// Claim settles who has a job. The zero Claim means that nobody has yet.
type Claim struct {
	Version int    `json:"v"`
	Home    string `json:"home,omitempty"` // the runner's
	// Withdrawn is set if the job's owner took it back: Stopped or Timeout.
	Withdrawn codec.Cause `json:"withdrawn,omitempty"`
	// Named is the id that the runner has given a job which brought none, and
	// Proposal the id that the job had from its place in the queue. See Name.
	Named     string `json:"named,omitempty"`
	MessageID string `json:"proposal,omitempty"`

	By string    `json:"-"`
	At time.Time `json:"-"`
}

// Runner returns the runner that has taken the job, if one has.
func (c Claim) Runner() string {
	if c.Withdrawn != "" {
		return ""
	}
	return c.By
}

// ClaimOn returns the claim on a job.
func ClaimOn(ctx context.Context, b *bus.Bus, job Job) (Claim, error) {
	claim, _, err := firstClaim(ctx, b, job)
	return claim, err
}

// firstClaim also returns the sequence of the last message that is not one.
func firstClaim(ctx context.Context, b *bus.Bus, job Job) (claim Claim, passed uint64, err error) {
	if err := b.OpenPools(ctx); err != nil {
		return claim, 0, err
	}
	for {
		m, err := b.Next(ctx, subjects.ClaimStream, job.claims(), passed)
		if m == nil {
			return claim, passed, err
		} else if m.Genuine() {
			claim.By = subjects.Last(m.Subject)
			claim.At = m.Time
			return claim, passed, marshal.UnpackVersioned(m.Subject, version, m.Data, &claim)
		}
		passed = m.Sequence
	}
}

// Name returns the claim that counts on a job which brought no id. If there is none
// it makes the given one, with an id from newID. The job is then claimed under that.
//
// An id made from the job alone would be in no series, and its owner would have to
// remember each one that it consumes.
func Name(ctx context.Context, b *bus.Bus, job Job, claim Claim, keep time.Duration, newID func() string) (Claim, error) {
	// Read first, since an id that is not used leaves a gap in its series.
	if first, err := ClaimOn(ctx, b, job); err != nil || first.By != "" {
		return first, err
	}
	claim.Named = newID()
	return TryClaim(ctx, b, job, claim, keep)
}

// TryClaim makes a claim, to be kept for keep, and returns the one that counts: the first.
func TryClaim(ctx context.Context, b *bus.Bus, job Job, claim Claim, keep time.Duration) (Claim, error) {
	claim.Version = version
	claim.At = time.Now()
	for passed := uint64(0); ; {
		_, err := b.Store(ctx, bus.Write{
			Subject: subjects.Claim(job.Pool, job.Caller, job.ID, claim.By), Body: marshal.Pack(claim), Keep: keep, After: &passed, Among: job.claims(),
		})
		if !errors.Is(err, bus.ErrConflict) {
			return claim, err
		}
		var first Claim
		if first, passed, err = firstClaim(ctx, b, job); err != nil || first.By != "" {
			return first, err
		}
		time.Sleep(10 * time.Millisecond) // a deposed leader may have answered the read
	}
}
