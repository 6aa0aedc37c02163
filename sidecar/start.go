package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// forever is the timeout of a foreground start.
const forever = 100 * 365 * 24 * time.Hour

func (s *Sidecar) start(ctx context.Context, r *request, p *codec.StartParams) (*codec.StartReply, error) {
	tag, err := s.epochOf(ctx, r.owner)
	if err != nil {
		return nil, err
	}
	id := s.newID(ids.JobPrefix, r.owner, p)
	if !p.Background && r.session != nil {
		// From before the job exists, or a follower could be given its result first.
		defer r.session.inbox.Reserve(id, p.Holder, r.op).Close()
	}
	rec, err := s.accept(ctx, r, &protocol.SubmitParams{StartParams: *p, JobID: id, Epoch: tag})
	if err != nil {
		return nil, err
	}
	if p.Background {
		return &codec.StartReply{Job: view(r, rec), JobID: rec.ID}, nil
	}
	r.started(rec.ID)
	patience := forever.Milliseconds()
	if p.BackgroundAfterMS > 0 { // counted from the first call, if this is a repeat
		patience = p.BackgroundAfterMS - max(0, time.Now().UnixMilli()-rec.AcceptedAt)
	}
	ended, err := s.wait(ctx, r, &codec.WaitParams{JobRef: codec.JobRef{JobID: rec.ID}, TimeoutMS: &patience, Claim: p.Claim})
	if err != nil {
		return nil, err
	}
	if ended.TimedOut {
		_, err = s.runner.Background(rec.ID)
		ended.Job.Background = true
		if err != nil { // its result goes to the inbox all the same
			s.log.Warn("cannot record that a job is in the background", "job", rec.ID, "error", err)
		}
	}
	return &codec.StartReply{Job: ended.Job, JobID: rec.ID, Taken: ended.Taken}, nil
}

// submit takes a job whose id and epoch its owner's sidecar has chosen.
func (s *Sidecar) submit(ctx context.Context, r *request, p *protocol.SubmitParams) (*codec.Job, error) {
	if r.session != nil || p.On != "" || p.Pool != "" {
		return nil, codec.InvalidArgument.Errorf("submit is for another session's sidecar; use start")
	}
	// A repeat finds the same job by this key, and like the first is answered only
	// once the job has started. Until then a crash would undo it.
	p.Holder = p.JobID
	if rec, err := s.runner.Get(p.JobID); err == nil && !slices.Contains(rec.Keys, requestKeys(r.owner, 0, "", p.Holder)[0]) {
		return nil, codec.InvalidArgument.Errorf("job_id %s is taken", p.JobID)
	}
	rec, err := s.accept(ctx, r, p)
	return new(rec.Job()), err
}

// epochOf returns the epoch in which a session is now, wherever it is served.
func (s *Sidecar) epochOf(ctx context.Context, name string) (uint64, error) {
	if open := s.served(name); open != nil {
		return open.inbox.Epoch(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	card, err := delivery.ReadSessionInfo(ctx, s.bus, s.address(name))
	return max(card.Epoch, epoch.First), err
}

type seriesKey struct{ prefix, on, pool string }

// newID keeps a series for each owner, so that the ids which it sees have no gaps,
// and for each place that p sends a job to, so that an id says who may answer for it.
func (s *Sidecar) newID(prefix, owner string, p *codec.StartParams) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.series[owner] == nil {
		s.series[owner] = map[seriesKey]*ids.Series{}
	}
	key := seriesKey{prefix, p.On, p.Pool}
	if s.series[owner][key] == nil {
		s.series[owner][key] = ids.NewSeries(prefix)
	}
	return s.series[owner][key].Next()
}

// accept returns a job that has started or is queued, or a daemon that has had
// its time to be ready.
func (s *Sidecar) accept(ctx context.Context, r *request, p *protocol.SubmitParams) (store.Record, error) {
	rec, err := s.admit(ctx, r, p)
	switch {
	case err != nil:
		return rec, err
	case (rec.Daemon == nil) != (p.Daemon == nil):
		return rec, codec.InvalidArgument.Errorf("request_id already names %s in this conversation", rec.ID)
	case rec.Daemon != nil:
		return s.runner.Answer(ctx, rec.ID)
	}
	return rec, nil
}

func (s *Sidecar) admit(ctx context.Context, r *request, p *protocol.SubmitParams) (store.Record, error) {
	if r.socket != nil && p.Pool == "" && cmp.Or(p.On, s.cfg.Session) == s.cfg.Session {
		if err := s.runner.CheckState(ctx, p.Caller); err != nil {
			return store.Record{}, err // before its upload is used up
		}
	}
	if upload := p.StdinUpload; upload != "" {
		defer func() {
			if ctx.Err() == nil { // else the client may be about to ask again
				_ = os.Remove(s.uploadFile(r, upload))
			}
		}()
	}
	keys := requestKeys(r.owner, p.Epoch, p.RequestID, p.Holder)
	known, found, err := s.runner.Known(ctx, keys)
	cutShort := found && known.Runner == "" && known.Status == codec.Queued && !known.Submitted && known.Pool == p.Pool
	if err != nil || found && !cutShort {
		return known, err
	}
	if err := cmp.Or(s.checkIntake(r, &p.StartParams), s.checkPayload(r, &p.StartParams)); err != nil {
		return store.Record{}, err
	} else if cutShort {
		return s.enqueue(ctx, r, *p, known)
	}
	rec := s.newRecord(r, p, keys)
	if above := s.ownJob(r); above.Status.Ended() {
		return rec, sessionEnded(r.owner)
	} else if above.ID != "" {
		rec.Depth = above.Depth + 1
	}
	if limit := s.cfg.Settings.MaxNesting; rec.Depth >= limit {
		return rec, codec.ResourceExhausted.Errorf("jobs are nested %d deep, which is the limit (max_nesting)", limit)
	}
	// The runner keeps an agent id unique in its epoch, and knows a repeat. A
	// conversation may have had several epochs, and several runners.
	if other, taken := s.agent(r.owner, r.epochs(), p.AgentID); taken && other.ID != p.JobID && (other.Epoch != p.Epoch || other.Runner != cmp.Or(p.On, s.cfg.Session)) {
		return rec, s.runner.CheckAgentID(r.owner, other.Epoch, p.AgentID)
	}
	if p.On != "" && p.On != s.cfg.Session {
		p.Depth = rec.Depth
		return s.send(ctx, r, *p, keys)
	} else if p.Pool != "" && !r.pooled {
		return s.enqueue(ctx, r, *p, rec)
	}
	input := runner.Input{Stdin: p.StdinFile, Schema: string(p.Schema), Function: r.function}
	if p.PTY {
		if err := keeper.CheckTerminalScript(p.StdinFile); err != nil {
			return rec, fmt.Errorf("stdin_file: %w", err)
		}
	}
	if r.function == nil {
		if rec.Dir, err = s.workingDir(&p.StartParams); err != nil {
			return rec, err
		}
		input.Inherited = s.inherited(&rec, &p.StartParams)
	}
	return s.runner.Start(ctx, rec, input)
}

// checkIntake refuses a job that this sidecar is not to take on.
func (s *Sidecar) checkIntake(r *request, p *codec.StartParams) error {
	switch {
	case r.pooled:
	case r.session != nil:
		if bytes, _ := r.session.inbox.Backlog(); bytes > int(s.cfg.Settings.MaxPending) {
			return codec.ResourceExhausted.Errorf("this session has %s of unconsumed results and dead letters, over the limit of %s (max_pending); "+
				"take them with `jobcar inbox`, or see `jobcar dead list`", settings.Bytes(bytes), s.cfg.Settings.MaxPending)
		}
	case p.On != "" && p.On != s.cfg.Session:
		return codec.InvalidArgument.Errorf("on: send the request to %s itself", p.On)
	case p.Pool != "":
		return codec.InvalidArgument.Errorf("pool: publish the job on %s", subjects.Pool(p.Pool, subjects.Host(r.owner)))
	case s.intake.Err() != nil:
		return codec.Unavailable.Errorf("%s is draining, and takes no more jobs", s.cfg.Session)
	}
	return nil
}

func (s *Sidecar) newRecord(r *request, p *protocol.SubmitParams, keys []string) store.Record {
	return store.Record{
		ID: p.JobID, Owner: r.owner, Ownerless: r.ownerless, Epoch: p.Epoch, Keys: keys, Runner: s.cfg.Session, Pool: p.Pool, Depth: p.Depth,
		Description: p.Description, Command: p.Command, Args: p.Args, Shell: s.shell, User: s.user, Trace: p.Traceparent,
		Background: p.Background, MaxDurationMS: p.MaxDurationMS, Type: p.Type, AgentID: p.AgentID, Strict: p.SchemaMode == "strict",
		PTY: p.PTY, OpenStdin: p.Stdin, Daemon: newDaemon(p), Sandbox: p.Caller.Confinement(),
	}
}

// requestKeys returns the keys by which a repeat finds what it made. A request_id
// holds within its epoch. A holder names one call, whenever it is sent again.
func requestKeys(owner string, epoch uint64, requestID, holder string) (keys []string) {
	if requestID != "" {
		keys = append(keys, fmt.Sprintf("%s/%d/%s", owner, epoch, requestID))
	}
	if holder != "" {
		keys = append(keys, owner+"/call/"+holder)
	}
	return keys
}
