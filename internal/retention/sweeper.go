package retention

import (
	"errors"
	"math"
	"time"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
)

const never = math.MaxInt64

// Sweeper removes jobs when they expire, or on request.
type Sweeper struct {
	cfg    Config
	expiry *Expiry
	// nextScrub is the earliest time for another scrub. Only Run uses it.
	nextScrub time.Time
}

// NewSweeper returns a sweeper, which removes nothing by itself until Run.
func NewSweeper(cfg Config, expiry *Expiry) *Sweeper { return &Sweeper{cfg: cfg, expiry: expiry} }

// Forget erases ended jobs, down to what they left in the store's free space.
func (s *Sweeper) Forget(ids ...string) error {
	for _, id := range ids {
		if err := s.cfg.own().remove(id); err != nil {
			return err
		}
	}
	return s.cfg.scrubOwn()
}

// Run sweeps each time that a job expires, until the task group is cancelled. Now and
// then it also visits the sessions that have no sidecar, which nobody else would clear.
func (s *Sweeper) Run() {
	const minInterval, firstVisit, visitInterval = time.Second, 10 * time.Second, time.Hour
	due := &s.expiry.next
	due.Store(job.Now())
	visit := time.After(firstVisit)
	for {
		select {
		case <-s.cfg.Tasks.Context().Done():
			return
		case <-s.expiry.earlier:
		case <-visit:
			visit = time.After(visitInterval)
			s.sweepInactive()
			if err := s.cfg.own().removeOrphans(); err != nil {
				s.cfg.Log.Warn("cannot remove stray files", "error", err)
			}
		case <-time.After(max(minInterval, protocol.Millis(due.Load()-job.Now()))):
			due.Store(never)
			next, removed := s.sweep(s.cfg.own())
			if removed {
				s.cfg.Streams.Compact()
			}
			next = min(next, s.scrubIfDue())
			due.Store(min(next, due.Load())) // a job may have got an earlier expiry meanwhile
		}
	}
}

// sweep removes expired jobs, and returns when to look again.
func (s *Sweeper) sweep(from sessionStore) (next int64, removed bool) {
	const retryAfter, batch = time.Minute, 1000
	ctx := s.cfg.Tasks.Context()
	next = never
	for ctx.Err() == nil {
		taken := 0
		expired, err := from.store.Collect(store.ByExpiry, func(rec job.Record) bool {
			if rec.ExpiresAt > job.Now() {
				next = rec.ExpiresAt
				return false
			}
			taken++
			return taken <= batch
		})
		for _, rec := range expired {
			if current, _ := from.store.Get(rec.ID); current.ExpiresAt == rec.ExpiresAt && ctx.Err() == nil {
				err = errors.Join(err, from.remove(rec.ID))
				removed = true
			}
		}
		if err != nil {
			s.cfg.Log.Warn("cannot remove every expired job", "dir", from.dir, "error", err)
			return min(next, job.Now()+retryAfter.Milliseconds()), removed
		}
		if len(expired) < batch {
			break
		}
	}
	return next, removed
}

// scrubIfDue scrubs if there is need, unless the last time was too recent, and returns
// when to look again. A scrub visits the whole archive, and with many jobs kept some
// expire every second, so scrubs get at most a fiftieth of the time.
func (s *Sweeper) scrubIfDue() (next int64) {
	const restFactor, maxRest = 50, 30 * time.Second
	if !s.cfg.Store.NeedsScrub() {
		return never
	}
	began := time.Now()
	if began.Before(s.nextScrub) {
		return s.nextScrub.UnixMilli()
	}
	if err := s.cfg.scrubOwn(); err != nil {
		s.cfg.Log.Warn("cannot erase the traces of removed jobs", "error", err)
		s.nextScrub = time.Now().Add(maxRest)
		return s.nextScrub.UnixMilli()
	}
	s.nextScrub = time.Now().Add(min(maxRest, restFactor*time.Since(began)))
	return never
}

// sweepInactive clears up after the sessions that may never come back. A harness
// leaves one for each conversation, and together they would fill the home.
func (s *Sweeper) sweepInactive() {
	s.cfg.eachInactive(func(other sessionStore) {
		s.sweep(other)
		if other.store.NeedsScrub() {
			if err := other.scrub(); err != nil {
				s.cfg.Log.Warn("cannot erase the traces of removed jobs", "dir", other.dir, "error", err)
			}
		}
		if other.abandoned(s.cfg.Settings.DeadRetention) {
			if err := s.cfg.Home.RemoveSession(other.dir); err != nil {
				s.cfg.Log.Warn("cannot remove an unused session's directory", "dir", other.dir, "error", err)
			}
		}
	})
}
