// Package overview finds work across the sessions of a home: what runs, and which
// results wait. It serves `ps`, ids that work across sessions, reminders and `top`.
//
// It asks a session's sidecar if one runs, and otherwise reads the session's store.
//
// What always holds: it writes nothing, consumes nothing, starts no service, and keeps
// no idle sidecar from leaving.
package overview

import (
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/store"
)

// Query chooses records from one session's store. With no field set, it chooses the
// jobs and daemons that have not ended.
type Query struct {
	// ID asks for that job alone, whether or not it has ended.
	ID string `json:"id,omitempty"`
	// Owner leaves out the jobs of other owners.
	Owner string `json:"owner,omitempty"`
	// Under leaves out the jobs that are not in that directory or below it. See Project.
	Under string `json:"under,omitempty"`
	// DaemonsOnly leaves out all but daemons.
	DaemonsOnly bool `json:"daemons_only,omitempty"`
	// Waiting adds up to that many jobs whose results have not been consumed.
	Waiting int `json:"waiting,omitempty"`
	// Latest adds up to that many of Owner's latest jobs, whatever has become of them.
	Latest int `json:"latest,omitempty"`
}

// Answer is what one session's store has for a Query.
type Answer struct {
	Records []job.Record `json:"records"`
	// More says that more results wait than the query asked for.
	More bool `json:"more,omitempty"`
	// Problem says why the store could not be read.
	Problem string `json:"problem,omitempty"`
}

// Records is a session's jobs: a store.Store, or the jobtable.Table over one.
type Records interface {
	Get(id string) (job.Record, error)
	List(owner, list string, p codec.Paging) ([]job.Record, int, error)
	Collect(index store.Index, while func(job.Record) bool) ([]job.Record, error)
	WalkUnconsumed(visit func(job.Record) bool) error
}

// Answer runs the query.
func (q Query) Answer(records Records) (a Answer) {
	var err error
	if q.ID != "" {
		err = q.addByID(&a, records)
	} else if err = q.addWork(&a, records); err == nil && q.Latest > 0 {
		err = q.addLatest(&a, records)
	}
	if err != nil {
		return Answer{Problem: err.Error()}
	}
	return a
}

func (q Query) addByID(a *Answer, records Records) error {
	rec, err := records.Get(q.ID)
	if codec.NotFound.Is(err) {
		return nil
	}
	a.Records = []job.Record{rec}
	return err
}

func (q Query) addWork(a *Answer, records Records) error {
	unsettled, err := records.Collect(store.Unsettled, nil)
	if err != nil {
		return err
	}
	under := newDirFilter(q.Under)
	room := q.Waiting
	add := func(rec job.Record) bool {
		switch {
		case !rec.IsJob(), rec.Ended() && !isWaiting(&rec):
		case q.Owner != "" && rec.Owner != q.Owner, q.DaemonsOnly && !rec.IsDaemon(), !under.keeps(rec.Dir):
		case !rec.Ended():
			a.Records = append(a.Records, rec)
		case room > 0:
			room--
			a.Records = append(a.Records, rec)
		default:
			a.More = true
		}
		return !a.More
	}
	for _, rec := range slices.Backward(unsettled) {
		add(rec)
	}
	if q.Waiting == 0 {
		return nil
	}
	return records.WalkUnconsumed(add)
}

func (q Query) addLatest(a *Answer, records Records) error {
	latest, _, err := records.List(q.Owner, store.AllStatuses, codec.Paging{Limit: q.Latest})
	added := map[string]bool{}
	for _, rec := range a.Records {
		added[rec.ID] = true
	}
	a.Records = append(a.Records, slices.DeleteFunc(latest, func(rec job.Record) bool { return added[rec.ID] })...)
	return err
}

// isWaiting reports whether a job's result is still to be taken from its owner's inbox.
func isWaiting(rec *job.Record) bool {
	return rec.Ended() && !rec.IsDaemon() && rec.ConsumedAt == 0 && !rec.Dead && !rec.Ownerless
}
