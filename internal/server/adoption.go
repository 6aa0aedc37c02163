package server

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/shipping"
	"github.com/jobcar/jobcar/subjects"
)

// adoptionAPI brings a job or a dead letter into the caller's current conversation: from
// an earlier one of its own, or, for an operator, from another session.
type adoptionAPI struct {
	find     *finder
	messages *messagesAPI
	bus      *bus.Bus
	sessions *session.Registry
	table    *jobtable.Table
	runner   *runner.Runner
	tracker  *remote.Tracker
	expiry   *retention.Expiry
	shipper  *shipping.Shipper
}

func (a *adoptionAPI) adopt(ctx context.Context, r *request, p *codec.AdoptParams) (*codec.AdoptReply, error) {
	var err error
	if p.From != "" && p.From != r.Owner {
		err = a.adoptFromOther(ctx, r, p)
	} else {
		err = a.adoptOwn(ctx, r, p.JobID)
	}
	if err != nil {
		return nil, err
	}
	current := r.Session.Inbox.Epoch()
	a.expiry.Adopted(p.JobID, current)
	if rec, _ := a.table.Get(p.JobID); rec.Remote && rec.Runner != "" && !rec.Ended() {
		// Its messages follow it only if its runner knows. Its result does either way.
		_, _ = remote.Ask(ctx, a.tracker, rec.Runner, r.Owner, protocol.OpAdopted, protocol.AdoptedParams{JobRef: p.JobRef, Epoch: current})
	}
	return &codec.AdoptReply{JobID: p.JobID, Session: r.Owner, Epoch: current}, nil
}

// adopted hears from an owner elsewhere that it has adopted one of this runner's jobs.
func (a *adoptionAPI) adopted(_ context.Context, r *request, p *protocol.AdoptedParams) (*codec.None, error) {
	_, err := a.find.job(r, p.JobID)
	if err == nil && r.Session == nil { // for a session that is served here, its ledger decides
		a.expiry.Adopted(p.JobID, p.Epoch)
	}
	return &codec.None{}, err
}

func (a *adoptionAPI) adoptOwn(ctx context.Context, r *request, id string) error {
	a.table.AwaitPublished(ctx, r.Owner)
	if rec, err := a.table.Get(id); err == nil && rec.Owner == r.Owner {
		return r.Session.Inbox.Adopt(ctx, id, rec.Epoch)
	}
	dead, err := a.deadLetter(ctx, r.Owner, id) // it can outlive its job's record
	if dead == nil {
		return cmp.Or(err, job.NotFound(id))
	}
	return r.Session.Inbox.Adopt(ctx, id, dead.Epoch)
}

// deadLetter returns nil if owner has no such dead letter.
func (a *adoptionAPI) deadLetter(ctx context.Context, owner, id string) (*codec.DeadLetter, error) {
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	return delivery.FindDeadLetter(ctx, a.bus, a.sessions.Address(owner), id)
}

func (a *adoptionAPI) adoptFromOther(ctx context.Context, r *request, p *codec.AdoptParams) error {
	if !r.Operator || !a.bus.Permissions.Operator() {
		return errOperatorsOnly("from")
	}
	from, err := delivery.Locate(ctx, a.bus, p.From)
	if err != nil {
		return err
	}
	move := protocol.ReassignParams{JobRef: p.JobRef, From: from, To: r.Owner, Epoch: r.Session.Inbox.Epoch()}
	dead, err := a.deadLetter(ctx, from, p.JobID)
	if err != nil {
		return err
	}
	if dead != nil {
		takeOver := func(result codec.Result) error {
			dead.Result = result
			return r.Session.Inbox.TakeOver(ctx, from, *dead)
		}
		if err := a.shipper.Transfer(ctx, dead.Result, from, a.sessions.Address(r.Owner), takeOver); err != nil {
			return err
		}
		move.Taken = true
		_ = a.moveJob(ctx, r, dead.Result.Runner, move) // the result has moved; a runner that is gone has nothing to be told
		return nil
	}
	err = a.moveJob(ctx, r, subjects.Host(from), move)
	if codec.NotFound.Is(err) || codec.Unavailable.Is(err) {
		return codec.NotFound.Errorf("session %s has no dead letter %.64q, and no live sidecar of it runs that job", p.From, p.JobID)
	}
	return err
}

// moveJob has a job reassigned to the caller: here if it is local, or else by the named sidecar.
func (a *adoptionAPI) moveJob(ctx context.Context, r *request, sidecar string, move protocol.ReassignParams) error {
	if rec, err := a.table.Get(move.JobID); err == nil && !rec.Remote {
		_, err := a.reassign(ctx, r, &move)
		return err
	}
	view, err := remote.Ask(ctx, a.tracker, sidecar, subjects.Operator, protocol.OpReassign, move)
	if err != nil {
		return err
	}
	return a.tracker.Adopt(ctx, r.Session, *view)
}

// reassign gives a job to another owner, or passes the request on to the job's runner.
func (a *adoptionAPI) reassign(ctx context.Context, _ *request, p *protocol.ReassignParams) (*codec.Job, error) {
	rec, err := a.table.Get(p.JobID)
	if err != nil {
		return nil, err
	}
	rec = a.tracker.RefreshIfInPool(ctx, rec)
	if rec.Waiting {
		return nil, codec.InvalidArgument.Errorf("%s is waiting to start; it can be adopted once it runs", rec.ID)
	}
	if rec.InPool() && !rec.Ended() {
		return nil, codec.InvalidArgument.Errorf("%s is still in pool %s; it can be adopted once it runs", rec.ID, rec.Pool)
	}
	if rec.Remote {
		view, err := remote.Ask(ctx, a.tracker, rec.Runner, subjects.Operator, protocol.OpReassign, *p)
		if err != nil {
			return nil, err
		}
		return view, cmp.Or(a.tracker.Records.Drop(rec.ID), a.leaveGroup(ctx, rec))
	}
	p.From = a.sessions.OwnerAt(p.From)
	p.To = a.sessions.OwnerAt(p.To)
	// The old owner is told first, so that a crash in between leaves nobody waiting for a job that has gone.
	if rec.Owner == p.From && !rec.Ended() {
		if err := a.tellOldOwner(ctx, rec, p.To); err != nil {
			return nil, err
		}
	}
	moved, err := a.runner.Reassign(*p)
	if err == nil {
		err = a.leaveGroup(ctx, rec)
	}
	return new(moved.View()), err
}

// leaveGroup keeps a job that has gone to another owner from holding up its group here.
func (a *adoptionAPI) leaveGroup(ctx context.Context, before job.Record) error {
	inbox := a.sessions.Inbox(before.Owner)
	if inbox == nil || before.Group == "" || before.Ended() {
		return nil
	}
	return inbox.ExcuseMember(ctx, before.ID)
}

// tellOldOwner sends a job's owner a message in place of the result that it will not get.
func (a *adoptionAPI) tellOldOwner(ctx context.Context, rec job.Record, newOwner string) error {
	root := a.sessions.Root()
	message := job.NewMessage(&codec.Sender{From: root.Name, Epoch: root.Inbox.Epoch()}, root.Name)
	message.ID = a.sessions.NewID(ids.MessagePrefix, rec.Owner, delivery.Assignee{})
	message.Keys = []string{fmt.Sprintf("adopted/%s/%s/%s", rec.ID, rec.Owner, newOwner)}
	message.Owner = rec.Owner
	message.Epoch = rec.LatestEpoch()
	if rec.IsDaemon() { // it belongs to no one conversation
		message.Epoch = protocol.CurrentEpoch
	}
	text := fmt.Sprintf("An operator has given %s (%s) to session %s. Nothing more of it will come to this session.",
		rec.ID, rec.Description, subjects.Name(newOwner))
	_, err := a.messages.store(ctx, message, text)
	a.table.AwaitPublished(ctx, rec.Owner)
	return err
}
