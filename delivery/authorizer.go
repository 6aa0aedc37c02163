package delivery

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/subjects"
)

// authorizer checks that a result was sent by the runner that had the job.
//
// Any runner may publish to any owner. The server's permissions guarantee only that
// the runner named in the subject is the real sender. So an owner records in its
// ledger whom it assigns each series of job ids to, and checks results against that.
type authorizer struct {
	*shared
	writer *ledgerWriter
	misses *missTracker
}

// verdict is the outcome of checking who sent a result.
type verdict int

const (
	authorized verdict = iota
	// unsolicited is a job that the session has no record of. It becomes a dead
	// letter and is not dropped, because a hub may have sent the job straight to
	// the runner while no sidecar was listening.
	unsolicited
	// forged is a job that was assigned to somebody else. It is dropped.
	forged
	// undecided is a pool job whose claim has not been found yet. It is checked again.
	undecided
)

// Assignee is whom a job was given to: either a runner or a pool.
type Assignee struct {
	Runner string `json:"runner,omitempty"`
	Pool   string `json:"pool,omitempty"`
}

// assignment is an entry of state.Assignments. Its key is a job id, the origin of a
// series of ids, or a directKey.
type assignment struct {
	Assignee
	At int64 `json:"at"`
}

// directKey is the key under which the ledger notes that a hub has sent jobs
// straight to a runner, in this session's name.
func directKey(runner string) string { return "asked/" + runner }

// Assign records that jobs go to a runner or a pool, whose results are then
// accepted. The key is one job's id, or the origin of a series of ids. The record
// expires with the ledger's retention; see RenewAssignment.
func (in *Inbox) Assign(ctx context.Context, key string, to Assignee) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return in.writer.commit(ctx, func() ([]event, error) { return in.authorizer.assignEvents(key, to), nil })
}

// RenewAssignment keeps the record of who has a job from expiring.
func (in *Inbox) RenewAssignment(ctx context.Context, jobID string) error {
	key, to := in.authorizer.lookUp(jobID)
	if to == (Assignee{}) {
		return nil
	}
	return in.Assign(ctx, key, to)
}

// WasAssigned reports whether the ledger says that a job was given to that runner.
func (in *Inbox) WasAssigned(jobID, runner string) bool {
	_, to := in.authorizer.lookUp(jobID)
	return to.Runner == runner
}

// Runners returns the runners that have unexpired assignments from this session.
func (in *Inbox) Runners() []string { return in.authorizer.runners() }

func (a *authorizer) runners() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	runners := map[string]bool{}
	for _, to := range a.index.Assignments {
		if to.Runner != "" {
			runners[to.Runner] = true
		}
	}
	return slices.Collect(maps.Keys(runners))
}

// assignEvents returns the event that records an assignment, or none if the ledger
// has a recent one. It needs the inbox lock.
func (a *authorizer) assignEvents(key string, to Assignee) []event {
	known := a.index.Assignments[key]
	if known.Assignee == to && time.Since(time.UnixMilli(known.At)) < LedgerRetention(a.cfg.DeadRetention)/4 {
		return nil
	}
	return []event{{Kind: eventAssigned, Request: key, Assignee: &to}}
}

// lookUp returns the assignment of a job or else of its series, with the key that it
// is under. The Assignee is zero if there is none.
func (a *authorizer) lookUp(jobID string) (key string, to Assignee) {
	a.mu.Lock()
	defer a.mu.Unlock()
	key = jobID
	if _, found := a.index.Assignments[key]; !found {
		key, _, _ = ids.Split(jobID)
	}
	return key, a.index.Assignments[key].Assignee
}

// onDirectStart handles a start request that somebody with this session's
// credentials has sent to a runner. From then on that runner's results are accepted.
func (a *authorizer) onDirectStart(m *nats.Msg) {
	runner := subjects.RunnerOf(m.Subject)
	// A real request has a reply subject. A server's reply that another client has
	// directed at this subject has none.
	if !subjects.IsReply(m.Reply) || runner == a.cfg.host() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.writer.enqueue(a.assignEvents(directKey(runner), Assignee{Runner: runner})...)
}

// checkAll is check for the results of one message. The claims of pool jobs are read side by side.
func (a *authorizer) checkAll(ctx context.Context, sender string, results []codec.Result) ([]verdict, error) {
	verdicts := make([]verdict, len(results))
	var group errgroup.Group
	group.SetLimit(codec.MaxBatchResults)
	for i := range results {
		check := func() (err error) {
			verdicts[i], err = a.check(ctx, sender, &results[i])
			return err
		}
		if results[i].Pool != "" && len(results) > 1 {
			group.Go(check)
		} else if err := check(); err != nil {
			return nil, cmp.Or(group.Wait(), err)
		}
	}
	return verdicts, group.Wait()
}

// check returns the verdict on a result that the session named sender has stored. If
// r is a message whose agent id cannot be verified, check clears that id.
func (a *authorizer) check(ctx context.Context, sender string, r *codec.Result) (verdict, error) {
	switch {
	case sender == a.cfg.host():
		return authorized, nil
	case r.Runner != sender:
		return forged, nil
	case r.Sender == nil:
		return a.checkJob(ctx, sender, r.About(), r.Attempts, r.Pool)
	case r.Sender.From == sender: // any session may send a message in its own name
		r.Sender.AgentID = nil
		return authorized, nil
	case !ids.IsJob(r.Sender.From):
		return forged, nil
	}
	// The message is from a job, which the sender must be running.
	v, err := a.checkJob(ctx, sender, r.Sender.From, r.Attempts, "")
	if v == unsolicited { // another session's job, which may still send messages
		r.Sender.AgentID = nil
		v = authorized
	}
	return v, err
}

// superseded is Config.Superseded for a result that the session named sender has stored.
func (a *authorizer) superseded(sender string, r *codec.Result) (superseded, known bool) {
	if r.Attempts == 0 || sender == a.cfg.host() || a.cfg.Superseded == nil {
		return false, true
	}
	return a.cfg.Superseded(*r)
}

// checkJob checks that sender is the runner of a job's attempt. StatedPool is the pool
// that the result says the job came from, if any.
func (a *authorizer) checkJob(ctx context.Context, sender, jobID string, attempt int, statedPool string) (verdict, error) {
	permissions := a.cfg.Bus.Permissions
	_, to := a.lookUp(jobID)
	// A hub may also queue a job itself, without the sidecar. Only that pool's
	// runners can claim it, so the claim is proof enough.
	if to == (Assignee{}) && subjects.CheckName(statedPool) == nil && permissions.May(subjects.Pool(statedPool, a.cfg.host())) {
		to.Pool = statedPool
	}
	runner := to.Runner
	if to.Pool != "" {
		claim, err := a.claimOn(ctx, pool.Job{Pool: to.Pool, Caller: a.cfg.host(), ID: jobID, Attempt: attempt})
		if err != nil {
			return undecided, err
		}
		if claim.By == "" && !a.misses.confirm(jobID) {
			return undecided, nil
		}
		runner = claim.Runner()
		if runner == "" {
			return unsolicited, nil
		}
	}
	_, direct := a.lookUp(directKey(sender))
	switch {
	case runner == sender:
		return authorized, nil
	case runner != "":
		return forged, nil
	case !permissions.Isolated || direct.Runner != "":
		return authorized, nil
	}
	return unsolicited, nil
}

func (a *authorizer) claimOn(ctx context.Context, job pool.Job) (pool.Claim, error) {
	if a.cfg.ClaimOn != nil {
		return a.cfg.ClaimOn(ctx, job)
	}
	job.Sharing = pool.SharingAt(a.cfg.Bus, "")
	return pool.NewClaims(a.cfg.Bus).On(ctx, job)
}
