package delivery

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// RemoteJob is the ledger's entry for a job that was given to another runner or to
// a pool. It has no command and no description, because `jobcar forget` could not
// erase those from a ledger.
type RemoteJob struct {
	Assignee
	ID             string   `json:"id"`
	Epoch          uint64   `json:"epoch"`
	Keys           []string `json:"keys,omitempty"`
	Type           string   `json:"type,omitempty"`
	AgentID        string   `json:"agent,omitempty"`
	Group          string   `json:"group,omitempty"` // its name
	ForWorker      bool     `json:"for_worker,omitempty"`
	AcceptedAt     int64    `json:"accepted"`
	QueueTimeoutMS int64    `json:"queue_ms,omitempty"`
	QueuePosition  string   `json:"place,omitempty"` // see package pool
	Attempt        int      `json:"attempt,omitempty"`
	MaxAttempts    int      `json:"max_attempts,omitempty"`
	// Waiting says that no other runner has the job, so only its owner's home can go on with it.
	Waiting bool `json:"waiting,omitempty"`
	// Bodies are its stored inputs, which a new home must neither take for strays nor forget to remove.
	Bodies []codec.Body `json:"bodies,omitempty"`
}

// RecordRemoteJob records a job that a sidecar in the given home has sent out.
func (in *Inbox) RecordRemoteJob(ctx context.Context, home string, job RemoteJob) error {
	return in.remoteJobs.record(ctx, home, job)
}

// RemoteJobs returns the remote jobs whose results have been neither consumed nor
// made dead letters, oldest first.
func (in *Inbox) RemoteJobs(ctx context.Context) ([]RemoteJob, error) { return in.remoteJobs.list(ctx) }

// RemoteJobsHome returns the home that has records of all the session's remote
// jobs. It is empty if there has never been one.
func (in *Inbox) RemoteJobsHome() string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.index.RemoteJobsHome
}

// SetRemoteJobsHome records that a home has restored its records from RemoteJobs.
func (in *Inbox) SetRemoteJobsHome(ctx context.Context, home string) error {
	return in.writer.record(ctx, event{Kind: eventRemoteJob, Request: home})
}

// remoteJobs writes and reads the ledger's entries for jobs that run elsewhere.
//
// The full records of those jobs are in the owner's home. The entries let the owner
// move to another home, which is the only one that reads them back. They are not
// part of the state, so that checkpoints stay small.
type remoteJobs struct {
	*shared
	writer *ledgerWriter
}

// maxKeyLen is the longest of a RemoteJob's keys that is sure to fit in a ledger record.
const maxKeyLen = 512

// fit returns the entry without the keys that would make it too large for a ledger record.
func (r *remoteJobs) fit(job RemoteJob) RemoteJob {
	if len(marshal.Pack(job)) > r.cfg.Bus.MaxBody()/2 { // a key can be a request_id, of any length
		job.Keys = slices.DeleteFunc(slices.Clone(job.Keys), func(key string) bool { return len(key) > maxKeyLen })
	}
	return job
}

func (r *remoteJobs) record(ctx context.Context, home string, job RemoteJob) error {
	job = r.fit(job)
	return r.writer.commit(ctx, func() ([]event, error) {
		// Keep the old home's id until this one has restored the earlier remote jobs.
		return []event{{Kind: eventRemoteJob, RemoteJob: &job, Request: cmp.Or(r.index.RemoteJobsHome, home)}}, nil
	})
}

func (r *remoteJobs) list(ctx context.Context) ([]RemoteJob, error) {
	open := map[string]RemoteJob{}
	wanted := func(record []byte) bool {
		return bytes.Contains(record, []byte(eventRemoteJob)) || bytes.Contains(record, []byte(eventDeadLettered))
	}
	err := scanEvents(ctx, r.cfg.Bus, r.cfg.Session, wanted, func(e event) {
		switch {
		case e.Kind == eventRemoteJob && e.RemoteJob != nil && e.RemoteJob.ID != "" && !r.isConsumed(e.RemoteJob.ID):
			open[e.RemoteJob.ID] = *e.RemoteJob
		case e.Kind == eventDeadLettered: // the dead letter itself may have expired
			for _, id := range e.Jobs {
				delete(open, id)
			}
		}
	})
	return slices.SortedFunc(maps.Values(open), func(a, b RemoteJob) int { return cmp.Compare(a.AcceptedAt, b.AcceptedAt) }), err
}

func (r *remoteJobs) isConsumed(jobID string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.index.isConsumed(jobID)
}
