package runner

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
)

// lease is the state of a run that a worker has. The runner's lock guards it.
//
// Its times are Unix milliseconds, and are compared with the clock at each use. A timer
// alone would not do: it stands still while the machine sleeps, and the owner's does not.
type lease struct {
	pool           string
	task           codec.Task
	take, lastBeat string // see job.Lease
	lengthMS       int64
	// deadline is when it runs out, and storedDeadline is the one in the job's record.
	deadline, storedDeadline int64
	// handOuts counts the replies to its take that may have carried it.
	handOuts int
	// paused says that the task is being made ready for its worker, who cannot beat yet.
	paused bool
	// hasInputs says that it has input files, and prepared that those are known to be in place.
	hasInputs, prepared bool
	// timeoutAt is when max_duration_ms has passed.
	timeoutAt int64
	timeout   codec.Outcome
	// stop is set once the worker is to give the task up. It has until stopBy to say so.
	stop   *codec.Outcome
	stopBy int64

	timer    *time.Timer
	progress *progress
	// finish is the worker's, if that is what ends the task.
	finish *codec.Finish
	// recorded is closed once the task's end is in the store.
	recorded chan struct{}
}

const never = math.MaxInt64

// beginLease starts the clock of a run whose record has a lease. The caller holds the lock.
func (r *Runner) beginLease(a *run, rec *job.Record) {
	l := &lease{
		pool: rec.Pool,
		task: codec.Task{
			JobID: rec.ID, Input: rec.Lease.Input, Attempt: max(1, rec.Attempt),
			Description: rec.Description, Schema: rec.Lease.Schema, Traceparent: rec.Traceparent,
		},
		take:           rec.Lease.Take,
		lastBeat:       rec.Lease.LastBeat,
		paused:         !a.fromEarlierSidecar,
		hasInputs:      r.taskNeedsPreparing(rec),
		recorded:       make(chan struct{}),
		lengthMS:       rec.Lease.LengthMS,
		deadline:       rec.Lease.Deadline,
		storedDeadline: rec.Lease.Deadline,
		timeoutAt:      never,
		stopBy:         never,
		progress:       r.newProgress(rec),
	}
	if a.fromEarlierSidecar {
		l.handOuts = 1
	}
	if rec.MaxDurationMS > 0 {
		l.timeoutAt = rec.StartedAt + min(rec.MaxDurationMS, job.Forever.Milliseconds())
		l.timeout = codec.Outcome{Cause: codec.Timeout, Detail: fmt.Sprintf("%v after %d ms", errTimedOut, rec.MaxDurationMS)}
	}
	l.timer = time.AfterFunc(job.Forever, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.reviewLease(a)
	})
	a.lease = l
	a.markStarted()
	r.leases.add(a)
	if rec.Status == codec.Stopping {
		r.stopLeased(a)
	}
	r.reviewLease(a)
}

// reviewLease ends a task whose time is up, or else sets the timer for the next look. It
// reports whether the worker still has the task. The caller holds the lock.
func (r *Runner) reviewLease(a *run) bool {
	l, now := a.lease, job.Now()
	if a.ending || r.closed() {
		return false
	}
	if l.paused {
		l.deadline = now + l.lengthMS
	}
	if l.stop == nil && l.timeoutAt <= min(now, l.deadline) {
		l.stop = &l.timeout
		l.stopBy = l.timeoutAt + r.cfg.Settings.StopGrace.Milliseconds()
	}
	endAt := min(l.deadline, l.stopBy)
	switch {
	case now < endAt && l.stop == nil:
		l.timer.Reset(protocol.Millis(min(endAt, l.timeoutAt) - now))
	case now < endAt:
		l.timer.Reset(protocol.Millis(endAt - now))
	case l.stop != nil:
		outcome := *l.stop
		outcome.Detail += "; its worker has not answered"
		r.endLeased(a, outcome)
	default:
		detail := fmt.Sprintf("its lease of %s ran out, with no beat or finish from its worker", protocol.Millis(l.lengthMS))
		r.endLeased(a, codec.Outcome{Cause: codec.Lost, Detail: detail})
	}
	return !a.ending
}

// stopLeased has the next beat tell the worker to stop. The caller holds the lock.
func (r *Runner) stopLeased(a *run) {
	if l := a.lease; l.stop == nil {
		l.stop = &codec.Outcome{Cause: codec.Stopped, Detail: errStopped.Error()}
		l.stopBy = job.Now() + r.cfg.Settings.StopGrace.Milliseconds()
	}
	a.cancel(errStopped) // its files may be on their way
	r.reviewLease(a)
}

// renewLease gives a task a whole lease from now. beat, if not empty, is stored as its last
// beat. The caller holds the lock.
func (r *Runner) renewLease(a *run, beat string) {
	l := a.lease
	l.deadline = job.Now() + l.lengthMS
	// A record is written whole, with its input, so not for every small step of the deadline.
	if beat != "" || l.deadline-l.storedDeadline > l.lengthMS/5 {
		r.storeLease(a, beat)
	}
}

// storeLease does not sync: a power cut can only bring back an earlier deadline.
func (r *Runner) storeLease(a *run, beat string) {
	l := a.lease
	_, err := r.table.Update(a.id, func(rec *job.Record) bool {
		stored := rec.EditLease()
		stored.Deadline = l.deadline
		stored.Take = l.take
		if beat != "" {
			stored.LastBeat = beat
		}
		return true
	})
	if err != nil {
		r.cfg.Log.Warn("cannot record a lease", "job", a.id, "error", err)
		return
	}
	l.storedDeadline = l.deadline
}

// endLeased begins the end of a task. The caller holds the lock.
func (r *Runner) endLeased(a *run, outcome codec.Outcome) {
	l := a.lease
	l.timer.Stop()
	r.leases.remove(a)
	r.finish(a, keeper.Report{ID: a.id, Outcome: &outcome}, func() {
		if f := l.finish; f != nil {
			l.progress.add(f.Output)
			l.progress.addLine(f.Failure())
		}
		l.progress.close()
	})
}

// answer returns the structured output of a task that is ending, or nil for another run.
func (a *run) answer() *artifact.Answer {
	l := a.lease
	switch {
	case l == nil:
		return nil
	case l.finish == nil || l.finish.Failure() != "" || l.stop != nil:
		return &artifact.Answer{Schema: l.task.Schema, Void: true}
	default:
		return &artifact.Answer{Schema: l.task.Schema, Data: l.finish.Data}
	}
}

// leaseIndex finds the runs that workers have. The runner's lock guards it.
type leaseIndex struct {
	all map[string]*run // by job id
	// byTake has them by the key of their take. Under "" are those that were handed back.
	byTake map[string][]*run
	// handedBack is closed when a task is next handed back; nil if nobody waits.
	handedBack chan struct{}
}

func newLeaseIndex() leaseIndex {
	return leaseIndex{all: map[string]*run{}, byTake: map[string][]*run{}}
}

func (x *leaseIndex) add(a *run) {
	x.all[a.id] = a
	x.byTake[a.lease.take] = append(x.byTake[a.lease.take], a)
}

func (x *leaseIndex) remove(a *run) {
	delete(x.all, a.id)
	rest := slices.DeleteFunc(x.byTake[a.lease.take], func(other *run) bool { return other == a })
	if len(rest) == 0 {
		delete(x.byTake, a.lease.take)
		return
	}
	x.byTake[a.lease.take] = rest
}

// move gives a run to another take.
func (x *leaseIndex) move(a *run, take string) {
	x.remove(a)
	a.lease.take = take
	a.lease.handOuts = 0
	x.add(a)
}
