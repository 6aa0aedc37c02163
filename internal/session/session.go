// Package session holds the sessions that one sidecar serves: its own, called the
// root, and one for each of its jobs that uses jobcar in turn.
//
// A Session is an inbox, plus the callers that are waiting on it and its latest yield.
// The Registry finds open sessions by name, and the Manager opens and closes them.
//
// What always holds: a job's record says that its session is open before it is, and
// until it has been closed, so that a later sidecar can finish the closing.
package session

import (
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
)

// ReadTimeout bounds a request that only reads the streams.
const ReadTimeout = 20 * time.Second

// Session is a session that is served here.
type Session struct {
	Name    string
	Inbox   *delivery.Inbox
	Holders *Holders
	Yields  *Yields
	// Finishing counts callers that are about to take or acknowledge a result, or to be
	// told that the sidecar has stopped. A sidecar that shuts down waits a little for them.
	Finishing *background.Activity
}

// Requester is whom a request is from.
type Requester struct {
	// Owner is the session that owns what the request starts, as in job.Ownership.
	Owner string
	// Session is the owner's, or nil if another sidecar serves it.
	Session *Session
	// Operator says that it may look past its own session.
	Operator bool
	// Ownerless says that it is an operator on the bus, who has no session of its own.
	Ownerless bool
}

// Requester returns the session as the sender of a request.
func (s *Session) Requester() Requester { return Requester{Owner: s.Name, Session: s} }

// IsCurrent reports whether a job belongs to the requester's current conversation, as
// far as this sidecar can know.
func (r Requester) IsCurrent(rec job.Record) bool {
	if r.Session == nil {
		return true
	}
	_, current := r.Session.Inbox.ResolveEpoch(rec.ID, rec.LatestEpoch())
	return current
}

// Epochs returns those of the requester's current conversation, or nil if they are not known here.
func (r Requester) Epochs() []uint64 {
	if r.Session == nil {
		return nil
	}
	return r.Session.Inbox.Epochs()
}

// View returns a job as the requester sees it, with the epoch that it now counts as.
func (r Requester) View(rec job.Record) codec.Job {
	view := rec.View()
	if r.Session != nil && rec.Owner == r.Owner {
		view.Epoch, _ = r.Session.Inbox.ResolveEpoch(rec.ID, view.Epoch)
	}
	return view
}

// OwnJob returns the job whose session the requester is, or the zero Record.
func (r Requester) OwnJob(table *jobtable.Table) job.Record {
	if r.Session == nil || !ids.IsJob(r.Owner) {
		return job.Record{}
	}
	rec, _ := table.Get(r.Owner)
	return rec
}

// Ended returns the error for a request from the session of a job that has ended.
func Ended(name string) error {
	return codec.NotFound.Errorf("session %s ended with its job; name another with --session", name)
}
