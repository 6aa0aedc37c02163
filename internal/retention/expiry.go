// Package retention decides how long ended jobs are kept, removes them when their
// time is up, and holds the home under max_disk.
//
// What always holds:
//
//   - A job outlives the copy of its result in the streams, and its files stay for at
//     least a minute after the result is consumed.
//   - To make room, only consumed jobs and the files of dead letters are removed.
//   - Files are removed before their record, so a crash leaves none without one.
package retention

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
)

const (
	// minRetention is how long a result's pointers work, at least, after it is consumed.
	minRetention = time.Minute
	// expirySlack makes a job outlive the copy of its result in the stream.
	expirySlack = 2 * time.Second
)

// Expiry follows each result on its way, and moves its job's expiry to match. It is
// the outbox's delivery.Source.
//
// Its writes are not waited for. If one is lost, a result is sent again or a job is
// kept longer. It takes no lock but the store's, so it may be called under any other.
type Expiry struct {
	store    *store.Store
	settings *settings.Settings
	log      *slog.Logger

	next    atomic.Int64    // when the next sweep is due
	earlier notify.Notifier // tells the Sweeper that next has moved forward
}

// NewExpiry returns the Expiry of a store.
func NewExpiry(s *store.Store, set *settings.Settings, log *slog.Logger) *Expiry {
	return &Expiry{store: s, settings: set, log: log, earlier: notify.New()}
}

// after returns the time d from now, and makes sure of a sweep by then.
func (e *Expiry) after(d time.Duration) int64 {
	at := job.Now() + d.Milliseconds()
	if at < e.next.Load() {
		e.next.Store(at)
		e.earlier.Notify()
	}
	return at
}

// ForUnconsumed returns the expiry of a job whose result is stored now, and may never be consumed.
func (e *Expiry) ForUnconsumed() int64 { return e.after(e.settings.DeadRetention + expirySlack) }

// ForConsumed returns the expiry of a job whose result is consumed now.
func (e *Expiry) ForConsumed() int64 { return e.after(max(e.settings.Retention, minRetention)) }

// ForDaemon returns the expiry of a daemon that ends now. It has no result to wait
// for, so it is kept for as long as a notice of its end may be. One that was stopped has none.
func (e *Expiry) ForDaemon(stopped bool) int64 {
	keep := e.settings.DeadRetention
	if stopped {
		keep = e.settings.Retention
	}
	return e.after(max(keep, minRetention))
}

// Result returns an ended job's result.
func (e *Expiry) Result(id string) (codec.Result, error) {
	result, err := e.store.Result(id)
	if codec.InvalidArgument.Is(err) { // it has not ended, so the result was an earlier attempt's, and is gone
		return result, job.NotFound(id)
	}
	return result, err
}

// Published records that JetStream has the job's result.
func (e *Expiry) Published(id string) {
	e.advance(id, func(rec *job.Record) {
		rec.Stage = max(rec.Stage, job.Published)
		rec.PublishedAt = job.Now()
	})
}

// Handed records that this sidecar is no longer responsible for the job's result.
func (e *Expiry) Handed(id string) {
	e.advance(id, func(rec *job.Record) { rec.Stage = job.HandedOver })
}

// Kept records that the job's result has been stored again, and whether as a dead letter.
func (e *Expiry) Kept(id string, dead bool) {
	e.advance(id, func(rec *job.Record) { rec.Dead = dead })
}

// Adopted records the epoch that the job has been adopted into.
func (e *Expiry) Adopted(id string, epoch uint64) {
	e.advance(id, func(rec *job.Record) { rec.Adopted = epoch })
}

// MarkConsumed records that owner has taken the job's result.
func (e *Expiry) MarkConsumed(id, owner string) {
	e.advance(id, func(rec *job.Record) {
		if rec.Owner != owner || !rec.Ended() || rec.ConsumedAt != 0 {
			return
		}
		rec.ConsumedAt = job.Now()
		rec.Stage = job.HandedOver
		rec.Dead = false
		rec.ExpiresAt = e.ForConsumed()
	})
}

// Consumed reports whether the job's owner is known to have taken its result.
func (e *Expiry) Consumed(id string) bool {
	rec, _ := e.store.Get(id)
	return rec.ConsumedAt != 0
}

func (e *Expiry) advance(id string, edit func(*job.Record)) {
	err := e.store.Amend(id, func(rec *job.Record) {
		edit(rec)
		if rec.ConsumedAt == 0 {
			rec.ExpiresAt = e.ForUnconsumed()
		}
	})
	if err != nil && !codec.NotFound.Is(err) {
		e.log.Warn("cannot record a result's progress", "job", id, "error", err)
	}
}

// Outstanding returns the records of owner's results that the streams should still
// have. There are none if the store was last used with other streams than origin.
func (e *Expiry) Outstanding(owner, origin string) ([]job.Record, error) {
	previous, err := e.store.Origin()
	if err != nil || previous != origin {
		return nil, err
	}
	recs, err := e.store.Unconsumed()
	return slices.DeleteFunc(recs, func(rec job.Record) bool {
		return rec.Owner != owner || rec.ConsumedAt != 0 || rec.IsDaemon() || e.mayHaveExpired(rec)
	}), err
}

// mayHaveExpired reports whether the streams may have dropped a result because of its
// age. It also goes by the job's end, since a record outlives that copy by an unknown time.
func (e *Expiry) mayHaveExpired(rec job.Record) bool {
	return rec.ExpiresAt < job.Now()+2*expirySlack.Milliseconds() ||
		time.Since(time.UnixMilli(rec.FinishedAt)) > e.settings.DeadRetention-expirySlack
}
