package retention

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// Owners is the sessions that a sidecar serves.
type Owners interface {
	Name() string
	// Address returns an owner's address, as subjects have it.
	Address(owner string) string
	// Inbox returns nil unless the owner's session is open.
	Inbox(owner string) *delivery.Inbox
}

// StoredConfig is what a Stored works on.
type StoredConfig struct {
	Store    *store.Store
	Settings *settings.Settings
	Bus      *bus.Bus
	Owners   Owners
	Tasks    *background.Group
	Log      *slog.Logger
	// KnowsAllJobs reports whether this home has a record of each remote job that is under way.
	// It does not just after the session has moved here.
	KnowsAllJobs func() bool
}

// Stored looks after the large bodies that this sidecar's sessions own on the server: the
// inputs of their remote jobs, and the parts of those jobs' results. It holds them under
// max_stored, and removes each once no record lists it.
//
// The records are the truth. The count in memory is only ever too high, until the next
// recount, and no start is refused without one.
type Stored struct {
	cfg   StoredConfig
	blobs *blob.Store
	wake  notify.Notifier

	// deciding is held to recount, and to decide what is removed. It is taken before mu and
	// the store's locks, and is not held over a request to the server.
	deciding sync.Mutex
	counted  bool
	// listedBy has, for the key of an input, a job whose record listed it at the last recount.
	listedBy map[string]string

	mu       sync.Mutex // no other lock is taken under it
	bytes    int64
	held     map[string]int // by key, the starts that are about to list an input
	released []job.Record   // records whose bodies have yet to be removed
}

// NewStored returns a Stored, which removes nothing in the background until Run.
func NewStored(cfg StoredConfig) *Stored {
	return &Stored{cfg: cfg, blobs: blob.New(cfg.Bus), wake: notify.New(), held: map[string]int{}}
}

// owns reports whether rec is an owner's record, rather than a runner's.
func (s *Stored) owns(rec job.Record) bool {
	return subjects.Host(s.cfg.Owners.Address(rec.Owner)) == s.cfg.Owners.Name()
}

// Reserve counts inputs that are about to be stored, and makes room for them. With 0 it
// checks that a job may be sent out at all. It may take long, so hold no lock.
func (s *Stored) Reserve(ctx context.Context, bytes int64) error {
	limit := int64(s.cfg.Settings.MaxStored)
	if bytes > limit {
		return codec.ResourceExhausted.Errorf("the job's inputs have %s, over the limit of %s (max_stored)", settings.Bytes(bytes), s.cfg.Settings.MaxStored)
	}
	used, err := s.makeRoom(ctx, s.goal()-bytes, job.Now())
	if err != nil {
		return err
	}
	if used+bytes > limit && !isAdmitted(ctx) {
		return codec.ResourceExhausted.Errorf("the NATS server holds %s for jobs of this session whose results are not consumed, and the limit is %s (max_stored); "+
			"consume results or `jobcar forget` jobs", settings.Bytes(used), s.cfg.Settings.MaxStored)
	}
	s.add(bytes)
	return nil
}

// goal returns the size above which the bodies of consumed jobs are removed. A stream with a
// limit is shared with other sessions, so there they may take only a small part of it.
func (s *Stored) goal() int64 {
	const share = 8
	goal := int64(s.cfg.Settings.MaxStored)
	if capacity := s.cfg.Bus.Capacity(subjects.BodyStream); capacity > 0 {
		return min(goal, capacity/share)
	}
	return goal
}

// Arrived counts the body of a result. It does not block, and may be called under any lock.
func (s *Stored) Arrived(body codec.Body) {
	if s.add(body.Size) > s.goal() {
		s.wake.Notify()
	}
}

func (s *Stored) add(bytes int64) (total int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes += bytes
	return s.bytes
}

// Hold keeps an input from being removed until release, by when a record should list it.
// It reports whether the input is in use. One that is not may be gone, unless it is new.
func (s *Stored) Hold(key string) (release func(), inUse bool) {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	isListed := func() bool {
		rec, _ := s.cfg.Store.Get(s.listedBy[key])
		return slices.ContainsFunc(rec.Bodies, func(b codec.Body) bool { return b.Key == key })
	}
	inUse = s.isHeld(key) || isListed()
	if !inUse {
		_, _ = s.recount() // after a failure the caller stores it again
		inUse = isListed()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[key]++
	return sync.OnceFunc(func() {
		// Under deciding, or a recount could miss both the record and the hold.
		s.deciding.Lock()
		defer s.deciding.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held[key]--
		if s.held[key] == 0 {
			delete(s.held, key)
		}
	}), inUse
}

func (s *Stored) isHeld(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[key] > 0
}

// recount returns the records that list bodies. The caller holds deciding.
func (s *Stored) recount() ([]job.Record, error) {
	before := s.add(0)
	recs, err := s.cfg.Store.Collect(store.WithBodies, nil)
	if err != nil {
		return nil, err
	}
	recs = slices.DeleteFunc(recs, func(rec job.Record) bool { return !s.owns(rec) })
	s.listedBy = map[string]string{}
	var total int64
	for _, rec := range recs {
		total += codec.OrZero(rec.Shipped).Size
		for _, input := range rec.Bodies {
			if s.listedBy[input.Key] == "" {
				total += input.Size
			}
			s.listedBy[input.Key] = rec.ID
		}
	}
	s.add(total - before) // what was added meanwhile stays
	s.counted = true
	return recs, nil
}

// makeRoom removes the bodies of jobs that were consumed by the given time, earliest first,
// until at most goal bytes are stored. It returns how many are.
func (s *Stored) makeRoom(ctx context.Context, goal, consumedBy int64) (used int64, err error) {
	victims, err := s.evict(goal, consumedBy)
	if err == nil {
		err = s.Remove(ctx, victims...)
	}
	return s.add(0), err
}

// evict is makeRoom's part in the store. It returns the records as they were before.
func (s *Stored) evict(goal, consumedBy int64) (victims []job.Record, err error) {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	if s.counted && s.add(0) <= goal {
		return nil, nil
	}
	recs, err := s.recount()
	if err != nil {
		return nil, err
	}
	users := map[string]int{}
	for _, rec := range recs {
		for _, input := range rec.Bodies {
			users[input.Key]++
		}
	}
	slices.SortFunc(recs, func(a, b job.Record) int { return cmp.Compare(a.ConsumedAt, b.ConsumedAt) })
	for _, rec := range recs {
		if rec.ConsumedAt == 0 || rec.ConsumedAt > consumedBy || s.add(0) <= goal {
			continue
		}
		_, err := s.cfg.Store.Update(rec.ID, nil, func(rec *job.Record) bool {
			rec.Shipped = nil
			rec.Bodies = nil
			return true
		})
		if err != nil && !codec.NotFound.Is(err) {
			return victims, err
		}
		victims = append(victims, rec)
		s.add(-codec.OrZero(rec.Shipped).Size)
		for _, input := range rec.Bodies {
			users[input.Key]--
			if users[input.Key] == 0 {
				s.add(-input.Size)
			}
		}
	}
	return victims, nil
}

// Remove removes the bodies of jobs that are going, except inputs that others still list.
func (s *Stored) Remove(ctx context.Context, going ...job.Record) error {
	const timeout = 5 * time.Minute
	going = slices.DeleteFunc(slices.Clone(going), func(rec job.Record) bool { return !s.mayHaveBodies(rec) })
	if len(going) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	unused, err := s.unlist(going)
	if err != nil {
		return err
	}
	for _, rec := range going {
		owner := s.cfg.Owners.Address(rec.Owner)
		if rec.Shipped != nil || mayHaveStrays(rec) {
			if err := s.blobs.Remove(ctx, blob.Outputs(owner, subjects.Any, rec.ID), subjects.Any); err != nil {
				return err
			}
		}
		for _, input := range rec.Bodies {
			if !unused[input.Key] {
				continue
			}
			delete(unused, input.Key)
			if err := s.blobs.Remove(ctx, subjects.Places(owner), input.Key); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayHaveStrays reports whether a runner may have stored outputs that the job's result
// does not name: those of an earlier attempt, or of one that was called lost.
func mayHaveStrays(rec job.Record) bool {
	return rec.Remote && rec.Runner != "" && (rec.EndedByOwner || rec.Attempt > 1)
}

func (s *Stored) mayHaveBodies(rec job.Record) bool {
	return s.owns(rec) && (rec.Shipped != nil || len(rec.Bodies) > 0 || mayHaveStrays(rec) && s.cfg.Bus.HasBodies())
}

// unlist takes the inputs off the records that are going, and returns the keys of those
// that nothing lists any more. Hold then no longer finds them in use.
func (s *Stored) unlist(going []job.Record) (unused map[string]bool, err error) {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	unused = map[string]bool{}
	for _, rec := range going {
		for _, input := range rec.Bodies {
			unused[input.Key] = true
		}
		_, err := s.cfg.Store.Update(rec.ID, nil, func(rec *job.Record) bool {
			listed := len(rec.Bodies) > 0
			rec.Bodies = nil
			return listed
		})
		if err != nil && !codec.NotFound.Is(err) {
			return nil, err
		}
	}
	if len(unused) == 0 {
		return nil, nil
	}
	if _, err := s.recount(); err != nil {
		return nil, err
	}
	for key := range unused {
		unused[key] = s.listedBy[key] == "" && !s.isHeld(key)
	}
	return unused, nil
}

// Discard has the inputs of a start that was refused removed in the background, unless a
// record lists them.
func (s *Stored) Discard(owner string, inputs []codec.Body) {
	s.release(job.Record{Ownership: job.Ownership{Owner: owner}, Spec: job.Spec{Bodies: inputs}})
}

// release has the bodies of a record that has been deleted removed in the background.
func (s *Stored) release(rec job.Record) {
	if !s.mayHaveBodies(rec) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.released = append(s.released, rec)
	s.wake.Notify()
}
