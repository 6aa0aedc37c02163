package retention

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
)

// evictionOrder lists what may be removed to make room, the least valuable first.
var evictionOrder = []store.Index{store.Consumed, store.DeadWithOutput}

// Disk holds the home under max_disk. Measuring the home means visiting every file,
// so between measurements it adds what this sidecar's own jobs have written.
type Disk struct {
	cfg Config

	measured, grown atomic.Int64
	// remeasureAt is the time from which a start prompts a measurement in the background.
	remeasureAt atomic.Int64

	// evicting lets one caller at a time measure and evict. It is taken with no other
	// lock held, and those who wait for it need its outcome.
	evicting  sync.Mutex
	restUntil time.Time
}

// NewDisk returns a Disk that has not measured anything yet.
func NewDisk(cfg Config) *Disk { return &Disk{cfg: cfg} }

// AddJob counts an ended job, message or notice, with its files.
func (d *Disk) AddJob(fileBytes int64) {
	const perJob = 2 << 10 // its record, and its share of the streams
	d.grown.Add(fileBytes + perJob)
}

// Reserve counts bytes that are about to be stored, unless Check refuses.
func (d *Disk) Reserve(ctx context.Context, bytes int64) error {
	if err := d.Check(ctx); err != nil {
		return err
	}
	d.grown.Add(bytes)
	return nil
}

type admittedKey struct{}

// ForGroup returns a context in which a job of the named group is not held to max_disk or
// max_stored, or ctx itself if the name is empty. A group is checked once, as a whole. Its held
// results cannot be consumed to make room, so they must not keep the rest of it from running.
func ForGroup(ctx context.Context, group string) context.Context {
	if group == "" {
		return ctx
	}
	return context.WithValue(ctx, admittedKey{}, true)
}

func isAdmitted(ctx context.Context) bool { return ctx.Value(admittedKey{}) != nil }

// CheckFree returns an error if the disk itself is full.
func (d *Disk) CheckFree() error {
	if free, err := d.cfg.Home.Free(); err == nil && free < home.MinFreeBytes {
		return codec.ResourceExhausted.Errorf("the disk is full: %s has %s left; free some space, as with `jobcar forget`", d.cfg.Home, settings.Bytes(free))
	}
	return nil
}

// Check returns an error if the disk is full, or if the home is over its limit and
// nothing more can be evicted. It may take long, so hold no lock.
func (d *Disk) Check(ctx context.Context) error {
	if err := d.CheckFree(); err != nil || isAdmitted(ctx) {
		return err
	}
	limit := int64(d.cfg.Settings.MaxDisk)
	due := d.remeasureAt.Load()
	if d.estimate() > limit || d.grown.Load() > limit/8 {
		d.makeRoom(ctx, false)
	} else if job.Now() > due && d.remeasureAt.CompareAndSwap(due, job.Now()+time.Minute.Milliseconds()) {
		d.cfg.Tasks.Go(d.remeasure)
	}
	if used := d.estimate(); used > limit {
		return codec.ResourceExhausted.Errorf("the home holds %s, over its limit of %s (max_disk); consume results or `jobcar forget` jobs. "+
			"A consumed job can go a minute later", settings.Bytes(used), d.cfg.Settings.MaxDisk)
	}
	return nil
}

// EvictOwn evicts this session's jobs, at the request of another sidecar of the home.
func (d *Disk) EvictOwn() {
	for _, index := range evictionOrder {
		if d.measure() > 0 {
			d.evict(d.cfg.own(), index)
		}
	}
}

func (d *Disk) estimate() int64 { return d.measured.Load() + d.grown.Load() }

// measure returns how far the home is over its limit.
func (d *Disk) measure() int64 {
	grown := d.grown.Load()
	total := d.cfg.Home.Size(d.cfg.Tasks.Context())
	d.measured.Store(total)
	d.grown.Add(-grown)
	return total - int64(d.cfg.Settings.MaxDisk)
}

// remeasure finds out what the home's other sidecars have added.
func (d *Disk) remeasure() {
	if !d.useCachedSize() {
		d.makeRoom(d.cfg.Tasks.Context(), true)
	}
}

// useCachedSize takes over the latest measurement by any sidecar, and reports whether it did. That
// may already include some of d.grown, so the estimate can be too high. It is therefore not used
// where it would lead to a refusal, or soon make a start wait for a measurement.
func (d *Disk) useCachedSize() bool {
	d.evicting.Lock()
	defer d.evicting.Unlock()
	limit := int64(d.cfg.Settings.MaxDisk)
	grown := d.grown.Load()
	total, ok := d.cfg.Home.CachedSize()
	if !ok || total+grown > limit || grown > limit/16 {
		return false
	}
	d.measured.Store(total)
	return true
}

// makeRoom measures the home and, if it is over the limit, evicts what it may.
func (d *Disk) makeRoom(ctx context.Context, force bool) {
	d.evicting.Lock()
	defer d.evicting.Unlock()
	// A burst of refused starts shares one measurement.
	began := time.Now()
	if !force && d.grown.Load() == 0 && began.Before(d.restUntil) {
		return
	}
	defer func() { d.restUntil = time.Now().Add(time.Since(began)) }()
	for _, index := range evictionOrder {
		if d.measure() <= 0 {
			return
		}
		d.evict(d.cfg.own(), index)
		d.cfg.eachInactive(func(other sessionStore) { d.evict(other, index) })
	}
	if d.measure() <= 0 {
		return
	}
	d.cfg.Streams.Compact()
	for _, dir := range d.cfg.Home.Sessions() {
		if _, served := dir.Sidecar().Holder(); served && dir != d.cfg.Dir {
			d.askToEvict(ctx, dir)
		}
	}
	d.measure()
}

// askToEvict has another live sidecar of the home call its EvictOwn.
func (d *Disk) askToEvict(ctx context.Context, dir home.Session) {
	const timeout = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	target := local.Target{Home: d.cfg.Home, Session: dir.Name(), Runner: dir.Name(), Passive: true}
	conn, err := target.Connect(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	_, _ = conn.Call(ctx, protocol.OpMakeRoom.Name, nil, nil) // the next measurement shows whether it did
}

// evict frees a tenth of the limit more than it must, so as not to be back at once.
func (d *Disk) evict(from sessionStore, index store.Index) {
	excess := d.estimate() - int64(d.cfg.Settings.MaxDisk)/10*9
	victims, err := from.store.Collect(index, func(rec job.Record) bool {
		if excess <= 0 || rec.ConsumedAt > job.Now()-minRetention.Milliseconds() {
			return false
		}
		excess -= rec.FileBytes
		return true
	})
	if err == nil && len(victims) > 0 {
		err = d.evictAll(from, victims)
	}
	if err != nil {
		d.cfg.Log.Warn("cannot make room", "dir", from.dir, "error", err)
	}
}

func (d *Disk) evictAll(from sessionStore, victims []job.Record) error {
	for _, rec := range victims {
		if err := from.evict(rec); err != nil {
			return err
		}
		d.measured.Add(-rec.FileBytes)
	}
	if from != d.cfg.own() {
		return from.scrub()
	}
	d.cfg.Streams.Compact()
	return d.cfg.scrubOwn()
}
