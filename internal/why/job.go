package why

import (
	"context"
	"fmt"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// askTimeout bounds the wait for a runner, which may be suspended.
const askTimeout = 3 * time.Second

// OfDeferred returns what a job waits for that has no attempt under way.
func OfDeferred(rec job.Record) *codec.Waiting {
	detail := codec.OrZero(rec.View().Detail)
	if len(rec.WaitingFor) > 0 || rec.RetryAt == 0 {
		return codec.ForAfter.Because("%s", detail)
	}
	return codec.ForBackoff.Because("%s, in %s", detail, max(0, time.Until(time.UnixMilli(rec.RetryAt))).Round(100*time.Millisecond))
}

// ofJob returns what a job is waiting for whose result is not in its owner's inbox.
func (t Tracer) ofJob(ctx context.Context, address string, rec job.Record) *codec.Waiting {
	switch {
	case rec.IsDaemon():
		return nil
	case rec.Waiting && t.Sidecar == nil:
		waiting := OfDeferred(rec)
		waiting.Detail += fmt.Sprintf(". No sidecar serves %s now, and it starts only once one does", t.Session)
		return waiting
	case rec.Waiting:
		return OfDeferred(rec)
	case !rec.Remote || rec.Ended():
		return t.here(rec)
	case rec.Runner != "":
		return t.onRunner(ctx, address, rec.Runner, rec)
	}
	queued := pool.Job{Pool: rec.Pool, Caller: subjects.Host(address), ID: rec.ID, Attempt: rec.Attempt, Sharing: pool.SharingAt(t.Bus, rec.QueuePosition)}
	claim, err := pool.NewClaims(t.Bus).On(ctx, queued)
	switch {
	case err != nil:
		return codec.ForServer.Because("%v", err)
	case claim.Withdrawn != "":
		return codec.ForSidecar.Because("it was taken out of pool %s (%s), and the sidecar of %s has yet to record that", rec.Pool, claim.Withdrawn, subjects.Host(address))
	case claim.By != "":
		return t.onRunner(ctx, address, claim.By, rec)
	}
	return t.inPool(ctx, rec)
}

// here is for a job that this session runs, or whose result it publishes.
func (t Tracer) here(rec job.Record) *codec.Waiting {
	switch {
	case t.Sidecar != nil:
		return t.Sidecar.Waiting(rec)
	case rec.Ended() && (!rec.PublishedHere() || rec.Stage != job.Unpublished):
		return nil
	}
	return codec.ForSidecar.Because("it was last %s, and no sidecar serves %s to go on with it; `jobcar up` starts one", rec.Status, t.Session)
}

func (t Tracer) onRunner(ctx context.Context, owner, runner string, rec job.Record) *codec.Waiting {
	const maxDetail = 1000
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if live, _ := bus.Answers(ctx, t.Bus.Conn, subjects.Presence(runner)); !live { // an outage is no answer either
		return codec.ForRunner.Because("%s has it, and does not answer; if that lasts for lost_after, the job ends as lost", runner)
	}
	unknown := codec.ForEnd.Because("%s has it", runner)
	c, err := client.OverNATS(t.Bus.Conn, runner, owner)
	if err != nil {
		return unknown
	}
	defer c.Close()
	reply, err := client.Call(ctx, c, protocol.OpWaiting, codec.JobRef{JobID: rec.ID})
	if err != nil || reply.Waiting == nil { // it may be of an older release
		return unknown
	}
	// Both are another session's word.
	reason := codec.WaitReason(screen.Line(screen.Head(string(reply.Waiting.For), maxDetail)))
	return reason.Because("%s", screen.Line(screen.Head(reply.Waiting.Detail, maxDetail)))
}

func (t Tracer) inPool(ctx context.Context, rec job.Record) *codec.Waiting {
	list, err := pool.Lister{Bus: t.Bus, Session: t.Session}.List(ctx, codec.PoolListParams{Pool: rec.Pool})
	if err != nil {
		return codec.ForPool.Because("no runner of pool %s has taken it, and the pool cannot be read: %v", rec.Pool, err)
	}
	p := list.Pools[0]
	var draining string
	if p.Draining > 0 {
		draining = fmt.Sprintf(" (draining: %d)", p.Draining)
	}
	queued := p.Queued - p.Tasks
	switch {
	case rec.ForWorker && p.Workers == 0:
		return codec.ForWorkers.Because("pool %s has no workers%s; `jobcar work take --pool %[1]s` takes its tasks", p.Name, draining)
	case rec.ForWorker:
		queued = p.Tasks
	case p.Slots == 0:
		return codec.ForRunners.Because("pool %s has no runners%s; `jobcar up --pool %[1]s` makes a session one", p.Name, draining)
	}
	return codec.ForPool.Because("it waits for its turn in pool %s (runners: %d, running: %d, other jobs queued: %d)", p.Name, p.Runners, p.Running, max(0, queued-1))
}
