package runner

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/screen"
)

// Leases is the part of a runner that workers call. A task begins as any job does, with
// Runner.Start and a record that has a job.Lease. It takes no slot, and no keeper knows of it.
type Leases struct{ r *Runner }

// Leases returns the runner's.
func (r *Runner) Leases() Leases { return Leases{r} }

// Count returns how many tasks workers have.
func (l Leases) Count() int {
	l.r.mu.Lock()
	defer l.r.mu.Unlock()
	return len(l.r.leases.all)
}

// HandOut returns the tasks of a take, each with its files in place and a whole lease ahead.
func (l Leases) HandOut(take string) []codec.Task {
	r := l.r
	r.mu.Lock()
	runs := slices.DeleteFunc(slices.Clone(r.leases.byTake[take]), func(a *run) bool { return !r.reviewLease(a) })
	var preparing sync.WaitGroup
	for _, a := range runs {
		a.lease.paused = true
		if a.lease.hasInputs && !a.lease.prepared {
			preparing.Go(func() { r.prepareTask(a) })
		}
	}
	r.mu.Unlock()
	preparing.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	tasks := []codec.Task{}
	for _, a := range runs {
		live := r.reviewLease(a)
		a.lease.paused = false
		switch {
		case !live:
		case a.lease.stop != nil: // no worker has begun it
			r.endLeased(a, *a.lease.stop)
		default:
			r.renewLease(a, "")
			a.lease.handOuts++
			tasks = append(tasks, a.lease.task)
		}
	}
	return tasks
}

// HandBack is for a take whose answer has certainly reached nobody. Its tasks go to the
// next take, unless their leases run out first. A task that was in a second answer too
// stays, because that one may have arrived.
func (l Leases) HandBack(take string) {
	r := l.r
	r.mu.Lock()
	defer r.mu.Unlock()
	runs := slices.DeleteFunc(slices.Clone(r.leases.byTake[take]), func(a *run) bool { return a.lease.handOuts > 1 })
	for _, a := range runs {
		r.leases.move(a, "")
		r.storeLease(a, "")
	}
	if len(runs) > 0 && r.leases.handedBack != nil {
		close(r.leases.handedBack)
		r.leases.handedBack = nil
	}
}

// Reassign gives a take the tasks that were handed back, as far as fits allows, which is
// given each one's size. It returns how many, and a channel that is closed when there may be more.
//
// The lease must be the same, because the task's owner goes by the one in its claim.
func (l Leases) Reassign(take, pool string, leaseMS int64, fits func(size int) bool) (count int, more <-chan struct{}) {
	r := l.r
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range slices.Clone(r.leases.byTake[""]) {
		task := &a.lease.task
		if a.lease.pool == pool && a.lease.lengthMS == leaseMS && r.reviewLease(a) && fits(len(task.Input)+len(task.Schema)+len(task.Description)) {
			r.leases.move(a, take)
			r.storeLease(a, "")
			count++
		}
	}
	if r.leases.handedBack == nil {
		r.leases.handedBack = make(chan struct{})
	}
	return count, r.leases.handedBack
}

// held returns the run of a task that a worker still has, or nil. Attempt 0 stands for
// any. The caller holds the lock.
func (l Leases) held(id string, attempt int) *run {
	a := l.r.leases.all[id]
	if a == nil || (attempt != 0 && attempt != a.lease.task.Attempt) || !l.r.reviewLease(a) {
		return nil
	}
	return a
}

// renew counts a call about a task as a beat, and returns the task's run.
func (l Leases) renew(id string, attempt int) (*run, error) {
	l.r.mu.Lock()
	a := l.held(id, attempt)
	if a != nil {
		l.r.renewLease(a, "")
	}
	l.r.mu.Unlock()
	if a == nil {
		return nil, l.notHeld(id, attempt)
	}
	return a, nil
}

// Beat renews leases and adds output. It returns the tasks that their worker is to give up.
func (l Leases) Beat(p *codec.WorkBeatParams) (stop []string, err error) {
	r := l.r
	stop = []string{}
	var outputs []*progress
	r.mu.Lock()
	if r.closed() {
		r.mu.Unlock()
		return nil, errLeaving
	}
	for _, id := range p.IDs {
		a := l.held(id, p.Attempt)
		if a == nil || a.lease.stop != nil {
			stop = append(stop, id)
		}
		switch {
		case a == nil:
		case p.Output == "" || (p.RequestID != "" && p.RequestID == a.lease.lastBeat):
			r.renewLease(a, "")
		default:
			a.lease.lastBeat = p.RequestID
			r.renewLease(a, p.RequestID)
			outputs = append(outputs, a.lease.progress)
		}
	}
	r.mu.Unlock()
	for _, output := range outputs {
		output.add(p.Output)
	}
	return stop, nil
}

// Finish ends tasks, and returns once that is on disk. refusals has an entry for each
// finish, which is nil if that one counts.
func (l Leases) Finish(ctx context.Context, finishes []codec.Finish) (refusals []error, err error) {
	r := l.r
	refusals = make([]error, len(finishes))
	for i := range finishes {
		refusals[i] = l.beginFinish(ctx, &finishes[i])
	}
	fault.At(fault.TaskFinishReceived)
	for i, f := range finishes {
		if refusals[i] != nil {
			continue
		}
		if err := l.awaitEnd(ctx, f.JobID); err != nil {
			return nil, err
		}
	}
	if r.closed() {
		return nil, errLeaving
	}
	return refusals, r.table.Sync()
}

// awaitEnd waits until the end of a task that is ending has been recorded. The table
// cannot tell that, since a job which is tried again does not end there.
func (l Leases) awaitEnd(ctx context.Context, id string) error {
	r := l.r
	r.mu.Lock()
	a := r.runs[id]
	ending := a != nil && a.ending && a.lease != nil
	r.mu.Unlock()
	if !ending {
		return nil
	}
	return r.await(ctx, a.lease.recorded)
}

// beginFinish starts a task's end. It also returns nil for a repeat.
func (l Leases) beginFinish(ctx context.Context, f *codec.Finish) error {
	r := l.r
	if err := f.Check(); err != nil {
		return err
	}
	for _, file := range f.Files {
		err := l.Write(ctx, &codec.WorkWriteParams{JobID: f.JobID, Attempt: f.Attempt, Name: file.Name, Data: file.Data, Executable: file.Executable})
		if err != nil && !codec.NotFound.Is(err) {
			return err
		}
	}
	r.mu.Lock()
	a := l.held(f.JobID, f.Attempt)
	if a != nil {
		a.lease.finish = f
		r.endLeased(a, outcomeOf(f, a.lease.stop))
	}
	r.mu.Unlock()
	if a != nil {
		return nil
	}
	if err := l.awaitEnd(ctx, f.JobID); err != nil {
		return err
	}
	if rec, _ := r.table.Get(f.JobID); codec.OrZero(rec.Lease).Finished && isAttempt(&rec, f.Attempt) {
		return nil
	}
	return l.notHeld(f.JobID, f.Attempt)
}

func isAttempt(rec *job.Record, attempt int) bool {
	return attempt == 0 || attempt == max(1, rec.Attempt)
}

// outcomeOf returns how a finish ends a task. stop is not nil if it was told to stop.
func outcomeOf(f *codec.Finish, stop *codec.Outcome) codec.Outcome {
	const maxDetailChars = 400
	switch {
	case stop != nil:
		return *stop
	case f.Failure() != "":
		return codec.Outcome{Cause: codec.Exited, ExitCode: new(1), Detail: screen.Head(screen.Line(f.Failure()), maxDetailChars)}
	default:
		return codec.Outcome{Cause: codec.Exited, ExitCode: new(0)}
	}
}

// notHeld returns the error that tells a worker why a task is not its own.
func (l Leases) notHeld(id string, attempt int) error {
	if l.r.closed() {
		return errLeaving
	}
	rec, _ := l.r.table.Get(id)
	why := "its lease has run out, or it was not taken in this session"
	switch {
	case rec.Lease == nil:
	case !isAttempt(&rec, attempt):
		why = fmt.Sprintf("attempt %d is over", attempt)
	case rec.Lease.Finished:
		why = "it has been finished"
	case rec.Outcome != nil:
		why = fmt.Sprintf("it has ended as %s (%s)", rec.Outcome.Cause, rec.Outcome.Detail)
	}
	return codec.NotFound.Errorf("too late: %.64s is not this worker's, so nothing more of it is delivered; %s", id, why)
}
