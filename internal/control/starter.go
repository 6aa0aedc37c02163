// Package control starts and stops jobs, wherever they run. It checks a start against
// the sidecar's limits, and hands it to the local runner, to another sidecar, or to a pool.
//
// Every job comes through Starter.Start: from a request, from a pool, or from a program
// that embeds the sidecar. What always holds: a repeated start returns the first one's
// job, and runs nothing.
package control

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"unicode/utf8"

	"golang.org/x/sync/singleflight"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/checkouts"
	"github.com/jobcar/jobcar/internal/deferred"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/seal"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
)

// Config describes a Starter.
type Config struct {
	Settings    *settings.Settings
	Sessions    *session.Registry
	Table       *jobtable.Table
	Runner      *runner.Runner
	Tracker     *remote.Tracker
	Deferred    *deferred.Driver
	Stopper     *Stopper
	Manager     *session.Manager
	Disk        *retention.Disk
	Uploads     *Uploads
	Attachments *Attachments
	Checkouts   *checkouts.Service
	Environment *Environment
	Keyring     seal.Keyring
	// Accepting ends when the sidecar drains, and takes no more jobs from other sessions.
	Accepting context.Context
}

// Starter is safe for concurrent use.
type Starter struct {
	cfg  Config
	name string // the sidecar's session

	dropping singleflight.Group // by job; see DropEarlierAttempt
}

// NewStarter returns a Starter.
func NewStarter(cfg Config) *Starter { return &Starter{cfg: cfg, name: cfg.Sessions.Name()} }

// Source is the way that a start has come.
type Source int

// The sources.
const (
	FromBus     Source = iota
	FromSocket         // only these may describe their Caller
	FromPool           // this sidecar has claimed it
	FromProgram        // the program that embeds the sidecar
)

// Request is a start whose id and epoch have been chosen.
type Request struct {
	protocol.SubmitParams
	From   session.Requester
	Source Source
	// Function, if set, is run in place of the command.
	Function runner.Function
	// Lease is set if a worker of this sidecar has taken the job from its pool.
	Lease *job.Lease
	// KeepUploads is for starts that share their uploads. The caller removes those after the last.
	KeepUploads bool
	// InputSaved is for a process that is to run here, and whose input the caller has on disk.
	// See runner.Runner.Enqueue.
	InputSaved bool

	addedUploads []string // see Attachments.Add
	// releases let go of the shared inputs that are held until the job has a record.
	releases []func()
}

func (r *Request) release() {
	for _, release := range r.releases {
		release()
	}
}

// ErrCallerOnBus refuses a request from the bus that describes a local caller.
var ErrCallerOnBus = &codec.Error{Code: codec.InvalidArgument, Message: `unknown parameter "caller"`}

// Start returns a job that has started or is queued, or a daemon that has had its time
// to become ready.
func (s *Starter) Start(ctx context.Context, req Request) (job.Record, error) {
	rec, err := s.startOnce(retention.ForGroup(ctx, req.Group), &req)
	// After `unavailable` the job may run all the same, and other starts may share kept uploads.
	if err != nil && !codec.Unavailable.Is(err) && !req.KeepUploads {
		s.cfg.Attachments.Stored.Discard(req.From.Owner, req.Bodies())
	}
	if err != nil && !codec.Unavailable.Is(err) && len(req.Attached) > 0 {
		s.removeUnusedAttachments(req.JobID)
	}
	switch {
	case err != nil:
		return rec, err
	case rec.IsDaemon() != (req.Daemon != nil):
		return rec, codec.InvalidArgument.Errorf("request_id already names %s in this conversation", rec.ID)
	case rec.IsDaemon():
		return s.cfg.Runner.AwaitDaemon(ctx, rec.ID)
	}
	return rec, nil
}

// startOnce returns the job of an earlier copy of the request, or else starts one.
func (s *Starter) startOnce(ctx context.Context, req *Request) (job.Record, error) {
	misdirected := s.RouteAgent(req) // a repeat is answered even so
	if req.Caller != nil && s.wrapperFor(req) != "" {
		req.Caller = withoutState(req.Caller)
	}
	// This comes before the upload is used up, since the client asks again with a spawner.
	if req.Source == FromSocket && req.Pool == "" && s.runnerOf(req) == s.name {
		if err := s.cfg.Runner.CheckCaller(ctx, req.Caller); err != nil {
			return job.Record{}, err
		}
	}
	uploads := req.Uploads()
	defer func() {
		s.cfg.Uploads.Remove(req.From.Owner, req.addedUploads...)
		req.release()
		if ctx.Err() == nil && !req.KeepUploads { // else the client may be about to ask again
			s.cfg.Uploads.Remove(req.From.Owner, uploads...)
		}
	}()
	if err := s.DropEarlierAttempt(ctx, req.From.Owner, req.JobID, req.Attempt); err != nil {
		return job.Record{}, err
	}
	if req.RequestID != "" && req.From.Owner == s.name { // the first copy may have gone to another home
		select {
		case <-s.cfg.Tracker.Restored():
		case <-ctx.Done():
			return job.Record{}, ctx.Err()
		}
	}
	keys := job.RequestKeys(req.From.Owner, req.Epoch, req.RequestID, req.Holder)
	known, found, err := s.cfg.Runner.FindStarted(ctx, keys)
	neverQueued := found && !known.Deferred && known.Runner == "" && known.Status == codec.Queued && !known.Submitted && known.Pool == req.Pool
	if err != nil || (found && !neverQueued) {
		return known, err
	}
	if misdirected != nil {
		return job.Record{}, misdirected
	}
	if err := s.checkAdmission(req); err != nil {
		return job.Record{}, err
	}
	if err := s.unseal(req); err != nil {
		return job.Record{}, err
	}
	if err := s.checkPayload(req); err != nil {
		return job.Record{}, err
	}
	if neverQueued { // the first copy was cut short on its way to the pool
		if err := s.storeInputs(ctx, req); err != nil {
			return job.Record{}, err
		}
		return s.cfg.Tracker.Enqueue(ctx, req.From.Session, req.StartRequest, known)
	}
	if err := s.checkNesting(req); err != nil {
		return job.Record{}, err
	}
	if err := s.checkAgentID(req); err != nil {
		return job.Record{}, err
	}
	if err := s.storeInputs(ctx, req); err != nil {
		return job.Record{}, err
	}
	if rec, handled, err := s.deferIfNeeded(ctx, req, keys); handled {
		return rec, err
	}
	return s.dispatch(ctx, req, keys)
}

// dispatch gives a job to another sidecar, to a pool, or to the local runner.
func (s *Starter) dispatch(ctx context.Context, req *Request, keys []string) (job.Record, error) {
	switch {
	case s.runnerOf(req) != s.name:
		return s.cfg.Tracker.Send(ctx, req.From.Session, req.SubmitParams, keys)
	case req.Pool != "" && req.Source != FromPool:
		return s.cfg.Tracker.Enqueue(ctx, req.From.Session, req.StartRequest, s.newRecord(req, keys))
	default:
		rec, err := s.startHere(ctx, req, s.newRecord(req, keys))
		if err == nil {
			s.cfg.Tracker.NoteLocalJob(rec)
		}
		return rec, err
	}
}

// removeUnusedAttachments removes what was put among the files of a job that was then refused.
func (s *Starter) removeUnusedAttachments(id string) {
	if _, err := s.cfg.Table.Get(id); codec.NotFound.Is(err) {
		_ = os.RemoveAll(s.cfg.Uploads.Dir.Job(id).Scratch(home.AttachedDir)) // or else a later sweep does
	}
}

// storeInputs makes all that a job is given durable. After it, the request can be saved and started again.
func (s *Starter) storeInputs(ctx context.Context, req *Request) error {
	runsHere := s.runnerOf(req) == s.name && (req.Pool == "" || req.Source == FromPool)
	if err := s.attachSnapshot(ctx, req, runsHere, req.JobID); err != nil {
		return err
	}
	return s.cfg.Attachments.store(ctx, req, runsHere)
}

func (s *Starter) runnerOf(req *Request) string { return cmp.Or(req.On, s.name) }

func (s *Starter) startHere(ctx context.Context, req *Request, rec job.Record) (job.Record, error) {
	rec, input, err := s.localInput(req, rec)
	if err == nil && req.Resume != "" {
		err = s.shareDir(&rec)
	}
	switch {
	case err != nil:
		return rec, err
	case req.InputSaved:
		return s.cfg.Runner.Enqueue(ctx, rec, input)
	}
	return s.cfg.Runner.Start(ctx, rec, input)
}

// localInput completes the record of a job that is to run here, and returns what the runner
// needs besides. It changes nothing.
func (s *Starter) localInput(req *Request, rec job.Record) (job.Record, runner.Input, error) {
	if req.Lease != nil {
		rec.Shell = ""
		rec.Lease = req.Lease
		rec.Lease.Input = req.Input
		rec.Lease.Schema = req.Schema
		return rec, runner.Input{}, nil
	}
	if req.PTY {
		if err := keeper.CheckTerminalInput(req.StdinFile); err != nil {
			return rec, runner.Input{}, fmt.Errorf("stdin_file: %w", err)
		}
	}
	if err := setWrapper(&rec.Spec, s.wrapperFor(req), &req.StartParams, req.Caller); err != nil {
		return rec, runner.Input{}, err
	}
	rec.SecretNames = namesOf(secretsOf(&req.StartParams, req.Caller))
	input := runner.Input{Stdin: req.StdinFile, Schema: string(req.Schema), Function: req.Function}
	if req.Function == nil {
		// A job from elsewhere has no directory that its files would belong in.
		rec.OwnDir = req.Resume == "" && (rec.Worktree || (rec.HasInputs() && req.Caller == nil && req.WorkingDir == ""))
		var agentSession string
		var err error
		if req.Resume != "" {
			if agentSession, err = s.resumeHere(&rec); err != nil {
				return rec, runner.Input{}, err
			}
		} else if rec.OwnDir {
			rec.KeepDir = rec.Agent != nil // for a later resume
			rec.Dir = rec.OwnDirIn(s.cfg.Uploads.Dir.Job(rec.ID))
		} else if rec.Dir, err = s.cfg.Environment.workingDir(req.WorkingDir, req.Caller); err != nil {
			return rec, runner.Input{}, err
		}
		input.Inherited = s.cfg.Environment.inherited(&rec, &req.StartParams, req.Caller)
		if rec.Agent != nil {
			if input.AgentTask, err = s.agentTask(req, &rec, input.Env, agentSession); err != nil {
				return rec, runner.Input{}, err
			}
		}
	}
	return rec, input, nil
}

func (s *Starter) newRecord(req *Request, keys []string) job.Record {
	rec := job.Record{
		ID:        req.JobID,
		Keys:      keys,
		Spec:      job.NewSpec(&req.StartParams, req.Caller.Confinement()),
		Ownership: job.Ownership{Owner: req.From.Owner, Ownerless: req.From.Ownerless, Epoch: req.Epoch, Depth: req.Depth},
		Placement: job.Placement{Runner: s.name, Pool: req.Pool},
	}
	rec.Attempt = req.Attempt
	rec.Shell = s.cfg.Environment.shell
	rec.User = s.cfg.Environment.user
	rec.Attached = withoutContent(req.Attached)
	if req.From.Session != nil { // its owner is served here
		rec.Bodies = req.Bodies()
	}
	if req.Daemon != nil {
		rec.Daemon = job.NewDaemon(*req.Daemon, req.Env)
		rec.Daemon.SecretNames = namesOf(req.Secret)
		rec.Daemon.EnvDigest = job.DigestEnv(rec.ID, req.Variables())
	}
	return rec
}

// Refuse records a job as having ended without starting. It is for a job from a pool,
// whose caller is not there to be given an error.
func (s *Starter) Refuse(ctx context.Context, req Request, outcome codec.Outcome) error {
	// Its own parameters may be why it was refused, so only harmless ones are kept.
	req.Description = screen.Head(req.Description, int(s.cfg.Settings.MaxDescription)/utf8.UTFMax)
	req.Args = nil
	req.AgentID = ""
	if !ids.IsTraceparent(req.Traceparent) {
		req.Traceparent = ""
	}
	rec := s.newRecord(&req, job.RequestKeys(req.From.Owner, 0, "", req.Holder))
	rec.AcceptedAt = job.Now()
	rec.End(outcome, job.Now())
	if err := s.cfg.Disk.Check(retention.ForGroup(ctx, req.Group)); err != nil {
		return fmt.Errorf("cannot record the job: %w", err)
	}
	s.cfg.Disk.AddJob(0)
	_, err := s.cfg.Table.InsertEnded(rec, "")
	return err
}
