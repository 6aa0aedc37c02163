package remote

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
)

// This file queues a job again when another member of a fleet has removed it from its pool.
// That is possible only until the queue has had a runner; see pool.IsMissing.

// maxQueueChecks is how many jobs one round of the monitor looks for, unless it finds one missing.
const maxQueueChecks = 256

// copyToKeep returns what an owner stores with a job's record in order to queue it again, or nil.
func (t *Tracker) copyToKeep(rec job.Record, message protocol.PoolParams) *job.Text {
	inClear := len(message.Env)+len(message.Secret) > 0 // the store never holds those
	if t.Records.isServed(rec) || inClear || !pool.CanCheck(rec.QueuePosition) {
		return nil
	}
	return &job.Text{Queued: marshal.Pack(message)}
}

func queueOf(rec job.Record) pool.Name { return pool.Name{Pool: rec.Pool, ForWorkers: rec.ForWorker} }

// requeueMissing checks some of the jobs that wait in pools, chosen at random.
func (t *Tracker) requeueMissing(jobIDs []string) {
	if !t.cfg.Bus.Permissions.Isolated {
		return
	}
	limit := maxQueueChecks
	for checked, i := range rand.Perm(len(jobIDs)) {
		if checked == limit {
			return
		}
		requeued, err := t.requeueIfMissing(jobIDs[i])
		if err != nil { // the next round tries again
			return
		}
		if requeued {
			t.cfg.Log.Warn("a job was removed from its pool's queue, and has been queued again", "job", jobIDs[i])
			limit = len(jobIDs)
		}
	}
}

func (t *Tracker) requeueIfMissing(id string) (requeued bool, err error) {
	rec, _ := t.table.Get(id)
	text, _ := t.table.Text(id)
	left := time.Until(time.UnixMilli(rec.AcceptedAt).Add(protocol.Millis(rec.QueueTimeoutMS)))
	if !rec.Submitted || rec.Runner != "" || rec.Ended() || len(text.Queued) == 0 || left <= 0 {
		return false, nil
	}
	var message protocol.PoolParams
	if marshal.Unpack(text.Queued, &message) != nil || message.Attempt != rec.Attempt {
		return false, nil // it is not a copy of this attempt
	}
	ctx, cancel := context.WithTimeout(t.cfg.Tasks.Context(), session.ReadTimeout)
	defer cancel()
	queued := t.poolJob(rec)
	if missing, err := pool.IsMissing(ctx, t.claims, queued, rec.QueuePosition); !missing {
		return false, err
	}
	if _, err := pool.SubmitAt(ctx, t.cfg.Bus, t.poolEntry(rec, message, left), rec.QueuePosition); err != nil {
		return false, err
	}
	// A stop may have removed it just before that write.
	claim, err := t.claims.On(ctx, queued)
	if claim.Withdrawn != "" {
		return false, t.removeFromQueue(ctx, rec)
	}
	return true, err
}
