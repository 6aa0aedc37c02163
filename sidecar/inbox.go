package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// lookPatience bounds a request that only reads the streams.
const lookPatience = 20 * time.Second

func (s *Sidecar) inbox(ctx context.Context, r *request, p *codec.InboxParams) (*codec.Batch, error) {
	s.flush(ctx, r.owner)
	return r.session.inbox.Next(ctx, *p)
}

func (s *Sidecar) ack(ctx context.Context, r *request, p *codec.AckParams) (*codec.AckReply, error) {
	first, err := r.session.inbox.Ack(ctx, p.DeliveryID)
	return &codec.AckReply{DeliveryID: p.DeliveryID, Consumed: first}, err
}

// settle makes a session's dead letters reflect every job that has been seen to end.
func (s *Sidecar) settle(ctx context.Context, r *request) error {
	s.flush(ctx, r.owner)
	return r.session.inbox.Reconcile(ctx)
}

func (s *Sidecar) deadList(ctx context.Context, r *request, p *codec.DeadListParams) (*codec.DeadList, error) {
	owner := s.address(r.owner)
	if p.All && (!r.operator || !s.bus.Permissions.Operator()) {
		return nil, forOperators("all")
	} else if p.All {
		owner = subjects.Any
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	if err := s.settle(ctx, r); err != nil {
		return nil, err
	}
	list, err := delivery.DeadLetters(ctx, s.bus, owner, p.Paging)
	return &list, err
}

func (s *Sidecar) why(ctx context.Context, r *request, p *codec.JobRef) (*codec.History, error) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	if err := s.settle(ctx, r); err != nil {
		return nil, err
	}
	owner := r.owner
	rec := store.Record{}
	if known, err := s.runner.Get(p.JobID); err == nil && (known.Owner == r.owner || r.operator || codec.OrZero(known.Sender).From == r.owner) {
		rec = known
	}
	switch {
	case !s.bus.Permissions.Operator(): // these credentials show no other session's ledger
	case r.operator && rec.Owner != r.owner:
		owner = subjects.Any
	case rec.Sender != nil:
		owner = rec.Owner
	}
	return delivery.History(ctx, s.bus, s.address(owner), p.JobID, rec.Steps())
}

func (s *Sidecar) adopt(ctx context.Context, r *request, p *codec.AdoptParams) (*codec.AdoptReply, error) {
	var err error
	if p.From != "" && p.From != r.owner {
		err = s.adoptFrom(ctx, r, p)
	} else {
		err = s.adoptOwn(ctx, r, p.JobID)
	}
	if err != nil {
		return nil, err
	}
	epoch := r.session.inbox.Epoch()
	s.runner.Adopted(p.JobID, epoch)
	if rec, _ := s.runner.Get(p.JobID); rec.Remote && rec.Runner != "" && !rec.Status.Ended() {
		// Its messages follow it only if its runner knows. Its result does either way.
		_, _ = ask(ctx, s, rec.Runner, r.owner, protocol.OpAdopted, protocol.AdoptedParams{JobRef: p.JobRef, Epoch: epoch})
	}
	return &codec.AdoptReply{JobID: p.JobID, Session: r.owner, Epoch: epoch}, nil
}

func (s *Sidecar) adopted(_ context.Context, r *request, p *protocol.AdoptedParams) (*codec.None, error) {
	_, err := s.find(r, p.JobID)
	if err == nil && r.session == nil { // a session served here has its own ledger
		s.runner.Adopted(p.JobID, p.Epoch)
	}
	return &codec.None{}, err
}

func (s *Sidecar) adoptOwn(ctx context.Context, r *request, id string) error {
	s.flush(ctx, r.owner)
	rec, err := s.runner.Get(id)
	if err != nil || rec.Owner != r.owner { // a dead letter can outlive its job's record
		dead, err := s.letter(ctx, r.owner, id)
		if dead == nil {
			return cmp.Or(err, store.NoSuchJob(id))
		}
		rec = store.Record{Epoch: dead.Epoch}
	}
	return r.session.inbox.Adopt(ctx, id, rec.Epoch)
}

func (s *Sidecar) letter(ctx context.Context, owner, id string) (*codec.DeadLetter, error) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	return delivery.FindDeadLetter(ctx, s.bus, s.address(owner), id)
}

func (s *Sidecar) adoptFrom(ctx context.Context, r *request, p *codec.AdoptParams) error {
	if !r.operator || !s.bus.Permissions.Operator() {
		return forOperators("from")
	}
	from, err := delivery.Locate(ctx, s.bus, p.From)
	if err != nil {
		return err
	}
	move := protocol.ReassignParams{JobRef: p.JobRef, From: from, To: r.owner, Epoch: r.session.inbox.Epoch()}
	dead, err := s.letter(ctx, from, p.JobID)
	if err != nil {
		return err
	}
	runner := subjects.Host(from)
	move.Taken = dead != nil
	if move.Taken {
		if err := r.session.inbox.TakeOver(ctx, from, *dead); err != nil {
			return err
		}
		runner = dead.Result.Runner
	}
	var job *codec.Job
	if rec, unknown := s.runner.Get(p.JobID); unknown == nil && !rec.Remote {
		_, err = s.reassign(ctx, r, &move)
	} else if job, err = ask(ctx, s, runner, subjects.Operator, protocol.OpReassign, move); err == nil {
		if err = r.session.inbox.Assign(ctx, job.ID, delivery.Assignee{Runner: codec.OrZero(job.Runner)}); err == nil {
			_, err = s.runner.NoteJob(r.owner, *job, nil, true)
		}
	}
	switch {
	case move.Taken: // the result has moved; a runner that is gone has only its output
		return nil
	case codec.NotFound.Is(err), codec.Unavailable.Is(err):
		return codec.NotFound.Errorf("session %s has no dead letter %.64q, and no live sidecar of it runs that job", p.From, p.JobID)
	}
	return err
}

func (s *Sidecar) reassign(ctx context.Context, _ *request, p *protocol.ReassignParams) (*codec.Job, error) {
	rec, err := s.runner.Get(p.JobID)
	if rec = s.refreshUnstarted(ctx, rec); err == nil && unstarted(rec) && !rec.Status.Ended() {
		return nil, codec.InvalidArgument.Errorf("%s is still in pool %s; it can be adopted once it runs", rec.ID, rec.Pool)
	} else if err == nil && rec.Remote {
		job, err := ask(ctx, s, rec.Runner, subjects.Operator, protocol.OpReassign, *p)
		if err != nil {
			return nil, err
		}
		return job, s.runner.DropNote(rec.ID)
	}
	p.From, p.To = s.ownerAt(p.From), s.ownerAt(p.To)
	// Told first, so that a crash in between leaves nobody waiting for a job that has gone.
	if err == nil && rec.Owner == p.From && !rec.Status.Ended() {
		if err := s.tellOfAdoption(ctx, rec, p.To); err != nil {
			return nil, err
		}
	}
	rec, err = s.runner.Reassign(*p)
	return new(rec.Job()), err
}

// tellOfAdoption sends a job's owner a message in place of the result that it will not get.
func (s *Sidecar) tellOfAdoption(ctx context.Context, job store.Record, newOwner string) error {
	message := store.Record{
		ID:     s.newID(ids.MessagePrefix, job.Owner, &codec.StartParams{}),
		Owner:  job.Owner,
		Epoch:  job.LatestEpoch(),
		Keys:   []string{fmt.Sprintf("adopted/%s/%s/%s", job.ID, job.Owner, newOwner)},
		Sender: &codec.Sender{From: s.cfg.Session, Epoch: s.root.inbox.Epoch()},
	}
	if job.Daemon != nil {
		message.Epoch = protocol.CurrentEpoch
	}
	text := fmt.Sprintf("An operator has given %s (%s) to session %s. Nothing more of it will come to this session.",
		job.ID, job.Description, subjects.Name(newOwner))
	_, err := s.runner.Send(ctx, message, text)
	s.flush(ctx, job.Owner)
	return err
}
