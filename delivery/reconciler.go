package delivery

import (
	"context"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// fewDeadLetters is the most that are read or erased one by one. Each of those
	// makes the server pass over a block, so more are handled in bulk.
	fewDeadLetters = 16
	// maxDiscardsPerPass bounds how long removing dead letters delays a change of conversation.
	maxDiscardsPerPass = 256
)

// reconciler moves results between the result stream and the dead letter stream,
// until they match the ledger's state. Each move writes the new copy before it
// removes the old one, so it can be repeated after a crash.
//
// Its work runs on one goroutine, a task at a time. Otherwise one caller could
// requeue a dead letter while another was still writing it.
type reconciler struct {
	*shared
	writer     *ledgerWriter
	authorizer *authorizer
	receiver   *receiver
	misses     *missTracker
	keyPrefix  string // random; see subjectKey
	tasks      chan func()
}

// run performs tasks until the inbox ends.
func (r *reconciler) run() {
	for {
		select {
		case task := <-r.tasks:
			task()
		case <-r.ctx.Done():
			return
		}
	}
}

// do runs task on the reconciler's goroutine, and returns its error. The task's
// context ends with ctx, or with the inbox.
func (r *reconciler) do(ctx context.Context, task func(context.Context) error) error {
	taskCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(r.ctx, cancel)
	defer stop()

	done := make(chan error, 1)
	select {
	case r.tasks <- func() { done <- task(taskCtx) }:
		return <-done
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	case <-ctx.Done():
		return r.cfg.Bus.Unavailable("update the session's dead letters")
	}
}

// reconcileOnce makes one pass. It reports false if some dead letters are still to
// be removed, and has then asked for another pass in the background.
func (r *reconciler) reconcileOnce(ctx context.Context) (done bool, err error) {
	err = r.do(ctx, func(ctx context.Context) (err error) {
		done, err = r.pass(ctx)
		return err
	})
	return done, err
}

func (r *reconciler) pass(ctx context.Context) (done bool, err error) {
	var plan reconcilePlan
	var epoch uint64
	var reason codec.Reason
	// This also waits until the state behind the plan is on disk.
	err = r.writer.commit(ctx, func() ([]event, error) {
		plan = r.index.plan(nowMS())
		epoch = r.index.Generation.Number
		reason = r.index.Generation.Refusal()
		return r.index.consumeObsolete(), nil
	})
	if err != nil {
		return false, err
	}
	existing, err := r.existingDeadLetters(ctx, plan.deadLetter)
	if err != nil {
		return false, err
	}
	for chunk := range slices.Chunk(plan.deadLetter, codec.MaxBatchResults) {
		if err := r.makeDeadLetters(ctx, chunk, reason, existing); err != nil {
			return false, err
		}
	}
	requeued, err := r.requeue(ctx, plan.requeue, epoch)
	if err != nil {
		return false, err
	}
	return r.remove(ctx, append(plan.erase, requeued...))
}

// read visits the first copy of each dead letter, unless that has gone from the stream.
func (r *reconciler) read(ctx context.Context, letters []deadLetter, visit func(deadLetter, codec.DeadLetter) error) error {
	decodeAndVisit := func(l deadLetter, stored *bus.Stored) error {
		dead, err := decodeDeadLetter(stored)
		if err != nil {
			return err
		}
		return visit(l, dead)
	}
	if len(letters) <= fewDeadLetters {
		for _, l := range letters {
			stored, err := r.cfg.Bus.Last(ctx, subjects.DeadStream, l.copies[0].Subject)
			if stored.Genuine() {
				err = decodeAndVisit(l, stored)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	bySubject := map[string]deadLetter{}
	first := letters[0].copies[0].Sequence
	for _, l := range letters {
		bySubject[l.copies[0].Subject] = l
		first = min(first, l.copies[0].Sequence)
	}
	return r.cfg.Bus.Scan(ctx, subjects.DeadStream, subjects.DeadLetters(r.cfg.Session), max(first, 1)-1, func(stored *bus.Stored) error {
		if l, wanted := bySubject[stored.Subject]; wanted {
			return decodeAndVisit(l, stored)
		}
		return nil
	})
}

// existingDeadLetters returns the dead letters that the given results already have
// in the stream, by job id. One that was requeued does not count, because it is
// older than the result's present copy.
func (r *reconciler) existingDeadLetters(ctx context.Context, stale []*pending) (map[string]deadLetter, error) {
	var known []deadLetter
	r.mu.Lock()
	for _, p := range stale {
		if l, found := r.index.deadLetters[p.id]; found && !l.requeued {
			known = append(known, l)
		}
	}
	r.mu.Unlock()
	existing := map[string]deadLetter{}
	err := r.read(ctx, known, func(l deadLetter, _ codec.DeadLetter) error {
		existing[l.id] = l
		return nil
	})
	return existing, err
}

// subjectKey returns the last token of the subject of a dead letter that this
// sidecar writes. Those of one epoch share it, so that one purge can remove them
// all when their conversation is resumed.
func (r *reconciler) subjectKey(epoch uint64) string {
	return r.keyPrefix + strconv.FormatUint(epoch, 10)
}

// makeDeadLetters writes a dead letter for each result that has none, and takes the
// results out of the index. The compactor removes their messages later.
func (r *reconciler) makeDeadLetters(ctx context.Context, stale []*pending, staleReason codec.Reason, existing map[string]deadLetter) error {
	results, err := r.receiver.loadBodies(ctx, stale)
	if err != nil {
		r.due.reconcile.Notify()
		return err
	}
	var writes errgroup.Group
	if len(stale) <= fewDeadLetters {
		writes.SetLimit(1) // which keeps them in order
	}
	written := map[codec.Reason][]*pending{}
	for i, p := range stale {
		result := results[i]
		r.mu.Lock()
		result.Epoch = r.index.epochOf(p.id, p.epoch)
		rejected := r.index.Transfers[p.id].Rejected
		r.mu.Unlock()
		// An unsolicited dead letter, which has epoch 0, must not stand in for a real result.
		if l, found := existing[p.id]; found && (l.epoch != 0 || result.Epoch == 0) {
			r.markDead(p, l)
			continue
		}
		reason := staleReason
		if p.unsolicited {
			reason = codec.UnknownRunner
		} else if rejected {
			reason = codec.Rejected
		}
		written[reason] = append(written[reason], p)
		writes.Go(func() error {
			to := subjects.Origin{Owner: r.cfg.Session, Writer: r.cfg.host(), Key: r.subjectKey(result.Epoch)}
			l, err := writeDeadLetter(ctx, r.cfg.Bus, to, result, reason, r.cfg.DeadRetention)
			if err != nil {
				return err
			}
			r.cfg.Hooks.Kept(p.id, true)
			r.markDead(p, l)
			return nil
		})
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	var events []event
	for reason, results := range written {
		e := eventAbout(eventDeadLettered, results)
		e.Detail = string(reason)
		events = append(events, e)
	}
	return r.writer.commit(ctx, func() ([]event, error) { return events, nil })
}

func (r *reconciler) markDead(p *pending, l deadLetter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.index.addDeadLetter(l)
	r.index.drop(p)
}

// requeue publishes the results of dead letters again, in the given epoch. It
// returns the dead letters that can now be removed.
func (r *reconciler) requeue(ctx context.Context, letters []deadLetter, epoch uint64) (removable []deadLetter, err error) {
	found := map[string]bool{}
	var results []codec.Result
	err = r.read(ctx, letters, func(l deadLetter, dead codec.DeadLetter) error {
		writer := subjects.OriginOf(l.copies[0].Subject).Writer
		found[l.id] = true
		if superseded, _ := r.authorizer.superseded(writer, &dead.Result); superseded {
			return nil
		}
		// Check it again. Its writer may have replaced it since it was received, and
		// the new copy will be trusted as this session's own.
		v, err := r.authorizer.check(ctx, writer, &dead.Result)
		if err != nil || v == forged {
			return err
		}
		results = append(results, dead.Result)
		if len(results) == codec.MaxBatchResults {
			err = r.publishRequeued(ctx, epoch, results)
			results = nil
		}
		return err
	})
	if err == nil && len(results) > 0 {
		err = r.publishRequeued(ctx, epoch, results)
	}
	if err != nil {
		return nil, err
	}
	for _, l := range letters {
		if found[l.id] || r.misses.confirm(l.copies[0].Subject) {
			removable = append(removable, l)
		} else {
			r.due.recheck.Notify()
		}
	}
	return removable, nil
}

func (r *reconciler) publishRequeued(ctx context.Context, epoch uint64, results []codec.Result) error {
	if err := r.republish(ctx, epoch, results); err != nil {
		return err
	}
	r.mu.Lock()
	for _, result := range results {
		r.index.markRequeued(result.JobID)
	}
	r.mu.Unlock()
	fault.At(fault.DeadLetterRequeued)
	return nil
}

// republish stores new copies of results, as this session's own, and makes them
// pending. It only adds, so it may be called from any goroutine.
func (r *reconciler) republish(ctx context.Context, epoch uint64, results []codec.Result) error {
	for len(results) > 0 {
		m := newResultMessage(r.cfg.Session, epoch, r.cfg.host())
		for len(results) > 0 && m.add(results[0], r.cfg.Bus.MaxBody()) {
			results = results[1:]
		}
		ref, err := m.publish(ctx, r.cfg.Bus, r.cfg.DeadRetention)
		if err != nil {
			return err
		}
		r.receiver.acceptOwn(m, ref, r.cfg.DeadRetention)
		for _, result := range m.Results {
			r.cfg.Hooks.Kept(result.JobID, false)
		}
	}
	return nil
}

// remove deletes dead letters from the stream, and reports whether it got to them
// all. If not, it asks for another pass.
func (r *reconciler) remove(ctx context.Context, letters []deadLetter) (all bool, err error) {
	if len(letters) == 0 {
		return true, nil
	}
	removed := letters
	if len(letters) <= fewDeadLetters {
		err = r.eraseEach(ctx, letters)
	} else {
		removed, err = r.discardInBulk(ctx, letters)
	}
	if err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range removed {
		r.index.dropDeadLetter(l)
	}
	r.waiters.wakeBatchCalls()
	if len(removed) < len(letters) {
		r.due.reconcile.Notify()
		return false, nil
	}
	return true, nil
}

func (r *reconciler) eraseEach(ctx context.Context, letters []deadLetter) error {
	for _, l := range letters {
		for _, ref := range l.copies {
			if err := r.cfg.Bus.Erase(ctx, subjects.DeadStream, ref); err != nil {
				return err
			}
		}
	}
	return nil
}

// discardInBulk purges the dead letters that share a subject key, and deletes about
// maxDiscardsPerPass of the rest. It returns those that it removed.
func (r *reconciler) discardInBulk(ctx context.Context, letters []deadLetter) (removed []deadLetter, err error) {
	self := r.cfg.host()
	var keys map[string]bool
	if r.cfg.Bus.CanPurge() {
		r.mu.Lock()
		keys = r.index.purgeableKeys(letters, self)
		r.mu.Unlock()
	}
	for key := range keys {
		if err := r.cfg.Bus.Purge(ctx, subjects.DeadStream, subjects.DeadLetter(r.cfg.Session, subjects.Any, self, key), 0); err != nil {
			return nil, err
		}
	}
	isPurged := func(ref bus.Ref) bool {
		origin := subjects.OriginOf(ref.Subject)
		return origin.Writer == self && keys[origin.Key]
	}
	var toDelete []bus.Ref
	for _, l := range letters {
		remaining := slices.DeleteFunc(slices.Clone(l.copies), isPurged)
		// Forged dead letters, which have no id, cannot wait: no later plan lists them.
		if len(remaining) == 0 || len(toDelete) < maxDiscardsPerPass || l.id == "" {
			removed = append(removed, l)
			toDelete = append(toDelete, remaining...)
		}
	}
	return removed, r.cfg.Bus.Discard(ctx, subjects.DeadStream, "", 0, toDelete)
}

// eraseResult erases every message that holds the job's result. Pending results
// that share one of those messages are published again first.
func (r *reconciler) eraseResult(ctx context.Context, jobID string) error {
	return r.do(ctx, func(ctx context.Context) error {
		return scanCopies(ctx, r.cfg.Bus, r.cfg.Session, jobID, func(stored *bus.Stored, m *resultMessage) error {
			others, err := r.receiver.loadBodies(ctx, r.acceptedFrom(stored.Subject, m))
			if err != nil {
				return err
			}
			if err := r.republish(ctx, m.Epoch, others); err != nil {
				return err
			}
			return r.cfg.Bus.Erase(ctx, subjects.ResultStream, stored.Ref)
		})
	})
}

// acceptedFrom returns the pending results that came from the message on subject,
// and were authorized. No other may be published again as this session's own.
func (r *reconciler) acceptedFrom(subject string, m *resultMessage) (accepted []*pending) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, result := range m.Results {
		if p := r.index.pending[result.JobID]; p != nil && p.subject == subject && !p.unsolicited {
			accepted = append(accepted, p)
		}
	}
	return accepted
}
