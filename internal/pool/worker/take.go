package worker

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/subjects"
)

var errClaimedElsewhere = errors.New("another runner has claimed it, and may not have started it")

// take claims a job and starts it. It returns nil when the message can be removed from the queue.
// lease is nil for a command. For a task it is that of the worker who is to get it.
func (w *Worker) take(ctx context.Context, message pool.Message, lease *job.Lease) error {
	if !isFromCaller(message.Data) {
		return nil
	}
	from, err := w.cfg.Sessions.BusRequester(message.Job.Caller, message.Header.Get(subjects.ForHeader))
	if err != nil {
		w.cfg.Log.Warn("dropping a job from a pool, which has no owner to tell", "subject", message.Subject, "error", err)
		return nil
	}
	// A job with bad parameters is claimed all the same, so that its owner gets one result that says so.
	var p protocol.PoolParams
	invalid := protocol.Bind(message.Data, w.cfg.Settings.MaxDepth, &p)
	if invalid == nil {
		invalid = checkKind(&p, message.Job)
	}
	if invalid == nil {
		if err := w.agents.checkFit(ctx, message.Job.Pool, &p); err != nil {
			return err
		}
	}
	if p.Epoch == 0 {
		if p.Epoch, err = w.epochWhenQueued(ctx, from.Owner, message.QueuedAt); err != nil {
			return err
		}
	}
	homeID, err := w.cfg.HomeID.Get() // it tells this runner's claims from those of an earlier one with its name
	if err != nil {
		return err
	}
	queued, err := w.identify(ctx, from.Owner, message, &p, homeID)
	if errors.Is(err, errClaimedElsewhere) && message.IsDone(ctx) {
		return nil
	}
	if err != nil || queued.ID == "" {
		return err
	}
	queued.Attempt = p.Attempt
	// If this sidecar already has the job, do not start it again.
	if rec, err := w.cfg.Table.Get(queued.ID); err == nil && !rec.GivesWayTo(from.Owner, p.Attempt) {
		_, _, err := w.cfg.Runner.FindStarted(ctx, rec.Keys)
		return err
	}

	wanted := pool.Claim{By: w.name, Home: homeID, Early: message.Early, LeaseMS: codec.OrZero(lease).LengthMS}
	claim, err := message.Claims.Try(ctx, queued, wanted, remote.ClaimRetention(w.cfg.Settings))
	switch {
	case err != nil:
		return err
	case claim.Withdrawn != "" || time.Since(claim.At) > w.cfg.Settings.LostAfter: // its owner has given it up
		return nil
	case claim.Found && message.IsDone(ctx):
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case claim.By != w.name:
		return errClaimedElsewhere
	}
	fault.At(fault.PoolJobClaimed)

	if err := w.cfg.Starter.DropEarlierAttempt(ctx, from.Owner, queued.ID, p.Attempt); err != nil {
		return err
	}
	req := newRequest(from, &p, queued)
	req.Lease = lease
	req.Trace(message.Header.Get(subjects.TraceHeader))
	waited := claim.At.Sub(message.QueuedAt)
	switch {
	case claim.Home != homeID:
		return w.cfg.Starter.Refuse(ctx, req, codec.Outcome{Cause: codec.Lost, Detail: "its runner took it while it had another home; it was not run again"})
	case claim.Early && time.Since(claim.At) > w.cfg.Settings.Retention: // it may have run here, and its record have expired
		return w.cfg.Starter.Refuse(ctx, req, codec.Outcome{Cause: codec.Lost, Detail: "its runner was interrupted while taking it; it was not run again"})
	case p.QueueTimeoutMS != 0 && waited >= protocol.Millis(p.QueueTimeoutMS):
		return w.cfg.Starter.Refuse(ctx, req, remote.QueueTimedOut(queued.Pool, waited))
	}
	refusal := invalid
	if refusal == nil && p.StdinHeld {
		req.StdinFile, refusal = w.fetchStdin(ctx, queued)
	}
	if refusal == nil {
		_, refusal = w.cfg.Starter.Start(ctx, req)
	}
	if refusal == nil || ctx.Err() != nil {
		return refusal
	}
	return w.cfg.Starter.Refuse(ctx, req, codec.Outcome{Cause: codec.SpawnFailed, Detail: w.name + " refused it: " + refusal.Error()})
}

// checkKind refuses a job that a hub has published in the wrong one of its pool's queues.
// So a session that only takes tasks never runs a command.
func checkKind(p *protocol.PoolParams, queued pool.Job) error {
	switch {
	case queued.ForWorkers && !p.ForWorker():
		return codec.InvalidArgument.Errorf("input is required: workers run no commands")
	case !queued.ForWorkers && p.ForWorker():
		return codec.InvalidArgument.Errorf("a job with input is for workers; publish it on %s", subjects.Pool(subjects.WorkerQueue(queued.Pool), queued.Caller))
	}
	return nil
}

func newRequest(from session.Requester, p *protocol.PoolParams, queued pool.Job) control.Request {
	req := control.Request{From: from, Source: control.FromPool}
	req.SubmitParams = protocol.SubmitParams{StartRequest: p.StartRequest, JobID: queued.ID, Epoch: p.Epoch, Depth: p.Depth, Attempt: p.Attempt}
	req.Pool = queued.Pool
	// The job's id is its only key, by which a second copy from the queue finds it.
	req.RequestID = ""
	req.Holder = job.PoolHolder(queued.ID)
	return req
}

// isFromCaller tells a job, however malformed, from the empty message that erases one,
// and from a reply of the server's that somebody has aimed at the queue.
func isFromCaller(body []byte) bool {
	if marshal.Detect(body) == marshal.MessagePack {
		return true
	}
	var reply struct {
		Type                           string
		Stream, Error, Server, Command json.RawMessage
	}
	if json.Unmarshal(body, &reply) != nil || reply.Command != nil {
		return len(body) > 0
	}
	return reply.Stream == nil && reply.Error == nil && reply.Server == nil && !strings.HasPrefix(reply.Type, "io.nats.")
}

// epochWhenQueued returns the epoch for a job that a hub has queued by itself. One that
// was queued before the present conversation began gets 0, and ends as a dead letter.
func (w *Worker) epochWhenQueued(ctx context.Context, owner string, queuedAt time.Time) (uint64, error) {
	info, err := delivery.ReadSessionInfo(ctx, w.cfg.Bus, w.cfg.Sessions.Address(owner))
	if err != nil || (info.Epoch > epoch.First && info.Since > queuedAt.UnixMilli()) {
		return 0, err
	}
	return max(info.Epoch, epoch.First), nil
}

// identify returns the job with its id. A hub that queues by itself may have left that
// out, and the first runner to claim the message then chooses it. The zero Job means that
// the queue can let go of the message.
func (w *Worker) identify(ctx context.Context, owner string, message pool.Message, p *protocol.PoolParams, homeID string) (pool.Job, error) {
	queued := message.Job
	if queued.Sharing == pool.Shared { // its message lists its id
		return queued, nil
	}
	if ids.IsJob(p.JobID) && !ids.IsDaemon(p.JobID) {
		queued.ID = p.JobID
		return queued, nil
	}
	if keys := job.RequestKeys(owner, p.Epoch, p.RequestID, ""); keys != nil {
		queued.ID = ids.JobFromKey(queued.Pool + "/" + keys[0])
	}
	newID := func() string { return w.cfg.Sessions.NewID(ids.JobPrefix, owner, delivery.Assignee{Pool: queued.Pool}) }
	wanted := pool.Claim{By: w.name, Home: homeID, MessageID: message.Job.ID}
	claim, err := message.Claims.GiveID(ctx, queued, wanted, remote.ClaimRetention(w.cfg.Settings), newID)
	switch {
	case err != nil:
		return queued, err
	case !ids.IsJob(claim.Named): // the claim is on the job itself
		return queued, nil
	case claim.MessageID != message.Job.ID: // its request_id makes it a repeat
		return pool.Job{}, nil
	case claim.By == w.name:
		queued.ID = claim.Named
		return queued, nil
	case time.Since(claim.At) > w.cfg.Settings.LostAfter:
		return pool.Job{}, nil
	}
	return queued, errClaimedElsewhere
}

// fetchStdin gets a large stdin_file from the job's owner. It stops once that is over
// max_stdin, and the start then names the limit.
func (w *Worker) fetchStdin(ctx context.Context, queued pool.Job) (string, error) {
	var stdin strings.Builder
	for stdin.Len() <= int(w.cfg.Settings.MaxStdin) {
		params := protocol.StdinParams{JobRef: codec.JobRef{JobID: queued.ID}, Offset: int64(stdin.Len())}
		piece, err := remote.Ask(ctx, w.cfg.Tracker, queued.Caller, w.name, protocol.OpStdin, params)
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
