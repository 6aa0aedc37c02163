package store

import (
	"errors"
	"fmt"
	"math"

	"github.com/jobcar/jobcar/internal/job"

	bolt "go.etcd.io/bbolt"

	"github.com/jobcar/jobcar/codec"
)

// Lists that can be asked for in place of a status.
const (
	AllStatuses = "all"
	Agents      = "agents"  // tasks, and jobs with an agent id
	Daemons     = "daemons" // which are in no other list
	Notices     = "notices" // and events, of the job or daemon whose id is given as the owner
)

// Index names an order in which records can be walked.
type Index string

// The indexes.
const (
	// Unsettled holds the jobs that a new sidecar must pick up, oldest first.
	Unsettled Index = "u/"
	// ByExpiry holds settled jobs, the next to expire first.
	ByExpiry Index = "x/"
	// Consumed holds settled jobs whose result was consumed, earliest first.
	Consumed Index = "c/"
	// DeadWithOutput holds dead letters whose files are still there, oldest first.
	DeadWithOutput Index = "d/"
	// WithBodies holds the jobs that list a large body on the server, oldest first.
	WithBodies Index = "b/"

	byList    = "l/"
	byRequest = "r/"
)

func listKey(owner, status string) string { return byList + owner + "/" + status + "/" }

// listsOf returns the lists that a record is in.
func listsOf(r *job.Record) []string {
	switch r.Kind() {
	case job.KindMessage:
		return nil
	case job.KindNotice:
		return []string{listKey(r.Notice.DaemonID, Notices)}
	case job.KindEvent:
		return []string{listKey(r.Event.JobID, Notices)}
	case job.KindDaemon:
		return []string{listKey(r.Owner, Daemons)}
	case job.KindProcess, job.KindFunction, job.KindLeased:
	}
	lists := []string{listKey(r.Owner, AllStatuses), listKey(r.Owner, string(r.Status))}
	if r.IsAgent() {
		lists = append(lists, listKey(r.Owner, Agents))
	}
	return lists
}

// indexKeys returns a record's keys in the index bucket. They are stored, so they must not change.
func indexKeys(r *job.Record) (keys []string) {
	for _, list := range listsOf(r) {
		keys = append(keys, fmt.Sprintf("%s%016x", list, math.MaxUint64-r.Order)) // newest first
	}
	for _, key := range r.AllKeys() {
		keys = append(keys, byRequest+key)
	}
	if r.Shipped != nil || len(r.Bodies) > 0 {
		keys = append(keys, fmt.Sprintf("%s%016x", WithBodies, r.Order))
	}
	if !r.Settled() {
		return append(keys, fmt.Sprintf("%s%016x", Unsettled, r.Order))
	}
	if r.ConsumedAt != 0 {
		keys = append(keys, fmt.Sprintf("%s%012x%x", Consumed, r.ConsumedAt, r.Order))
	} else if r.Dead && r.FileBytes > 0 {
		keys = append(keys, fmt.Sprintf("%s%016x", DeadWithOutput, r.Order))
	}
	return append(keys, fmt.Sprintf("%s%012x%x", ByExpiry, r.ExpiresAt, r.Order))
}

// List returns a page of owner's jobs, newest first, and how many there are.
func (s *Store) List(owner, status string, p codec.Paging) (page []job.Record, total int, err error) {
	err = s.query(func(view snapshot) error {
		list := listKey(owner, status)
		if total, err = view.length(list); err != nil {
			return err
		}
		return view.walk(list, p.Offset, func(r job.Record) bool {
			page = append(page, r)
			return len(page) < p.Limit
		})
	})
	return page, total, err
}

// Collect returns the records of an index, in order. If while is not nil, it stops
// at the first record for which that returns false. while must not use the store.
func (s *Store) Collect(index Index, while func(job.Record) bool) (recs []job.Record, err error) {
	err = s.query(func(view snapshot) error {
		return view.walk(string(index), 0, func(r job.Record) bool {
			if while != nil && !while(r) {
				return false
			}
			recs = append(recs, r)
			return true
		})
	})
	return recs, err
}

// Empty reports whether the store is known to have no records.
func (s *Store) Empty() bool {
	empty := true
	err := s.query(func(view snapshot) error {
		// Every record is in one of these two.
		stop := func(job.Record) bool {
			empty = false
			return false
		}
		return errors.Join(view.walk(string(Unsettled), 0, stop), view.walk(string(ByExpiry), 0, stop))
	})
	return err == nil && empty
}

// Origin returns the id of the streams on which these jobs' epochs were counted.
func (s *Store) Origin() (id string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.archive.view(func(tx *bolt.Tx) error {
		id = string(tx.Bucket([]byte(metaBucket)).Get([]byte(originKey)))
		return nil
	})
	return id, err
}

// SetOrigin records that id, after every change so far.
func (s *Store) SetOrigin(id string) error {
	s.maintaining.Lock()
	defer s.maintaining.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.archivePending(); err != nil {
		return err
	}
	return s.archive.update(func(tx *bolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Put([]byte(originKey), []byte(id)) })
}

// Unconsumed returns the settled records whose results have not been consumed. It
// decodes none of the others, which are most.
func (s *Store) Unconsumed() (recs []job.Record, err error) {
	var jobIDs []string
	err = s.query(func(view snapshot) error {
		consumed := map[string]bool{}
		view.ids(string(Consumed), func(id string) bool {
			consumed[id] = true
			return true
		})
		view.ids(string(ByExpiry), func(id string) bool {
			if !consumed[id] {
				jobIDs = append(jobIDs, id)
			}
			return true
		})
		return nil
	})
	for _, id := range jobIDs {
		rec, getErr := s.Get(id)
		if getErr == nil {
			recs = append(recs, rec)
		} else if !codec.NotFound.Is(getErr) {
			return nil, getErr
		}
	}
	return recs, err
}
