package runner

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
)

// Forget erases ended jobs, down to what they left in the store's free space.
func (r *Runner) Forget(ids ...string) error {
	for _, id := range ids {
		if err := (shelf{r.dir, r.store}).remove(id); err != nil {
			return err
		}
	}
	return r.scrub()
}

// scrub removes what removed jobs have left in the store's files and the keeper's.
func (r *Runner) scrub() error {
	const patience = 2 * time.Second // a keeper that is suspended does it when it wakes
	r.mu.Lock()
	link := r.link
	r.mu.Unlock()
	if link != nil {
		ctx, cancel := context.WithTimeout(r.life, patience)
		defer cancel()
		link.AwaitCollected(ctx)
	}
	return shelf{r.dir, r.store}.scrub()
}

// scrubIfDue scrubs if there is need, unless the last time was too recent, and
// returns when to look again. A scrub visits the whole archive, and with many jobs
// kept some expire every second, so scrubs get at most a fiftieth of the time.
func (r *Runner) scrubIfDue(restUntil *time.Time) (next int64) {
	const restFactor, longestRest = 50, 30 * time.Second
	began := time.Now()
	if !r.store.NeedsScrub() {
		return math.MaxInt64
	} else if began.Before(*restUntil) {
		return restUntil.UnixMilli()
	}
	if err := r.scrub(); err != nil {
		r.cfg.Log.Warn("cannot erase the traces of removed jobs", "error", err)
		*restUntil = time.Now().Add(longestRest)
		return restUntil.UnixMilli()
	}
	*restUntil = time.Now().Add(min(longestRest, restFactor*time.Since(began)))
	return math.MaxInt64
}

// expireIn returns the time d from now, and makes sure of a sweep by then.
func (r *Runner) expireIn(d time.Duration) int64 {
	at := now() + d.Milliseconds()
	if at < r.sweepAt.Load() {
		r.sweepAt.Store(at)
		r.toSweep.Notify()
	}
	return at
}

// sweepForever sleeps until the next job expires. Nobody else would clear the
// sessions that never come back, so it visits those too, now and then.
func (r *Runner) sweepForever() {
	const leastGap, firstVisit, visitEvery = time.Second, 10 * time.Second, time.Hour
	r.sweepAt.Store(now())
	var restUntil time.Time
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
		case <-time.After(max(leastGap, protocol.Millis(r.sweepAt.Load()-now()))):
			r.sweepAt.Store(math.MaxInt64)
			next, removed := r.sweep(shelf{r.dir, r.store})
			if removed {
				r.cfg.Swept()
			}
			next = min(next, r.scrubIfDue(&restUntil))
			r.sweepAt.Store(min(next, r.sweepAt.Load()))
		}
	}
}

// sweep removes expired jobs, and returns when to look again.
func (r *Runner) sweep(s shelf) (next int64, removed bool) {
	const afterFailure, batch = time.Minute, 1000
	next = math.MaxInt64
	for r.life.Err() == nil {
		taken := 0
		due, err := s.store.Collect(store.ByExpiry, func(rec store.Record) bool {
			if rec.ExpiresAt > now() {
				next = rec.ExpiresAt
				return false
			}
			taken++
			return taken <= batch
		})
		for _, rec := range due {
			if current, _ := s.store.Get(rec.ID); current.ExpiresAt == rec.ExpiresAt && r.life.Err() == nil {
				err = errors.Join(err, s.remove(rec.ID))
				removed = true
				runtime.Gosched() // a start should not wait for a long sweep
			}
		}
		if err != nil {
			r.cfg.Log.Warn("cannot remove every expired job", "dir", s.dir, "error", err)
			return min(next, now()+afterFailure.Milliseconds()), removed
		} else if len(due) < batch {
			break
		}
	}
	return next, removed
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

// scrub makes removals final: no trace is left, and a power cut brings none back.
func (s shelf) scrub() error {
	return errors.Join(home.Sync(s.dir.Jobs()), s.store.Scrub())
}

func (s shelf) removeFiles(id string) error {
	job := s.dir.Job(id)
	return errors.Join(os.RemoveAll(job.Ring()), os.RemoveAll(job.KeptDir()), artifact.Clear(job))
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
