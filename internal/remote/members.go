package remote

import (
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/subjects"
)

// This file has what a group needs of a Tracker.

// CheckJobs returns an error if a runner or a pool would not take all of a group's jobs for it.
func (t *Tracker) CheckJobs(ctx context.Context, owner *session.Session, to delivery.Assignee, jobs []protocol.NumberedJob) error {
	keyFound := false
	for i := range jobs {
		j := &jobs[i].Job
		j.StdinFile = "" // these are uploaded if they are large
		j.Files = nil
		if size, limit := len(marshal.Pack(j)), t.cfg.Bus.MaxBody(); size > limit {
			return joblines.AtLine(jobs[i].Line, codec.ResourceExhausted.Errorf("the job has %d bytes, and a message holds %d (the server's max_payload)", size, limit))
		}
		if len(j.Secret) > 0 && !keyFound { // without a key, it could not be sent
			if err := t.CheckSealing(ctx, owner.Name, *j); err != nil {
				return joblines.AtLine(jobs[i].Line, err)
			}
			keyFound = true
		}
		j.Env = nil // their values cross the bus only with the job, sealed
		j.Secret = nil
		keepToOwner(j)
	}
	if err := t.cfg.Stored.Reserve(ctx, 0); err != nil { // their results will need room
		return err
	}
	if to.Pool != "" {
		return t.checkPoolRoom(ctx, to.Pool, len(jobs))
	}
	return t.checkWithRunner(ctx, owner, to.Runner, jobs)
}

// keepToOwner clears the parameters that the owner's sidecar acts on before it sends a job.
func keepToOwner(p *codec.StartParams) {
	p.On = ""
	p.After = nil
	p.MaxAttempts = 0
	p.RetryOn = ""
	if p.Worktree {
		p.Worktree = false
		p.WorkingDir = ""
	}
}

func (t *Tracker) checkPoolRoom(ctx context.Context, name string, jobs int) error {
	if err := pool.Permitted(t.cfg.Bus, name, "submit", subjects.Pool(name, t.name)); err != nil {
		return err
	}
	if waiting := t.countWaiting(name); waiting+jobs > bus.MaxPooled {
		return codec.ResourceExhausted.Errorf("the group has %d jobs for pool %s, where this session has %d waiting and may have %d", jobs, name, waiting, bus.MaxPooled)
	}
	return t.cfg.Disk.Check(ctx)
}

// checkWithRunner asks a runner about jobs, as many at a time as fit a request.
func (t *Tracker) checkWithRunner(ctx context.Context, owner *session.Session, runner string, jobs []protocol.NumberedJob) error {
	const maxBytes = 128 << 10
	limit := min(maxBytes, t.cfg.Bus.MaxBody()/2)
	for first := 0; first < len(jobs); {
		end := first
		for size := 0; end < len(jobs); end++ {
			size += len(marshal.Pack(jobs[end]))
			if size > limit && end > first {
				break
			}
		}
		params := protocol.CheckJobsParams{Total: len(jobs), Epoch: owner.Inbox.Epoch(), Jobs: jobs[first:end]}
		if _, err := Ask(ctx, t, runner, owner.Name, protocol.OpCheckJobs, params); err != nil {
			return fmt.Errorf("nothing was started on %s: %w", runner, err)
		}
		first = end
	}
	return nil
}

// Expect records a job that a runner may have been sent, unless its result has arrived. The
// runner is then asked about it, and it ends as lost if that does not know it.
func (t *Tracker) Expect(owner *session.Session, entry delivery.RemoteJob, description string) error {
	entry.AcceptedAt = job.Now()
	rec := recordFromLedger(owner.Name, entry)
	rec.Description = description
	added, err := t.Records.restore(rec, owner.Inbox.HasArrived(entry.ID))
	if added {
		t.watch(rec)
	}
	return err
}
