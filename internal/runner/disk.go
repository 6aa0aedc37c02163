package runner

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
)

// disk estimates the size of the home. Measuring it means visiting every file,
// so between measurements this sidecar adds what its own jobs have written.
type disk struct {
	measuring       sync.Mutex
	restUntil       time.Time
	measured, grown atomic.Int64
	due             atomic.Int64 // Unix ms from which a start prompts a measurement
}

func (d *disk) grow(fileBytes int64) {
	const perJob = 2 << 10 // its record, and its share of the streams
	d.grown.Add(fileBytes + perJob)
}

func (d *disk) estimate() int64 { return d.measured.Load() + d.grown.Load() }

// MakeRoomFor counts bytes that are about to be stored, unless there is no room.
func (r *Runner) MakeRoomFor(ctx context.Context, bytes int64) error {
	err := r.checkRoom(ctx)
	if err == nil {
		r.disk.grown.Add(bytes)
	}
	return err
}

// checkRoom refuses when the home is over its cap and nothing more can go.
func (r *Runner) checkRoom(ctx context.Context) error {
	if free, err := r.cfg.Home.Free(); err == nil && free < home.MinFreeBytes {
		return codec.ResourceExhausted.Errorf("the disk is full: %s has %s left; free some space, as with `jobcar forget`", r.cfg.Home, settings.Bytes(free))
	}
	limit := int64(r.cfg.Settings.MaxDisk)
	d := &r.disk
	if d.estimate() > limit || d.grown.Load() > limit/8 {
		r.makeRoom(ctx, false)
	} else if due := d.due.Load(); now() > due && d.due.CompareAndSwap(due, now()+time.Minute.Milliseconds()) {
		r.mu.Lock()
		r.spawn(func() { r.makeRoom(r.life, true) })
		r.mu.Unlock()
	}
	if used := d.estimate(); used > limit {
		return codec.ResourceExhausted.Errorf("the home holds %s, over its limit of %s (max_disk); consume results or `jobcar forget` jobs. "+
			"A consumed job can go a minute later", settings.Bytes(used), r.cfg.Settings.MaxDisk)
	}
	return nil
}

// makeRoom measures the home and, if it is over the cap, evicts what it may.
func (r *Runner) makeRoom(ctx context.Context, force bool) {
	d := &r.disk
	d.measuring.Lock()
	defer d.measuring.Unlock()
	// A burst of refused starts shares one measurement.
	began := time.Now()
	if !force && d.grown.Load() == 0 && began.Before(d.restUntil) {
		return
	}
	defer func() { d.restUntil = time.Now().Add(time.Since(began)) }()
	for _, index := range []store.Index{store.Consumed, store.DeadWithOutput} {
		if r.measure() <= 0 {
			return
		}
		r.evict(shelf{r.dir, r.store}, index)
		r.eachDormant(func(s shelf) { r.evict(s, index) })
	}
	if r.measure() > 0 {
		r.cfg.Swept()
		for _, dir := range r.cfg.Home.Sessions() {
			if _, served := dir.Sidecar().Holder(); served && dir != r.dir {
				r.cfg.Crowded(ctx, dir)
			}
		}
		r.measure()
	}
}

// MakeWay evicts this session's jobs for the sake of another of the home.
func (r *Runner) MakeWay() {
	for _, index := range []store.Index{store.Consumed, store.DeadWithOutput} {
		if r.measure() > 0 {
			r.evict(shelf{r.dir, r.store}, index)
		}
	}
}

// measure returns how far the home is over its cap.
func (r *Runner) measure() int64 {
	grown := r.disk.grown.Load()
	total := r.cfg.Home.Size(r.life)
	r.disk.measured.Store(total)
	r.disk.grown.Add(-grown)
	return total - int64(r.cfg.Settings.MaxDisk)
}

// evict frees a tenth of the cap more than it must, so as not to be back at once.
func (r *Runner) evict(s shelf, index store.Index) {
	excess := r.disk.estimate() - int64(r.cfg.Settings.MaxDisk)/10*9
	victims, err := s.store.Collect(index, func(rec store.Record) bool {
		if excess <= 0 || rec.ConsumedAt > now()-leastRetention.Milliseconds() {
			return false
		}
		excess -= rec.FileBytes
		return true
	})
	for i := 0; i < len(victims) && err == nil; i++ {
		if victims[i].ConsumedAt != 0 {
			err = s.remove(victims[i].ID)
		} else if err = s.removeFiles(victims[i].ID); err == nil {
			_, err = s.store.Update(victims[i].ID, nil, func(rec *store.Record) bool {
				rec.Evicted = true
				rec.FileBytes = 0
				return true
			})
		}
		r.disk.measured.Add(-victims[i].FileBytes)
	}
	if err == nil && len(victims) > 0 {
		if s.store == r.store {
			r.cfg.Swept()
			err = r.scrub()
		} else {
			err = s.scrub()
		}
	}
	if err != nil {
		r.cfg.Log.Warn("cannot make room", "dir", s.dir, "error", err)
	}
}
