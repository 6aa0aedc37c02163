// Package why answers `jobcar why`: what has happened to a job and its result, and what they
// are waiting for now. It works in a sidecar and without one.
//
// What always holds: it changes nothing, and starts no sidecar.
package why

import (
	"cmp"
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/subjects"
)

// Tracer traces jobs for one session.
type Tracer struct {
	Bus *bus.Bus
	// Session is the one whose credentials the bus has.
	Session string
	// Sidecar is nil unless this is that session's sidecar.
	Sidecar Sidecar
}

// Sidecar is what only a running sidecar knows.
type Sidecar interface {
	// Inbox returns the inbox at an address, or nil if it is not served here.
	Inbox(address string) *delivery.Inbox
	// Waiting returns what a job that runs here, or a result that is published from here, waits for.
	Waiting(job.Record) *codec.Waiting
}

// Trace returns the history of a job. The ledger of owner is searched, which may be subjects.Any.
// If this home has no record of the job, rec is zero.
func (t Tracer) Trace(ctx context.Context, owner, jobID string, rec job.Record) (*codec.History, error) {
	if !t.Bus.Conn.IsConnected() && rec.ID != "" {
		waiting := cmp.Or(t.here(rec), codec.ForServer.Because("%s is not connected to the NATS server, which has the rest of this history", t.Session))
		return &codec.History{JobID: jobID, Events: rec.Steps(), Waiting: waiting}, nil
	}
	history, err := delivery.History(ctx, t.Bus, owner, jobID, rec.Steps())
	if err != nil && !codec.NotFound.Is(err) || !ids.IsItem(jobID) || isSettled(history) {
		return history, err
	}
	address := rec.Owner
	if ids.IsJob(address) {
		address = subjects.Address(address, t.Session)
	}
	if rec.ID == "" {
		found, entry, findErr := delivery.FindJob(ctx, t.Bus, owner, jobID)
		if found == "" || findErr != nil {
			return history, cmp.Or(findErr, err)
		}
		address = found
		if entry != nil && len(history.Events) == 0 {
			rec = recordOf(address, entry)
			history.Events = []codec.Step{{At: entry.AcceptedAt, Event: "accepted", Detail: "by " + subjects.Host(address)}}
		}
	}
	history.Waiting, err = t.waiting(ctx, address, history, rec)
	return history, err
}

// isSettled reports whether a result has been consumed or erased.
func isSettled(history *codec.History) bool {
	last := lastStep(history).Event
	return last == "consumed" || last == "forgotten"
}

func lastStep(history *codec.History) codec.Step {
	if len(history.Events) == 0 {
		return codec.Step{}
	}
	return history.Events[len(history.Events)-1]
}

// recordOf returns as much of a record as a ledger's entry gives.
func recordOf(owner string, entry *delivery.RemoteJob) job.Record {
	rec := job.Record{ID: entry.ID}
	rec.Owner = owner
	rec.Status = codec.Queued
	rec.ForWorker = entry.ForWorker
	rec.Attempt = entry.Attempt
	rec.Placement = job.Placement{Remote: true, Runner: entry.Runner, Pool: entry.Pool}
	if entry.Waiting || entry.Pool == "" && entry.Runner == "" { // only its owner's sidecar knows more
		rec.Runner = subjects.Host(owner)
	}
	return rec
}

// waiting looks at the end of a result's way first, since a record may be behind the streams.
func (t Tracer) waiting(ctx context.Context, address string, history *codec.History, rec job.Record) (*codec.Waiting, error) {
	waiting, err := t.inInbox(ctx, address, history.JobID)
	switch last := lastStep(history); {
	case waiting != nil || err != nil:
		return waiting, err
	case last.Event == "dead":
		return codec.ForAdoption.Because("it is a dead letter (%s); `jobcar adopt %s` delivers it", last.Detail, history.JobID), nil
	case rec.ID == "":
		return nil, nil
	}
	return t.ofJob(ctx, address, rec), nil
}

func (t Tracer) inInbox(ctx context.Context, address, jobID string) (*codec.Waiting, error) {
	if t.Sidecar != nil {
		if inbox := t.Sidecar.Inbox(address); inbox != nil {
			return inbox.Waiting(jobID), nil
		}
	}
	if !t.Bus.Permissions.May(subjects.Ledger(address)) { // it is another session's, on a fleet
		return nil, nil
	}
	return delivery.ReadWaiting(ctx, t.Bus, address, jobID)
}
