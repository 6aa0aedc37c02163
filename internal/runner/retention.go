package runner

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/store"
)

// Forget erases ended jobs, down to what they left in the store's free space.
func (r *Runner) Forget(ids ...string) error {
	for _, id := range ids {
		if err := (shelf{r.dir, r.store}).remove(id); err != nil {
			return err
		}
	}
	return r.store.Scrub()
}

// expireIn returns the time d from now, and makes sure of a sweep by then.
func (r *Runner) expireIn(d time.Duration) int64 {
	at := now() + d.Milliseconds()
	if at < r.sweepAt.Load() {
		r.sweepAt.Store(at)
		r.toSweep.Ring()
	}
	return at
}

// sweepForever sleeps until the next job expires. Nobody else would clear the
// sessions that never come back, so it visits those too, now and then.
func (r *Runner) sweepForever() {
	const leastGap, firstVisit, visitEvery = time.Second, 10 * time.Second, time.Hour
	r.sweepAt.Store(now())
	for visit := time.After(firstVisit); ; {
		select {
		case <-r.life.Done():
			return
		case <-r.toSweep:
		case <-visit:
			visit = time.After(visitEvery)
			r.tidyDormant()
			if err := (shelf{r.dir, r.store}).removeStrays(); err != nil {
				r.cfg.Log.Warn("cannot remove stray files", "error", err)
			}
		case <-time.After(max(leastGap, codec.Millis(r.sweepAt.Load()-now()))):
			r.sweepAt.Store(math.MaxInt64)
			next, removed := r.sweep(shelf{r.dir, r.store})
			if r.sweepAt.Store(min(next, r.sweepAt.Load())); removed {
				r.cfg.Swept()
			}
		}
	}
}

// sweep removes expired jobs, and returns when to look again.
func (r *Runner) sweep(s shelf) (next int64, removed bool) {
	const afterFailure = time.Minute
	next = math.MaxInt64
	due, err := s.store.Collect(store.ByExpiry, func(rec store.Record) bool {
		if rec.ExpiresAt > now() {
			next = rec.ExpiresAt
		}
		return next == math.MaxInt64
	})
	for _, rec := range due {
		if current, _ := s.store.Get(rec.ID); current.ExpiresAt == rec.ExpiresAt && r.life.Err() == nil {
			err = errors.Join(err, s.remove(rec.ID))
		}
	}
	if err != nil {
		r.cfg.Log.Warn("cannot remove every expired job", "dir", s.dir, "error", err)
		next = min(next, now()+afterFailure.Milliseconds())
	}
	return next, len(due) > 0
}

// shelf is the jobs of one session of the home.
type shelf struct {
	dir   home.Session
	store *store.Store
}

// remove deletes the files first, so that a crash leaves none without a record.
func (s shelf) remove(id string) error {
	if err := s.removeFiles(id); err != nil {
		return err
	}
	return s.store.Delete(id)
}

func (s shelf) removeFiles(id string) error {
	job := s.dir.Job(id)
	return errors.Join(os.RemoveAll(job.Ring()), os.RemoveAll(job.Kept()), artifact.Clear(job))
}

// removeStrays removes old files that belong to no job: those of a start or an
// upload that was cut short, or that a leftover process wrote too late.
func (s shelf) removeStrays() error {
	const age = time.Hour
	entries, err := os.ReadDir(s.dir.Jobs())
	for _, entry := range entries {
		id, _, _ := strings.Cut(entry.Name(), ".")
		if _, unknown := s.store.Get(id); codec.NotFound.Is(unknown) {
			if stat, _ := entry.Info(); stat != nil && time.Since(stat.ModTime()) > age {
				err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir.Jobs(), entry.Name())))
			}
		}
	}
	return err
}
