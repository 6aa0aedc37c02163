package delivery

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/subjects"
)

// Any runner can publish to any owner, and the server vouches only for which
// runner it was. So an owner notes in its ledger to whom it gives each series of
// jobs, and holds what arrives against that.

// verdict is what an owner makes of a result's writer.
type verdict int

const (
	rightful verdict = iota
	// stray is a job that the session has no sign of having asked for. It becomes
	// a dead letter: a hub may have asked the runner itself, while no sidecar listened.
	stray
	// forged is a job that was given to somebody else. It is dropped.
	forged
	// unproven is a pool's job whose claim cannot be found as yet.
	unproven
)

// Assignee is whom a job was given to: a runner, or else a pool.
type Assignee struct {
	Runner string `json:"runner,omitempty"`
	Pool   string `json:"pool,omitempty"`
}

type trust struct {
	Assignee
	At int64 `json:"at"`
}

// asked is the key of a runner that a hub has sent requests to in this session's name.
func asked(runner string) string { return "asked/" + runner }

// Assign notes that jobs go to a trustee. The key is one job's id, or the origin
// of a series. See Renew.
func (in *Inbox) Assign(ctx context.Context, key string, to Assignee) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return in.change(ctx, func() ([]event, error) { return in.entrusting(key, to), nil })
}

// Runners returns those that this session has given jobs to, of late.
func (in *Inbox) Runners() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	runners := map[string]bool{}
	for _, to := range in.book.Trusts {
		runners[to.Runner] = true
	}
	delete(runners, "")
	return slices.Collect(maps.Keys(runners))
}

// WasAssigned reports whether the ledger says that a job was given to that runner.
func (in *Inbox) WasAssigned(jobID, runner string) bool {
	_, to := in.trustee(jobID)
	return to.Runner == runner
}

// RenewAssignment keeps the note of who has a job from expiring.
func (in *Inbox) RenewAssignment(ctx context.Context, jobID string) error {
	if key, to := in.trustee(jobID); to != (Assignee{}) {
		return in.Assign(ctx, key, to)
	}
	return nil
}

func (in *Inbox) entrusting(key string, to Assignee) []event {
	if known := in.book.Trusts[key]; known.Assignee == to && time.Since(time.UnixMilli(known.At)) < in.ledger.keep/4 {
		return nil
	}
	return []event{{Kind: entrusted, Request: key, Trustee: &to}}
}

// overhear notes a start that this session has sent straight to a runner.
func (in *Inbox) overhear(m *nats.Msg) {
	// What the server sends of itself has no reply subject.
	if runner := subjects.RunnerOf(m.Subject); subjects.IsReply(m.Reply) && runner != in.host() {
		in.mu.Lock()
		defer in.mu.Unlock()
		for _, e := range in.entrusting(asked(runner), Assignee{Runner: runner}) {
			in.enqueue(e)
		}
	}
}

func (in *Inbox) host() string { return subjects.Host(in.cfg.Session) }

func (in *Inbox) trustee(key string) (string, Assignee) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, found := in.book.Trusts[key]; !found {
		key, _, _ = ids.Split(key)
	}
	return key, in.book.Trusts[key].Assignee
}

// vet judges a result that writer has stored. It takes from a message whatever
// name its sender cannot be shown to have.
func (in *Inbox) vet(ctx context.Context, writer string, r *codec.Result) (verdict, error) {
	if writer == in.host() {
		return rightful, nil
	} else if r.Runner != writer {
		return forged, nil
	} else if r.Sender == nil {
		return in.vetJob(ctx, writer, r.About(), r.Pool)
	} else if r.Sender.From == writer {
		r.Sender.AgentID = nil
		return rightful, nil
	} else if !ids.IsJob(r.Sender.From) {
		return forged, nil
	}
	sender, err := in.vetJob(ctx, writer, r.Sender.From, "")
	if sender == stray {
		r.Sender.AgentID = nil
		sender = rightful
	}
	return sender, err
}

func (in *Inbox) vetJob(ctx context.Context, writer, jobID, claimedPool string) (verdict, error) {
	standing := in.cfg.Bus.Permissions
	_, to := in.trustee(jobID)
	// A hub may also queue a job by itself, which only that pool's runners can claim.
	if to == (Assignee{}) && subjects.CheckName(claimedPool) == nil && standing.May(subjects.Pool(claimedPool, in.host())) {
		to.Pool = claimedPool
	}
	if to.Pool != "" {
		claim, err := pool.ClaimOn(ctx, in.cfg.Bus, pool.Job{Pool: to.Pool, Caller: in.host(), ID: jobID})
		to.Runner = claim.Runner()
		if err != nil || claim.By == "" && !in.isAbsent(jobID) {
			return unproven, err
		} else if to.Runner == "" {
			return stray, nil
		}
	}
	switch _, overheard := in.trustee(asked(writer)); {
	case to.Runner == writer:
		return rightful, nil
	case to.Runner != "":
		return forged, nil
	case !standing.Guarded || overheard.Runner != "":
		return rightful, nil
	}
	return stray, nil
}
