package delivery

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// receiver reads the session's result and dead letter streams into the index.
//
// It keeps no JetStream consumer. Messages normally come from a feed, on which the
// stream republishes what it stores. A feed can miss messages, so the receiver also
// scans the streams: at the start, after a reconnect, and when it is asked to.
type receiver struct {
	*shared
	writer     *ledgerWriter
	authorizer *authorizer
	misses     *missTracker

	// Every message up to these stream sequences has been received. Later ones may
	// have come from a feed. The inbox lock guards them.
	scannedResults     uint64
	scannedDeadLetters uint64
	// undecidedLetters has the job id of each dead letter that Config.Superseded could not
	// judge yet, by subject. They are not in the index. The inbox lock guards it.
	undecidedLetters map[string]string
}

// receiveFunc takes one stored message, from a feed or from a scan.
type receiveFunc func(context.Context, *bus.Stored) error

// follow passes the feed of a subject filter to receive. Whatever the feed drops,
// or receive fails on, is left for a scan.
func (r *receiver) follow(filter string, receive receiveFunc) (*nats.Subscription, error) {
	return r.cfg.Bus.Follow(filter, func(m *bus.Stored) {
		if m.Genuine() && receive(r.ctx, m) != nil {
			r.due.sync.Notify()
		}
	}, r.due.sync.Notify)
}

// catchUp reads what the feeds may have missed.
func (r *receiver) catchUp(ctx context.Context) error { return r.scan(ctx, func(*bus.Stored) {}) }

// scan is like catchUp, and also passes each message to observe.
func (r *receiver) scan(ctx context.Context, observe func(*bus.Stored)) error {
	r.mu.Lock()
	results := r.scannedResults
	deadLetters := r.scannedDeadLetters
	r.mu.Unlock()

	scanStream := func(stream subjects.Stream, filter string, position *uint64, receive receiveFunc) error {
		return r.cfg.Bus.Scan(ctx, stream, filter, *position, func(m *bus.Stored) error {
			observe(m)
			if err := receive(ctx, m); err != nil {
				return err
			}
			*position = m.Sequence
			return nil
		})
	}
	err := scanStream(subjects.DeadStream, subjects.DeadLetters(r.cfg.Session), &deadLetters, r.receiveDeadLetter)
	if err == nil {
		err = scanStream(subjects.ResultStream, subjects.Results(r.cfg.Session), &results, r.receiveResults)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.scannedResults = max(r.scannedResults, results)
	r.scannedDeadLetters = max(r.scannedDeadLetters, deadLetters)
	return err
}

// rescan reads the streams from their start. It returns the subjects of the
// messages that are in the index but no longer in the streams.
func (r *receiver) rescan(ctx context.Context) (lost map[string]bool, err error) {
	lost = map[string]bool{}
	r.mu.Lock()
	r.scannedResults = 0
	r.scannedDeadLetters = 0
	if !r.cfg.Bus.Clustered { // a cluster's read may be stale, and so proves no loss
		for _, p := range r.index.pending {
			lost[p.subject] = true
		}
		for _, l := range r.index.deadLetters {
			lost[l.copies[0].Subject] = true
		}
	}
	r.mu.Unlock()
	if err := r.scan(ctx, func(m *bus.Stored) { delete(lost, m.Subject) }); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.index.markLost(lost)
	return lost, nil
}

// has reports whether a result message has been received, and needs no further check.
func (r *receiver) has(ref bus.Ref) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hasLocked(ref)
}

func (r *receiver) hasLocked(ref bus.Ref) bool {
	entry, known := r.index.messages[ref.Subject]
	return entry.undecided == nil && (known || ref.Sequence <= r.scannedResults)
}

// receiveResults takes a message of the result stream, and checks who sent it.
func (r *receiver) receiveResults(ctx context.Context, stored *bus.Stored) error {
	return r.checkAndAccept(ctx, stored, false)
}

// receiveFedResults is receiveResults for a feed, which may have missed earlier messages.
func (r *receiver) receiveFedResults(ctx context.Context, stored *bus.Stored) error {
	return r.checkAndAccept(ctx, stored, true)
}

func (r *receiver) checkAndAccept(ctx context.Context, stored *bus.Stored, fromFeed bool) error {
	if r.has(stored.Ref) {
		return nil
	}
	m, err := decodeResultMessage(stored)
	if err != nil { // a newer jobcar may be able to read it
		r.cfg.Log.Error("leaving a message in the stream", "seq", stored.Sequence, "error", err)
		r.setAside(stored, nil)
		return nil
	}
	if fromFeed && m.AfterEvents { // only a scan is sure to bring those events first
		r.due.sync.Notify()
		return nil
	}
	verdicts, err := r.authorizer.checkAll(ctx, m.Runner, m.Results)
	if err != nil {
		return err
	}
	for i := range m.Results {
		result := &m.Results[i]
		if _, known := r.authorizer.superseded(m.Runner, result); !known { // Hooks.Arrived could not tell yet
			r.setAside(stored, m.Results)
			r.due.recheck.Notify()
			return nil
		}
		switch verdicts[i] {
		case undecided:
			r.cfg.Log.Warn("a pool job's claim has not been found yet", "job", result.JobID, "runner", m.Runner)
			r.setAside(stored, m.Results)
			r.due.recheck.Notify()
			return nil
		case forged:
			r.cfg.Log.Warn("rejected a result from a runner that was not given the job", "job", result.JobID, "runner", m.Runner)
		}
	}
	r.accept(m, stored.Ref, stored.Time, stored.Expiry(), verdicts)
	return nil
}

// setAside keeps a message in the stream without delivering it. If its results are given,
// it is checked again later.
func (r *receiver) setAside(stored *bus.Stored, results []codec.Result) {
	entry := messageEntry{ref: stored.Ref, keepUntil: stored.Expiry().UnixMilli()}
	for _, result := range results {
		entry.undecided = append(entry.undecided, result.JobID)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.index.messages[stored.Subject] = entry
}

// undecidedJobs returns the jobs whose results or dead letters are still to be checked. It needs the inbox lock.
func (r *receiver) undecidedJobs() map[string]bool {
	jobs := map[string]bool{}
	for _, entry := range r.index.messages {
		for _, id := range entry.undecided {
			jobs[id] = true
		}
	}
	for _, id := range r.undecidedLetters {
		jobs[id] = true
	}
	return jobs
}

// recheckUndecided reads the results and dead letters that could not be checked, and tries again.
func (r *receiver) recheckUndecided(ctx context.Context) error {
	var results []string
	r.mu.Lock()
	for subject, entry := range r.index.messages {
		if entry.undecided != nil {
			results = append(results, subject)
		}
	}
	letters := slices.Collect(maps.Keys(r.undecidedLetters))
	r.mu.Unlock()
	return errors.Join(
		r.receiveAgain(ctx, subjects.DeadStream, letters, r.receiveDeadLetter),
		r.receiveAgain(ctx, subjects.ResultStream, results, r.receiveResults))
}

// receiveAgain passes the messages on the given subjects to receive, and forgets those that have gone.
func (r *receiver) receiveAgain(ctx context.Context, stream subjects.Stream, waiting []string, receive receiveFunc) error {
	for _, subject := range waiting {
		stored, err := r.cfg.Bus.Last(ctx, stream, subject)
		switch {
		case stored.Genuine():
			err = receive(ctx, stored)
		case err == nil && r.misses.confirm(subject):
			r.mu.Lock()
			delete(r.index.messages, subject)
			delete(r.undecidedLetters, subject)
			r.mu.Unlock()
		default:
			r.due.recheck.Notify()
		}
		if err != nil {
			r.due.recheck.Notify()
			return err
		}
	}
	return nil
}

// acceptOwn takes a message that this sidecar has just published, ahead of the feed.
func (r *receiver) acceptOwn(m *resultMessage, ref bus.Ref, retention time.Duration) {
	now := time.Now()
	r.accept(m, ref, now, now.Add(retention), slices.Repeat([]verdict{authorized}, len(m.Results)))
}

// accept makes the results of a stored message pending, given the verdict on each.
func (r *receiver) accept(m *resultMessage, ref bus.Ref, published, expires time.Time, verdicts []verdict) {
	if r.has(ref) {
		return
	}
	arrivals := make([]pending, 0, len(m.Results))
	entry := messageEntry{ref: ref}
	for i, result := range m.Results {
		if stored := codec.OrZero(result.Stored); verdicts[i] == authorized && (stored.Body != nil || len(stored.Inline) > 0) {
			entry.withBodies = append(entry.withBodies, result.JobID)
		}
		epoch := m.Epoch
		switch {
		case verdicts[i] == forged, verdicts[i] == unsolicited && result.Event != nil:
			continue
		case verdicts[i] == unsolicited:
			epoch = 0 // no conversation has this epoch, so it becomes a dead letter
		case r.isDurablyConsumed(result.JobID):
			// A duplicate. Its runner may have missed that it was consumed.
			r.cfg.Hooks.Arrived(result)
			r.cfg.Hooks.Consumed(result.Runner, []string{result.JobID})
			continue
		}
		result = notice.InEpoch(result, epoch)
		p := newPending(&result, epoch, ref, published, expires)
		p.unsolicited = verdicts[i] == unsolicited
		arrivals = append(arrivals, p)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hasLocked(ref) { // the feed, a scan and the outbox race to bring the same message
		return
	}
	r.index.messages[ref.Subject] = entry
	for _, p := range arrivals {
		r.insert(p)
	}
	// An earlier sidecar may have handed its inline offers to callers before it died.
	ours := m.Sidecar == r.self.Instance
	for _, e := range m.Offers {
		r.index.installInlineOffer(e, ours)
		if o := r.index.findOffer(e.Delivery); o != nil && !ours {
			r.holders.expect(o.Holder)
		}
	}
	r.waiters.wakeBatchCalls()
}

// newPending returns the entry for a result in the stored message ref.
func newPending(result *codec.Result, epoch uint64, ref bus.Ref, published, expires time.Time) pending {
	return pending{
		id: result.JobID, runner: result.Runner, epoch: epoch, subject: ref.Subject, seq: ref.Sequence,
		finishedAt: result.FinishedAt, publishedAt: published.UnixMilli(), expiresAt: expires.UnixMilli(),
		status: result.Status, attempt: result.Attempts, end: endOf(result), lost: result.Cause == codec.Lost, label: labelOf(result),
		origin: result.Event, textChars: utf8.RuneCountInString(result.Result),
		sender: result.Sender, cost: notice.CostOf(*result), body: result,
	}
}

// insert adds one result to the index. It needs the inbox lock.
func (r *receiver) insert(p pending) {
	// Arrived marks a remote job as ended. Were that not atomic with the insert, a
	// caller could see no job running and nothing pending, and stop waiting.
	if !p.unsolicited && !r.cfg.Hooks.Arrived(*p.body) {
		return
	}
	if p.origin != nil {
		r.index.noteAttempt(p.jobID(), p.attempt)
		r.index.add(p)
		if len(r.index.obsoleteEvents(p.jobID())) > 0 {
			r.due.reconcile.Notify()
		}
		return
	}
	admitted := r.index.admits(p.id, p.epoch)
	if admitted && p.sender == nil && r.index.pending[p.id] == nil {
		r.cfg.Hooks.Delivering()
	}
	r.index.add(p)
	r.writer.countMember(&p)
	r.waiters.wakeJob(p.id)
	if !admitted {
		r.due.reconcile.Notify()
	}
}

// isDurablyConsumed reports whether a job's result is consumed, and that is on disk.
func (r *receiver) isDurablyConsumed(jobID string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.index.pending[jobID] == nil && r.index.isConsumed(jobID) // see ledgerWriter.finish
}

// receiveDeadLetter takes a message of the dead letter stream, and checks who sent it.
func (r *receiver) receiveDeadLetter(ctx context.Context, stored *bus.Stored) error {
	dead, err := decodeDeadLetter(stored)
	if err != nil {
		r.cfg.Log.Error("leaving a message in the stream", "seq", stored.Sequence, "error", err)
		return nil
	}
	v, err := r.authorizer.check(ctx, subjects.OriginOf(stored.Subject).Writer, &dead.Result)
	if err != nil {
		return err
	}
	superseded, known := r.authorizer.superseded(subjects.OriginOf(stored.Subject).Writer, &dead.Result)
	if superseded {
		v = forged // it is erased in the same way
	}
	if v != authorized { // it is never requeued automatically, but can be adopted
		dead.Epoch = 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !known { // in the index, a lost attempt's dead letter would pass for the job's result
		r.undecidedLetters[stored.Subject] = dead.JobID
		r.due.recheck.Notify()
		return nil
	}
	delete(r.undecidedLetters, stored.Subject)
	if v == forged {
		r.index.forged = append(r.index.forged, stored.Ref)
	} else {
		r.index.addDeadLetter(deadLetter{
			id: dead.JobID, epoch: dead.Epoch, bytes: len(stored.Data), expiresAt: stored.Expiry().UnixMilli(), copies: []bus.Ref{stored.Ref},
		})
	}
	if v == forged || r.index.Consumed.has(dead.JobID) || r.index.admits(dead.JobID, dead.Epoch) {
		r.due.reconcile.Notify()
	}
	return nil
}

// loadBodies returns the results themselves. It reads those that are not cached
// from the stream.
func (r *receiver) loadBodies(ctx context.Context, members []*pending) ([]codec.Result, error) {
	results := make([]codec.Result, len(members))
	var subject string // of the message read last, which often holds the next result too
	var m *resultMessage
	for i, p := range members {
		if p.body != nil {
			results[i] = *p.body
			continue
		}
		if m == nil || subject != p.subject {
			var err error
			m, err = readResultMessage(ctx, r.cfg.Bus, p.subject)
			if err != nil {
				return nil, err
			}
			subject = p.subject
		}
		at := m.find(p.id)
		if at < 0 {
			if r.misses.confirm(p.subject) {
				r.mu.Lock()
				r.index.drop(p)
				r.mu.Unlock()
			}
			return nil, codec.Unavailable.Errorf("the result of %s cannot be found in the stream; try again", p.id)
		}
		results[i] = m.Results[at]
		// The runner could have rewritten its message, so use the values that were checked.
		results[i].Runner = p.runner
		results[i].Sender = p.sender
		results[i].Event = p.origin
	}
	return results, nil
}
