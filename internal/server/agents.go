package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// checkMayInstruct refuses a message to a coding agent's job, unless it is from the job's
// owner in the job's conversation. Such a message is a turn, or grants a permission.
// The job's runner checks the sender again, and drops what a sender's sidecar has let through.
func (a *messagesAPI) checkMayInstruct(ctx context.Context, r *request, recipient string) error {
	id := subjects.Name(recipient)
	if !ids.IsJob(id) {
		return nil
	}
	rec, err := a.table.Get(id)
	allowed := rec.Agent == nil || (rec.Owner == r.Owner && r.IsCurrent(rec))
	if err != nil {
		info, err := delivery.ReadSessionInfo(ctx, a.peers.bus, a.sessions.Address(recipient))
		if err != nil {
			return err
		}
		allowed = info.OnlyFrom == "" || info.OnlyFrom == r.Owner
	}
	if !allowed {
		return codec.PermissionDenied.Errorf("%s is a coding agent, which takes messages only from its owner, in the conversation that started it", id)
	}
	return nil
}

// checkMaySubmit refuses a job from a session that may not run any here. A session may also
// resume an agent that it ran through a pool, for as long as this sidecar serves that pool.
func (a *startAPI) checkMaySubmit(r *request, resume string) error {
	refusal := allowedSessions.check(r, a.sessions.Name(), a.settings.Allow)
	if refusal == nil || resume == "" {
		return refusal
	}
	earlier, err := a.table.Get(resume)
	if err != nil || earlier.Owner != r.Owner {
		return control.ErrCannotResume(a.sessions.Name(), resume)
	}
	if slices.Contains(a.settings.Pool, cmp.Or(earlier.Pool, codec.OrZero(earlier.Agent).FirstPool)) {
		return nil
	}
	return refusal
}
