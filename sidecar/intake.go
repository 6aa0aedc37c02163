package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/subjects"
)

// This file is a runner's side of a pool.

// putBack is how long a job that cannot be settled now stays out of the queue.
const putBack = 2 * time.Second

// hand is the jobs that pools have proposed, and that are not yet settled.
type hand struct {
	mu      sync.Mutex
	count   int
	emptied chan struct{} // closed when one is settled
}

func (s *Sidecar) joinPools(ctx context.Context) (err error) {
	s.hand.emptied = make(chan struct{})
	if len(s.cfg.Settings.Pool) == 0 {
		return nil
	}
	if _, err = s.homeToken(); err != nil { // no job can be claimed without it
		return err
	}
	for _, name := range s.cfg.Settings.Pool {
		queues, err := pool.Join(ctx, s.bus, name)
		if err != nil {
			return err
		}
		for _, queue := range queues {
			s.calls.run(func() { s.servePool(queue) })
		}
	}
	if s.bus.Permissions.Guarded && !s.bus.HasQueued() {
		s.log.Error("these credentials cannot take the jobs that sessions with newer ones queue; make new ones with `jobcar fleet creds`")
	}
	return nil
}

// awaitLoad returns once the load, with the jobs in hand, is as wanted. It reports
// false if ctx ends first.
func (s *Sidecar) awaitLoad(ctx context.Context, wanted func(load runner.Load, inHand int) bool) bool {
	for ctx.Err() == nil {
		s.hand.mu.Lock()
		load, relieved := s.runner.Load()
		met := wanted(load, s.hand.count)
		emptied := s.hand.emptied
		s.hand.mu.Unlock()
		if met {
			return true
		}
		select {
		case <-relieved:
		case <-emptied:
		case <-ctx.Done():
		}
	}
	return false
}

// hasRoom reports whether one more job from a pool could start at once.
func (s *Sidecar) hasRoom(load runner.Load, inHand int) bool {
	return load.Pooled+inHand < s.cfg.Settings.PoolJobs && load.Running+load.Queued+inHand < s.cfg.Settings.MaxJobs
}

func (s *Sidecar) servePool(queue *pool.Queue) {
	for s.awaitLoad(s.intake, s.hasRoom) {
		err := s.runner.MakeRoomFor(s.intake, 0)
		if err == nil {
			var proposal pool.Message
			if proposal, err = queue.Next(s.intake); err == nil {
				s.pickUp(proposal)
			}
		}
		if err != nil && s.intake.Err() == nil {
			s.log.Warn("cannot take a job from a pool", "error", err)
			s.pause(putBack)
		}
	}
}

// pickUp settles a proposal in the background. An answer that is lost only makes
// the queue propose the job again.
func (s *Sidecar) pickUp(proposal pool.Message) {
	s.hand.mu.Lock()
	defer s.hand.mu.Unlock()
	if load, _ := s.runner.Load(); !s.hasRoom(load, s.hand.count) || s.intake.Err() != nil { // it has filled up while it waited
		_ = proposal.Nak()
		return
	}
	s.hand.count++
	s.calls.run(func() {
		if err := s.take(s.life, proposal); err == nil {
			fault.At(fault.PoolJobStarted)
			_ = proposal.Done(s.life)
		} else if _ = proposal.NakWithDelay(putBack); !errors.Is(err, errSpokenFor) && s.life.Err() == nil {
			s.log.Warn("cannot take a job from a pool", "error", err)
		}
		s.hand.mu.Lock()
		defer s.hand.mu.Unlock()
		close(s.hand.emptied)
		s.hand.count -= 1
		s.hand.emptied = make(chan struct{})
	})
}

var errSpokenFor = errors.New("another runner has claimed it, and may not have started it")

// isFromCaller tells a job, however malformed, from the empty message that erases
// one, and from a reply of the server's that somebody has aimed at the queue.
func isFromCaller(body []byte) bool {
	var reply struct {
		Type                           string
		Stream, Error, Server, Command json.RawMessage
	}
	if json.Unmarshal(body, &reply) != nil || reply.Command != nil {
		return len(body) > 0
	}
	return reply.Stream == nil && reply.Error == nil && reply.Server == nil && !strings.HasPrefix(reply.Type, "io.nats.")
}

// take returns nil once the queue can let go of the job.
func (s *Sidecar) take(ctx context.Context, proposal pool.Message) error {
	if !isFromCaller(proposal.Data()) {
		return nil
	}
	var p protocol.PoolParams
	refusal := protocol.Bind(proposal.Data(), s.cfg.Settings.MaxDepth, &p)
	r, unfit := s.requestFrom(proposal.Job.Caller, proposal.Headers().Get(subjects.ForHeader))
	if unfit != nil {
		s.log.Warn("dropping a job from a pool, which has no owner to tell", "subject", proposal.Subject(), "error", unfit)
		return nil
	}
	if refusal == nil && p.Command == "" {
		refusal = codec.InvalidArgument.Errorf("command is required")
	}
	if err := s.settleEpoch(ctx, r, proposal, &p); err != nil {
		return err
	}
	token, err := s.homeToken() // tells this runner's claims from those of one that had its name
	if err != nil {
		return err
	}
	job, err := s.identify(ctx, r, proposal, &p, token)
	if err != nil || job.ID == "" {
		return err
	}
	if rec, err := s.runner.Get(job.ID); err == nil && (!rec.Remote || rec.Owner != r.owner || rec.Status.Ended()) {
		_, _, err := s.runner.Known(ctx, rec.Keys) // it is safe only once it has started
		return err
	}
	claim, err := pool.TryClaim(ctx, s.bus, job, pool.Claim{By: s.cfg.Session, Home: token}, s.claimRetention())
	switch {
	case err != nil:
		return err
	case claim.Withdrawn != "" || time.Since(claim.At) > s.cfg.Settings.LostAfter: // its owner has given it up
		return nil
	case claim.By != s.cfg.Session:
		return errSpokenFor
	}
	fault.At(fault.PoolJobClaimed)

	// The holder is the key by which a second proposal finds the same job.
	p.Pool = job.Pool
	p.RequestID = ""
	p.Holder = job.ID
	r.pooled = true
	p.Trace(proposal.Headers().Get(subjects.TraceHeader))
	submitted := &protocol.SubmitParams{StartParams: p.StartParams, JobID: job.ID, Epoch: p.Epoch, Depth: p.Depth}
	switch waited := claim.At.Sub(proposal.QueuedAt); {
	case claim.Home != token:
		return s.refuse(ctx, r, submitted, codec.Outcome{Cause: codec.Lost, Detail: "its runner took it while it had another home; it was not run again"})
	case p.QueueTimeoutMS != 0 && waited >= protocol.Millis(p.QueueTimeoutMS):
		return s.refuse(ctx, r, submitted, untaken(job.Pool, waited))
	case refusal == nil && p.StdinHeld:
		submitted.StdinFile, refusal = s.fetchStdin(ctx, job)
	}
	if refusal == nil {
		_, refusal = s.accept(ctx, r, submitted)
	}
	if refusal == nil || ctx.Err() != nil {
		return refusal
	}
	return s.refuse(ctx, r, submitted, codec.Outcome{Cause: codec.SpawnFailed, Detail: s.cfg.Session + " refused it: " + refusal.Error()})
}

// refuse ends a job that will not be started. What it brought may be the reason.
func (s *Sidecar) refuse(ctx context.Context, r *request, p *protocol.SubmitParams, outcome codec.Outcome) error {
	const utf8Bytes = 4
	p.Description = screen.Head(p.Description, int(s.cfg.Settings.MaxDescription)/utf8Bytes)
	p.Args = nil
	p.AgentID = ""
	if !ids.IsTraceparent(p.Traceparent) {
		p.Traceparent = ""
	}
	return s.runner.Refuse(ctx, s.newRecord(r, p, requestKeys(r.owner, 0, "", p.Holder)), outcome)
}

// settleEpoch gives an epoch to a job that a hub has queued by itself.
func (s *Sidecar) settleEpoch(ctx context.Context, r *request, proposal pool.Message, p *protocol.PoolParams) error {
	if p.Epoch != 0 {
		return nil
	}
	card, err := delivery.ReadSessionInfo(ctx, s.bus, s.address(r.owner))
	// One that was queued before this conversation began keeps epoch 0, and ends as a dead letter.
	if card.Epoch <= epoch.First || card.Since <= proposal.QueuedAt.UnixMilli() {
		p.Epoch = max(card.Epoch, epoch.First)
	}
	return err
}

// identify gives an id to a job that a hub has queued by itself. It returns the zero
// Job if the queue can let go of it.
func (s *Sidecar) identify(ctx context.Context, r *request, proposal pool.Message, p *protocol.PoolParams, token string) (pool.Job, error) {
	job := proposal.Job
	if ids.IsJob(p.JobID) && !ids.IsDaemon(p.JobID) {
		job.ID = p.JobID
		return job, nil
	}
	if keys := requestKeys(r.owner, p.Epoch, p.RequestID, ""); keys != nil {
		job.ID = ids.JobFromKey(job.Pool + "/" + keys[0])
	}
	newID := func() string { return s.newID(ids.JobPrefix, r.owner, &codec.StartParams{Pool: job.Pool}) }
	claim, err := pool.Name(ctx, s.bus, job, pool.Claim{By: s.cfg.Session, Home: token, MessageID: proposal.Job.ID}, s.claimRetention(), newID)
	switch {
	case err != nil:
		return job, err
	case !ids.IsJob(claim.Named): // the claim is on the job itself
		return job, nil
	case claim.MessageID != proposal.Job.ID: // its request_id makes it a repeat
		return pool.Job{}, nil
	case claim.By == s.cfg.Session:
		job.ID = claim.Named
		return job, nil
	case time.Since(claim.At) > s.cfg.Settings.LostAfter:
		return pool.Job{}, nil
	}
	return job, errSpokenFor
}

func (s *Sidecar) fetchStdin(ctx context.Context, job pool.Job) (string, error) {
	var stdin strings.Builder
	for stdin.Len() <= int(s.cfg.Settings.MaxStdin) { // past that, the start names the limit
		piece, err := ask(ctx, s, job.Caller, s.cfg.Session, protocol.OpStdin, protocol.StdinParams{JobRef: codec.JobRef{JobID: job.ID}, Offset: int64(stdin.Len())})
		if err != nil {
			return "", codec.Unavailable.Errorf("its stdin_file cannot be fetched: %v", err)
		}
		stdin.Write(piece.Data)
		if len(piece.Data) == 0 || piece.NextOffset >= piece.Size {
			break
		}
	}
	return stdin.String(), nil
}
