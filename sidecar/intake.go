package sidecar

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/subjects"
)

// This file is a runner's side of a pool.

// putBack is how long a job that cannot be settled now stays out of the queue.
const putBack = 2 * time.Second

func (s *Sidecar) joinPools(ctx context.Context) error {
	for _, name := range s.cfg.Settings.Pool {
		queue, err := pool.Join(ctx, s.bus, name)
		if err != nil {
			return err
		}
		s.calls.run(func() { s.servePool(queue) })
	}
	return nil
}

// room reports whether a pool's job could start at once, and when to ask again.
func (s *Sidecar) room() (bool, <-chan struct{}) {
	load, relieved := s.runner.Load()
	return load.Pooled < s.cfg.Settings.PoolJobs && load.Running+load.Queued < s.cfg.Settings.MaxJobs, relieved
}

func (s *Sidecar) servePool(queue *pool.Queue) {
	for s.intake.Err() == nil {
		if free, relieved := s.room(); !free {
			select {
			case <-relieved:
			case <-s.intake.Done():
			}
			continue
		}
		proposal, err := queue.Next(s.intake)
		if err == nil {
			err = s.consider(proposal)
		}
		if err != nil && s.intake.Err() == nil {
			s.log.Warn("cannot take a job from a pool", "error", err)
			s.pause(putBack)
		}
	}
}

var errSpokenFor = errors.New("another runner has claimed it, and may not have started it")

// consider answers the queue about one job.
func (s *Sidecar) consider(proposal pool.Proposal) error {
	s.taking.Lock()
	defer s.taking.Unlock()
	if free, _ := s.room(); !free || s.intake.Err() != nil { // it has filled up while it waited
		return proposal.Nak()
	}
	err := s.runner.MakeRoomFor(s.life, 0)
	if err == nil {
		err = s.take(s.life, proposal)
	}
	if errors.Is(err, errSpokenFor) {
		return proposal.NakWithDelay(putBack)
	} else if err != nil {
		return errors.Join(err, proposal.Nak())
	}
	fault.At(fault.PoolJobStarted)
	return proposal.Ack() // if that is lost, the job comes again and is known
}

// take returns nil once the queue can let go of the job.
func (s *Sidecar) take(ctx context.Context, proposal pool.Proposal) error {
	var p codec.PoolParams
	refusal := codec.Bind(proposal.Data(), s.cfg.Settings.MaxDepth, &p)
	r, unfit := s.requestFrom(proposal.Job.Caller, proposal.Headers().Get(subjects.ForHeader))
	// What the server can be made to send here by itself has no command.
	if unfit != nil || p.Command == "" {
		s.log.Warn("dropping what is not a job from a pool", "subject", proposal.Subject(), "error", cmp.Or(unfit, refusal))
		return nil
	}
	job, err := s.identify(ctx, r, proposal, &p)
	if err != nil {
		return err
	}
	if rec, err := s.runner.Get(job.ID); err == nil && (!rec.Remote || rec.Owner != r.owner || rec.Status.Ended()) {
		return nil
	}
	claim, err := pool.Stake(ctx, s.bus, job, pool.Claim{By: s.cfg.Session}, s.claimRetention())
	switch {
	case err != nil:
		return err
	case claim.Withdrawn != "" || time.Since(claim.At) > s.cfg.Settings.LostAfter: // its owner has given it up
		return nil
	case claim.By != s.cfg.Session:
		return errSpokenFor
	}
	fault.At(fault.PoolJobClaimed)

	p.Pool, p.RequestID, p.Holder, r.pooled = job.Pool, "", "", true
	p.Trace(proposal.Headers().Get(subjects.TraceHeader))
	submitted := &codec.SubmitParams{StartParams: p.StartParams, JobID: job.ID, Epoch: p.Epoch, Depth: p.Depth}
	outcome := untaken(job.Pool, claim.At.Sub(proposal.QueuedAt))
	if p.QueueTimeoutMS == 0 || claim.At.Sub(proposal.QueuedAt) < codec.Millis(p.QueueTimeoutMS) {
		if refusal == nil && p.StdinHeld {
			submitted.StdinFile, refusal = s.fetchStdin(ctx, job)
		}
		if refusal == nil {
			_, refusal = s.accept(ctx, r, submitted)
		}
		if _, unknown := s.runner.Get(job.ID); refusal == nil || ctx.Err() != nil || unknown == nil && r.session == nil {
			return refusal
		}
		outcome = codec.Outcome{Cause: codec.SpawnFailed, Detail: s.cfg.Session + " refused it: " + refusal.Error()}
	}
	submitted.Description, submitted.Args, submitted.AgentID = screen.Head(p.Description, int(s.cfg.Settings.MaxDescription)/4), nil, ""
	if !codec.IsTraceparent(p.Traceparent) {
		submitted.Traceparent = ""
	}
	return s.runner.Refuse(ctx, s.newRecord(r, submitted, nil), outcome)
}

// identify gives a job that a hub has queued by itself an id and an epoch.
func (s *Sidecar) identify(ctx context.Context, r *request, proposal pool.Proposal, p *codec.PoolParams) (pool.Job, error) {
	if p.Epoch == 0 {
		card, err := delivery.ReadCard(ctx, s.bus, s.address(r.owner))
		if err != nil {
			return pool.Job{}, err
		}
		// One that was queued before this conversation began keeps epoch 0, and ends as a dead letter.
		if card.Epoch <= epoch.First || card.Since <= proposal.QueuedAt.UnixMilli() {
			p.Epoch = max(card.Epoch, epoch.First)
		}
	}
	job := proposal.Job
	if codec.IsJobID(p.JobID) && !codec.IsDaemonID(p.JobID) {
		job.ID = p.JobID
	} else if keys := requestKeys(r.owner, p.Epoch, p.RequestID, ""); keys != nil {
		job.ID = codec.JobIDOf(job.Pool + "/" + keys[0])
	}
	return job, nil
}

func (s *Sidecar) fetchStdin(ctx context.Context, job pool.Job) (string, error) {
	var stdin strings.Builder
	for stdin.Len() <= int(s.cfg.Settings.MaxStdin) { // past that, the start names the limit
		piece, err := ask(ctx, s, job.Caller, s.cfg.Session, codec.OpStdin, codec.StdinParams{JobRef: codec.JobRef{JobID: job.ID}, Offset: int64(stdin.Len())})
		if err != nil {
			return "", codec.Unavailable.Errorf("its stdin_file cannot be fetched: %v", err)
		}
		if stdin.Write(piece.Data); len(piece.Data) == 0 || piece.NextOffset >= piece.Size {
			break
		}
	}
	return stdin.String(), nil
}
