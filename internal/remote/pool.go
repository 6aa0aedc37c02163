package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// This file is an owner's side of a pool. The runner's side is package pool/worker.

// repeatTimeout is how long a caller has to repeat a start that was cut short.
const repeatTimeout = time.Minute

// Enqueue puts a job in the pool that p names, and returns its record.
//
// The job is recorded before it is queued. If the call is cut short in between, the
// repeated request passes that record as rec, and queues the same job again. Only one
// of the two copies can be claimed.
func (t *Tracker) Enqueue(ctx context.Context, owner *session.Session, p protocol.StartRequest, rec job.Record) (job.Record, error) {
	if err := pool.Permitted(t.cfg.Bus, p.Pool, "submit", subjects.Pool(p.Pool, t.name)); err != nil {
		return rec, err
	}
	isRecorded := rec.Remote
	if !isRecorded {
		if err := t.prepareForPool(ctx, owner, &p.StartParams, &rec); err != nil {
			return rec, err
		}
	}
	message, err := t.poolMessage(owner.Name, p, rec)
	if err != nil {
		return rec, err
	}
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	entry := t.poolEntry(rec, message, protocol.Millis(rec.QueueTimeoutMS))
	var position string
	if isRecorded {
		position, err = pool.SubmitAt(ctx, t.cfg.Bus, entry, rec.QueuePosition)
	} else {
		position, err = t.submitter.Submit(ctx, entry, func(position string) (err error) {
			rec.QueuePosition = position
			rec, err = t.recordForPool(rec)
			isRecorded = err == nil
			return err
		})
	}
	switch {
	case errors.Is(err, errRepeat) && rec.Remote && rec.NeedsHandover() && !rec.Deferred:
		return t.Enqueue(ctx, owner, p, rec)
	case errors.Is(err, errRepeat):
		return rec, t.table.Sync()
	case codec.ResourceExhausted.Is(err) && isRecorded && !rec.Deferred: // a deferred job's record outlasts this attempt
		return rec, cmp.Or(t.Records.Drop(rec.ID), err)
	case err != nil:
		return rec, err
	}
	rec.QueuePosition = position
	t.addToLedger(ctx, owner, ledgerEntry(rec))
	submitted, err := t.Records.recordSubmitted(rec.ID, position, t.copyToKeep(rec, message))
	if submitted.EndedByOwner || codec.NotFound.Is(err) { // it was stopped before it reached the queue
		err = cmp.Or(err, t.removeFromQueue(ctx, rec))
	}
	return submitted, err
}

// prepareForPool checks the limits, and makes rec the owner's record of a job in a pool.
func (t *Tracker) prepareForPool(ctx context.Context, owner *session.Session, p *codec.StartParams, rec *job.Record) error {
	if err := t.checkPoolLimit(p); err != nil {
		return err
	}
	if err := assign(ctx, owner, rec.ID, delivery.Assignee{Pool: p.Pool}); err != nil {
		return err
	}
	if err := t.cfg.Disk.Reserve(ctx, int64(len(p.StdinFile))); err != nil {
		return err
	}
	rec.Shell = "" // these are for its runner to say
	rec.User = ""
	rec.State = job.State{Status: codec.Queued, AcceptedAt: job.Now()}
	rec.Placement = job.Placement{
		Remote:         true,
		Pool:           p.Pool,
		QueueTimeoutMS: min(cmp.Or(p.QueueTimeoutMS, math.MaxInt64), t.cfg.Settings.DeadRetention.Milliseconds()),
	}
	return nil
}

// poolMessage returns what the job's runner gets. The parameters go whole, except for the
// request id, which only this sidecar looks up.
func (t *Tracker) poolMessage(owner string, p protocol.StartRequest, rec job.Record) (message protocol.PoolParams, err error) {
	message = protocol.PoolParams{JobID: rec.ID, Epoch: rec.Epoch, Depth: rec.Depth, Attempt: rec.Attempt}
	message.StartParams = p.StartParams
	message.Attached = p.Attached
	message.RequestID = ""
	message.Sealed, err = t.sealForPool(owner, rec.ID, &message.StartParams)
	return message, err
}

// poolEntry returns the job as its pool is to have it, for the given time.
func (t *Tracker) poolEntry(rec job.Record, message protocol.PoolParams, timeout time.Duration) pool.Entry {
	header := nats.Header{}
	if rec.Owner != t.name {
		header.Set(subjects.ForHeader, rec.Owner)
	}
	// A job keeps its message to itself in three cases:
	//   - It may hold a secret, which must leave the server as soon as the job does.
	//   - It is for a coding agent, which not every runner has.
	//   - Its queue has had no runner, so requeueMissing may have to look for it.
	mayBeSecret := message.Sealed != nil || len(message.Env)+len(message.Attached)+len(message.Files) > 0 || message.StdinFile != ""
	return pool.Entry{
		Job: t.poolJob(rec), Header: header, Body: marshal.Pack(message), Priority: message.Priority, Keep: timeout + time.Second,
		MayShare: !mayBeSecret && !message.IsForAgent() && t.Records.isServed(rec),
	}
}

// errRepeat is the error of recordForPool for a job that has been started already.
var errRepeat = errors.New("another job has one of its keys")

// recordForPool stores a job that is about to be queued. With errRepeat it returns the other job.
func (t *Tracker) recordForPool(rec job.Record) (job.Record, error) {
	rec, repeat, err := t.table.Insert(rec)
	switch {
	case err != nil:
		return rec, fmt.Errorf("cannot queue the job: %w", err)
	case repeat:
		return rec, errRepeat
	}
	t.table.Announce(rec)
	t.watch(rec)
	return rec, nil
}

// checkPoolLimit enforces the limit on a caller's waiting jobs. The server does that
// where they share a subject, which on a fleet they do not.
func (t *Tracker) checkPoolLimit(p *codec.StartParams) error {
	if p.Group != "" { // it was checked as a whole
		return nil
	}
	if !t.cfg.Bus.Permissions.Isolated || t.table.CountActive() < bus.MaxPooled {
		return nil
	}
	if waiting := t.countWaiting(p.Pool); waiting >= bus.MaxPooled {
		return codec.ResourceExhausted.Errorf("this session has %d jobs waiting in pool %s, which is the limit", waiting, p.Pool)
	}
	return nil
}

// countWaiting returns how many of this sidecar's jobs no runner of a pool has taken.
func (t *Tracker) countWaiting(poolName string) (waiting int) {
	for _, id := range t.table.RemoteByRunner()[""] {
		if rec, _ := t.table.Get(id); rec.Pool == poolName {
			waiting++
		}
	}
	return waiting
}

func (t *Tracker) poolJob(rec job.Record) pool.Job {
	return pool.Job{
		Pool: rec.Pool, Caller: t.name, ID: rec.ID, Attempt: rec.Attempt, ForWorkers: rec.ForWorker,
		Sharing: pool.SharingAt(t.cfg.Bus, rec.QueuePosition),
	}
}

// ClaimOn is delivery.Config.ClaimOn.
func (t *Tracker) ClaimOn(ctx context.Context, queued pool.Job) (pool.Claim, error) {
	rec, _ := t.table.Get(queued.ID) // without one, its position is not known
	switch {
	case rec.QueuePosition != "" && !rec.Deferred: // it has one attempt, whatever its result says
		queued.Attempt = rec.Attempt
	case max(1, rec.Attempt) != max(1, queued.Attempt):
		rec.QueuePosition = ""
	}
	// Its result has been checked before. Each new sidecar meets it again while it is in the stream.
	if rec.Ended() && !rec.EndedByOwner && !rec.Stub && rec.Runner != "" && rec.Pool == queued.Pool && rec.Attempt == queued.Attempt {
		return pool.Claim{By: rec.Runner}, nil
	}
	queued.Sharing = pool.SharingAt(t.cfg.Bus, rec.QueuePosition)
	return t.claims.On(ctx, queued)
}

// removeFromQueue removes a job that will never run, with its command and env, from the server.
func (t *Tracker) removeFromQueue(ctx context.Context, rec job.Record) error {
	err := pool.Remove(ctx, t.claims, t.poolJob(rec), rec.QueuePosition, ClaimRetention(t.cfg.Settings))
	if errors.Is(err, pool.ErrNotRemovable) {
		t.cfg.Log.Warn("cannot remove a job from the server", "job", rec.ID, "error", err)
		return nil
	}
	return err
}

// enforceQueueTimeout withdraws a job that no runner takes in time, or that may never
// have reached its pool.
func (t *Tracker) enforceQueueTimeout(id string) {
	ctx := t.cfg.Tasks.Context()
	for {
		rec, changed := t.table.Watch(id)
		if !rec.Remote || rec.Runner != "" || rec.Status != codec.Queued {
			return
		}
		timeout := protocol.Millis(rec.QueueTimeoutMS)
		if !rec.Submitted && !rec.Deferred { // nobody has to repeat a deferred job's start
			timeout = min(timeout, repeatTimeout)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		case <-time.After(time.Until(time.UnixMilli(rec.AcceptedAt).Add(timeout))):
			_ = t.cfg.Tasks.Retry("withdraw a job from its pool", func() error { // or else the next sidecar does
				_, err := t.withdraw(ctx, rec, codec.Timeout)
				return err
			})
			return
		}
	}
}

// withdraw ends a job that is in a pool by claiming it, unless a runner has claimed it first.
func (t *Tracker) withdraw(ctx context.Context, rec job.Record, cause codec.Cause) (job.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	claim, err := t.claims.Try(ctx, t.poolJob(rec), pool.Claim{By: t.name, Withdrawn: cause}, ClaimRetention(t.cfg.Settings))
	if err != nil {
		return rec, err
	}
	return t.applyClaim(ctx, rec, claim)
}

// FindRunner returns a pool job's record with its runner filled in, if it has been
// claimed. Any other record is returned as it is.
func (t *Tracker) FindRunner(ctx context.Context, rec job.Record) job.Record {
	if !rec.Remote || rec.Runner != "" || rec.Ended() || !t.cfg.Bus.Conn.IsConnected() {
		return rec
	}
	ctx, cancel := context.WithTimeout(ctx, jobtable.ArrivalTimeout)
	defer cancel()
	claim, err := t.claims.On(ctx, t.poolJob(rec))
	if err != nil || claim.By == "" {
		return rec
	}
	claimed, err := t.applyClaim(ctx, rec, claim)
	if err != nil {
		return rec
	}
	return claimed
}

// applyClaim records the claim that has won: a runner's, or the owner's own.
func (t *Tracker) applyClaim(ctx context.Context, rec job.Record, claim pool.Claim) (job.Record, error) {
	if current, err := t.table.Get(rec.ID); err == nil && current.Attempt != rec.Attempt { // the claim is on an earlier attempt
		return current, nil
	}
	if claim.Withdrawn == "" {
		return t.Records.recordClaim(rec.ID, claim.By, claim.LeaseMS)
	}
	outcome := codec.Outcome{Cause: codec.Stopped, Detail: "stopped before it started"}
	if claim.Withdrawn != codec.Stopped {
		outcome = QueueTimedOut(rec.Pool, claim.At.Sub(time.UnixMilli(rec.AcceptedAt)))
	}
	// Removed first, so that a job which is seen to have ended is gone, also after a crash.
	if err := t.removeFromQueue(ctx, rec); err != nil {
		return rec, err
	}
	if err := t.Records.conclude(rec.ID, outcome); err != nil {
		return rec, err
	}
	return t.table.Get(rec.ID)
}

// ClaimRetention returns how long a claim is kept: longer than the job's place in the
// queue, and than its result.
func ClaimRetention(set *settings.Settings) time.Duration {
	return delivery.LedgerRetention(set.DeadRetention)
}

// QueueTimedOut returns the outcome of a job that no runner took in time.
func QueueTimedOut(poolName string, waited time.Duration) codec.Outcome {
	return codec.Outcome{Cause: codec.Timeout, Detail: fmt.Sprintf("no runner of pool %s took it in %s", poolName, waited.Round(time.Millisecond))}
}
