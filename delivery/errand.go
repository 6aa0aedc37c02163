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

// An owner's notes of the jobs that others run for it are in its home. So that it
// can move, the ledger has the bones of each. They stay out of the state, which
// must fit one message, and are read back only by another home.

// RemoteJob is a job that was given to a runner or a pool. It has neither command
// nor description, which `forget` could not erase from a ledger.
type RemoteJob struct {
	Assignee
	ID             string   `json:"id"`
	Epoch          uint64   `json:"epoch"`
	Keys           []string `json:"keys,omitempty"`
	Type           string   `json:"type,omitempty"`
	AgentID        string   `json:"agent,omitempty"`
	AcceptedAt     int64    `json:"accepted"`
	QueueTimeoutMS int64    `json:"queue_ms,omitempty"`
	QueuePosition  string   `json:"place,omitempty"` // in its pool's queue
}

// maxKey is the longest key from a caller that is sure to fit in a ledger's record.
const maxKey = 512

// RecordRemoteJob records a job that the given home has sent out.
func (in *Inbox) RecordRemoteJob(ctx context.Context, home string, e RemoteJob) error {
	if len(marshal.Pack(e)) > in.cfg.Bus.MaxBody()/2 { // a request_id can have any length
		e.Keys = slices.DeleteFunc(slices.Clone(e.Keys), func(key string) bool { return len(key) > maxKey })
	}
	return in.change(ctx, func() ([]event, error) {
		// A home that has yet to recall the earlier ones must not pass for knowing them.
		return []event{{Kind: sent, Errand: &e, Request: cmp.Or(in.book.ErrandHome, home)}}, nil
	})
}

// RemoteJobsHome returns the home that has notes of all errands, if there have been any.
func (in *Inbox) RemoteJobsHome() string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.book.ErrandHome
}

// SetRemoteJobsHome records that a home has restored its notes from Errands.
func (in *Inbox) SetRemoteJobsHome(ctx context.Context, home string) error {
	return in.change(ctx, func() ([]event, error) { return []event{{Kind: sent, Request: home}}, nil })
}

// RemoteJobs returns those whose results have not been consumed or buried, oldest first.
func (in *Inbox) RemoteJobs(ctx context.Context) ([]RemoteJob, error) {
	open := map[string]RemoteJob{}
	wanted := func(record []byte) bool {
		return bytes.Contains(record, []byte(sent)) || bytes.Contains(record, []byte(buried))
	}
	err := scanLedger(ctx, in.cfg.Bus, in.cfg.Session, 0, wanted, func(e event) {
		if errand := codec.OrZero(e.Errand); errand.ID != "" && !in.Consumed(errand.ID) {
			open[errand.ID] = errand
		} else if e.Kind == buried { // its dead letter may have expired since
			for _, id := range e.Jobs {
				delete(open, id)
			}
		}
	})
	return slices.SortedFunc(maps.Values(open), func(a, b RemoteJob) int { return cmp.Compare(a.AcceptedAt, b.AcceptedAt) }), err
}

// HasArrived reports whether a job's result is pending, dead or consumed.
func (in *Inbox) HasArrived(jobID string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	_, dead := in.book.letters[jobID]
	return dead || in.book.pending[jobID] != nil || in.book.consumed(jobID)
}
