package store

import (
	"errors"
	"fmt"
	"math"

	bolt "go.etcd.io/bbolt"

	"github.com/jobcar/jobcar/codec"
)

// Lists that can be asked for in place of a status.
const (
	AllStatuses = "all"
	Agents      = "agents"  // tasks, and jobs with an agent id
	Daemons     = "daemons" // which are in no other list
	Notices     = "notices" // of the daemon whose id is given as the owner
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

	byList    = "l/"
	byRequest = "r/"
)

func listKey(owner, status string) string { return byList + owner + "/" + status + "/" }

func listsOf(r *Record) []string {
	switch {
	case r.Sender != nil:
		return nil
	case r.Notice != nil:
		return []string{listKey(r.Notice.DaemonID, Notices)}
	case r.Daemon != nil:
		return []string{listKey(r.Owner, Daemons)}
	}
	lists := []string{listKey(r.Owner, AllStatuses), listKey(r.Owner, string(r.Status))}
	if r.AgentID != "" || r.Type == "task" {
		lists = append(lists, listKey(r.Owner, Agents))
	}
	return lists
}

func indexKeys(r *Record) (keys []string) {
	for _, list := range listsOf(r) {
		keys = append(keys, fmt.Sprintf("%s%016x", list, math.MaxUint64-r.Order)) // newest first
	}
	for _, key := range r.allKeys() {
		keys = append(keys, byRequest+key)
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
func (s *Store) List(owner, status string, p codec.Paging) (page []Record, total int, err error) {
	err = s.query(func(view snapshot) error {
		list := listKey(owner, status)
		if total, err = view.length(list); err != nil {
			return err
		}
		return view.walk(list, p.Offset, func(r Record) bool {
			page = append(page, r)
			return len(page) < p.Limit
		})
	})
	return page, total, err
}

// Collect returns the records of an index, up to the first that fails while, if
// that is given. It must not use the store.
func (s *Store) Collect(index Index, while func(Record) bool) (recs []Record, err error) {
	err = s.query(func(view snapshot) error {
		return view.walk(string(index), 0, func(r Record) bool {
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
		stop := func(Record) bool {
			empty = false
			return false
		}
		return errors.Join(view.walk(string(Unsettled), 0, stop), view.walk(string(ByExpiry), 0, stop))
	})
	return err == nil && empty
}

// Bus returns the id of the streams on which these jobs' epochs were counted.
func (s *Store) Bus() (id string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.archive.view(func(tx *bolt.Tx) error {
		id = string(tx.Bucket([]byte(metaBucket)).Get([]byte(busKey)))
		return nil
	})
	return id, err
}

// SetBus records that id, after every change so far.
func (s *Store) SetBus(id string) error {
	s.tidying.Lock()
	defer s.tidying.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.archiveFresh(); err != nil {
		return err
	}
	return s.archive.update(func(tx *bolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Put([]byte(busKey), []byte(id)) })
}
