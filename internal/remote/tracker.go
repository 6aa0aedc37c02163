// Package remote is an owner's side of the jobs that other sidecars run: those started
// with --on, and those put in a pool.
//
// The owner keeps a record of each, marked Remote, so that it can list it, wait for it,
// and knows whom to ask about it. Records is the only writer of those records. Tracker
// makes the network calls: it sends jobs, requests their status, stops them, and ends them
// as lost when their runner stays silent.
//
// What always holds:
//
//   - A job's record is changed only on the word of its own runner.
//   - A job ends once: by its result, or by its owner's decision. A result that comes
//     after that decision is shown with the job, but is not delivered.
package remote

import (
	"context"
	"errors"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/seal"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// Config describes a Tracker.
type Config struct {
	Dir      home.Session
	Settings *settings.Settings
	Bus      *bus.Bus
	Sessions *session.Registry
	Table    *jobtable.Table
	Expiry   *retention.Expiry
	Disk     *retention.Disk
	Stored   *retention.Stored
	HomeID   *HomeID
	Keyring  seal.Keyring
	Tasks    *background.Group
	Busy     *background.Activity
	Log      *slog.Logger
}

// Tracker is safe for concurrent use. It has no lock: its state is in the job table.
type Tracker struct {
	Records *Records

	cfg       Config
	name      string // the sidecar's session
	table     *jobtable.Table
	claims    *pool.Claims
	submitter *pool.Submitter
	// restored is closed once the jobs that another home sent out have their records here.
	restored chan struct{}
}

// NewTracker returns a tracker. It does nothing by itself before Resume.
func NewTracker(cfg Config) *Tracker {
	return &Tracker{
		Records: newRecords(cfg), cfg: cfg, name: cfg.Sessions.Name(), table: cfg.Table, restored: make(chan struct{}),
		claims: pool.NewClaims(cfg.Bus), submitter: pool.NewSubmitter(cfg.Bus, cfg.Tasks, cfg.Table.Sync),
	}
}

// Resume takes on the remote jobs that the last sidecar left, and begins to watch their
// runners. unsettled is what jobtable.Table.Load returned.
func (t *Tracker) Resume(unsettled []job.Record) {
	for _, rec := range unsettled {
		if rec.Remote && !rec.Ended() {
			t.watch(rec)
		}
		if !rec.Ended() { // the last sidecar may have died before it wrote the entry
			t.NoteLocalJob(rec)
		}
	}
	t.recoverFromLedger()
	t.cfg.Tasks.Go((&monitor{tracker: t}).run)
	t.cfg.Tasks.Go((&leaseMonitor{tracker: t}).run)
}

// watch makes sure that a job ends even if no runner ever answers for it.
func (t *Tracker) watch(rec job.Record) {
	t.Records.added.Notify()
	if rec.ForWorker {
		t.Records.addedTask.Notify()
	}
	if rec.Runner == "" {
		t.cfg.Tasks.Go(func() { t.enforceQueueTimeout(rec.ID) })
	}
}

// Ask calls an operation of another sidecar, on behalf of one of the sessions served here.
func Ask[P, R any](ctx context.Context, t *Tracker, runner, caller string, op codec.Op[P, R], params P) (*R, error) {
	c, err := client.OverNATS(t.cfg.Bus.Conn, runner, t.cfg.Sessions.Address(caller))
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return client.Call(ctx, c, op, params)
}

// AskForFiles is Ask for output or artifacts that only a job's runner has: those of a job
// that has not ended, and those that were not shipped.
func AskForFiles[P, R any](ctx context.Context, t *Tracker, rec job.Record, op codec.Op[P, R], params P) (*R, error) {
	if rec.InPool() {
		return nil, codec.NotFound.Errorf("no runner has started %s, so it has left nothing", rec.ID)
	}
	reply, err := Ask(ctx, t, rec.Runner, rec.Owner, op, params)
	switch {
	case codec.Unavailable.Is(err) && ctx.Err() == nil:
		return nil, codec.Unavailable.Errorf("the output and artifacts of %s have gone with its runner, unless that comes back: %v", rec.ID, err)
	case codec.NotFound.Is(err) && err.Error() == job.NotFound(rec.ID).Error():
		return nil, codec.NotFound.Errorf("the output and artifacts of %s are not in the present home of its runner %s", rec.ID, rec.Runner)
	}
	return reply, err
}

// Send gives a job to the runner that p.On names.
func (t *Tracker) Send(ctx context.Context, owner *session.Session, p protocol.SubmitParams, keys []string) (job.Record, error) {
	runner := p.On
	if err := t.sealForRunner(ctx, owner.Name, p.JobID, &p.StartRequest); err != nil {
		return job.Record{}, err
	}
	if err := assign(ctx, owner, p.JobID, delivery.Assignee{Runner: runner}); err != nil {
		return job.Record{}, err
	}
	if p.RequestID == "" && p.Holder != "" { // so that the runner can tell a repeat by this sidecar's successor
		p.RequestID = "call/" + p.Holder
	}
	p.On = ""
	p.Caller = nil
	p.Holder = ""
	view, err := Ask(ctx, t, runner, owner.Name, protocol.OpSubmit, p)
	if err != nil {
		return job.Record{}, err
	}
	if codec.OrZero(view.Runner) != runner || !ids.IsJob(view.ID) {
		return job.Record{}, codec.Internal.Errorf("%s answered with a job that is not its own", runner)
	}
	t.addToLedger(ctx, owner, delivery.RemoteJob{
		Assignee: delivery.Assignee{Runner: runner},
		ID:       view.ID, Epoch: view.Epoch, Keys: keys, Type: p.Type, AgentID: p.AgentID, Group: p.Group, AcceptedAt: job.Now(), Bodies: p.Bodies(),
		Attempt: p.Attempt, MaxAttempts: p.MaxAttempts,
	})
	rec, err := t.Records.recordView(owner.Name, *view, keys, false)
	if err != nil || len(p.Bodies()) == 0 {
		return rec, err
	}
	return t.table.Update(rec.ID, func(rec *job.Record) bool {
		rec.Bodies = p.Bodies()
		return true
	})
}

// assign tells the owner's inbox who may send the results of the job's whole series of
// ids. See session.Registry.NewID.
func assign(ctx context.Context, owner *session.Session, jobID string, to delivery.Assignee) error {
	series, _, _ := ids.Split(jobID)
	return owner.Inbox.Assign(ctx, series, to)
}

// Adopt records a job that its runner has just reassigned to owner.
func (t *Tracker) Adopt(ctx context.Context, owner *session.Session, view codec.Job) error {
	if err := owner.Inbox.Assign(ctx, view.ID, delivery.Assignee{Runner: codec.OrZero(view.Runner)}); err != nil {
		return err
	}
	_, err := t.Records.recordView(owner.Name, view, nil, true)
	return err
}

// Answers reports whether a sidecar serves runner now. Unlike Ask, it does not wait for one to come.
func (t *Tracker) Answers(ctx context.Context, runner string) bool {
	answers, _ := bus.Answers(ctx, t.cfg.Bus.Conn, subjects.Presence(runner)) // an outage is no answer either
	return answers
}

// IsAway reports whether it is certain that no sidecar serves runner now. One that is only
// slow to answer is not away.
func (t *Tracker) IsAway(ctx context.Context, runner string) bool {
	_, err := bus.Probe(ctx, t.cfg.Bus.Conn, subjects.Presence(runner), nil)
	return errors.Is(err, nats.ErrNoResponders)
}
