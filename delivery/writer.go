package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/subjects"
)

// compactEvery is the number of ledger writes between compactions. Each compaction
// also saves a checkpoint.
const compactEvery = 1024

var errReplaced = errors.New("this sidecar has been replaced")

// ledgerWriter is the only way in which an inbox's ledger state changes.
//
// An event is applied to the index at once, so that the next decision sees it, and
// is queued. One goroutine appends the queue to the ledger, so all the events that
// are queued during one write share the next. If that write conflicts, the writer
// loads the ledger again, and every decision that was waiting is made again.
type ledgerWriter struct {
	*shared
	ledger *ledger       // used by acquire, and after that only by run
	origin string        // set by acquire
	epoch  atomic.Uint64 // as the ledger has it on disk
	wake   notify.Notifier

	// The inbox lock guards these. Each is nil if there is no such write.
	queued          *write // takes new events
	last            *write // the last that is not on disk yet
	lastSessionWide *write // the last of those with an event that concerns more than one batch
}

// write is the events that are appended to the ledger together.
type write struct {
	events []event
	done   chan struct{}
	err    error // set before done is closed
	// deadline, if it is set, starts the write when nothing else has. See Inbox.NoteLocalJob.
	deadline *time.Timer
}

// decision looks at the index, under the inbox lock, and returns the events to
// record. It may be called several times for one commit.
type decision func() ([]event, error)

// always returns a decision that does not depend on the state.
func always(e event) decision {
	return func() ([]event, error) { return []event{e}, nil }
}

// waitScope says which queued events must be on disk before a decision is acted on.
type waitScope int

const (
	// waitForAll is the decision's own events and all before them.
	waitForAll waitScope = iota
	// waitForSessionWide leaves out the offers and acknowledgements of other
	// batches. Under load, one of those is always on its way to the disk.
	waitForSessionWide
	waitForNothing
)

func newLedgerWriter(s *shared) *ledgerWriter {
	return &ledgerWriter{
		shared: s,
		ledger: &ledger{bus: s.cfg.Bus, owner: s.cfg.Session, retention: LedgerRetention(s.cfg.DeadRetention)},
		wake:   notify.New(),
	}
}

// acquire loads the ledger and records that this sidecar holds the session. It
// reports whether the session had no ledger before.
func (w *ledgerWriter) acquire(ctx context.Context) (isNew bool, err error) {
	for {
		isNew, err = w.tryAcquire(ctx)
		if !errors.Is(err, bus.ErrConflict) {
			w.ledger.acquired = err == nil
			return isNew, err
		}
	}
}

func (w *ledgerWriter) tryAcquire(ctx context.Context) (isNew bool, err error) {
	s, err := w.ledger.load(ctx)
	if err != nil {
		return false, err
	}
	if other := s.Sidecar; other != nil && *other != w.self {
		alive, err := sendPing(ctx, w.cfg.Bus, subjects.Instance(w.cfg.Session, other.Instance), Ping{})
		if err != nil {
			return false, err
		}
		if alive != nil {
			return false, errHeldBy(w.cfg.Session, *other)
		}
	}

	isNew = s.Origin == ""
	if w.cfg.isEphemeral() { // a state that has expired or was erased is no sign of other streams
		s.Origin = w.cfg.Session
	}
	damaged := w.ledger.hasGap || w.ledger.records < w.cfg.HomeState.Records(s.Origin)
	events := []event{w.openedEvent()}
	if damaged {
		events = append(events, event{Kind: eventDamaged})
	}
	if s.Generation.Number == 0 || s.Generation.Closed {
		events = append(events, event{Kind: eventAdvanced})
	}
	for i := range events {
		events[i].At = nowMS()
		s.apply(events[i])
	}
	w.index.state = s // no other goroutine uses the index yet
	w.origin = s.Origin
	w.epoch.Store(s.Generation.Number)
	if err := w.store(ctx, events, takeSnapshot(s)); err != nil {
		return false, err
	}
	if damaged {
		w.cfg.HomeState.Damaged(ledgerDamageReport)
	}
	return isNew, nil
}

func errHeldBy(session string, by sidecarID) error {
	return codec.Unavailable.Errorf("session %s is held by pid %d on %s; stop that sidecar, or use another --session", session, by.PID, by.Host)
}

func (w *ledgerWriter) openedEvent() event { return event{Kind: eventOpened, Sidecar: &w.self} }

// record commits one event.
func (w *ledgerWriter) record(ctx context.Context, e event) error { return w.commit(ctx, always(e)) }

// commit records the events that decide returns, and waits until they and all
// earlier ones are on disk. It waits even if decide returns no events or an error,
// because that answer may depend on events which are not on disk yet.
func (w *ledgerWriter) commit(ctx context.Context, decide decision) error {
	return w.commitScoped(ctx, func() ([]event, waitScope, error) {
		events, err := decide()
		return events, waitForAll, err
	})
}

// commitScoped is like commit, but decide also says what to wait for.
func (w *ledgerWriter) commitScoped(ctx context.Context, decide func() ([]event, waitScope, error)) error {
	for {
		w.mu.Lock()
		events, scope, decideErr := decide()
		w.enqueue(events...)
		var awaited *write
		switch scope {
		case waitForAll:
			awaited = w.last
		case waitForSessionWide:
			awaited = w.lastSessionWide
		case waitForNothing:
		}
		if awaited != nil && awaited == w.queued { // see enqueueForNextWrite
			w.wake.Notify()
		}
		w.mu.Unlock()
		if awaited == nil {
			return decideErr
		}
		err := w.await(ctx, awaited)
		if err == nil {
			return decideErr
		}
		if !errors.Is(err, bus.ErrConflict) {
			return err
		}
	}
}

// enqueue applies events and queues them, without waiting. It needs the inbox lock.
func (w *ledgerWriter) enqueue(events ...event) {
	for _, e := range events {
		w.enqueueForNextWrite(e)
		w.wake.Notify()
	}
}

// enqueueForNextWrite is like enqueue, but causes no write. The event goes to disk with
// the next one, or when a commit waits for it.
func (w *ledgerWriter) enqueueForNextWrite(e event) {
	e.At = cmp.Or(e.At, nowMS())
	w.index.apply(e)
	if w.queued == nil {
		w.queued = &write{done: make(chan struct{})}
		w.last = w.queued
	}
	if !e.concernsOneBatch() {
		w.lastSessionWide = w.queued
	}
	w.queued.events = append(w.queued.events, e)
}

func (w *ledgerWriter) await(ctx context.Context, awaited *write) error {
	select {
	case <-awaited.done:
		return awaited.err
	case <-w.ctx.Done():
		return context.Cause(w.ctx)
	case <-ctx.Done():
		return w.cfg.Bus.Unavailable("write to the session's ledger")
	}
}

// run appends the queued events until the inbox ends. A write that fails ends the inbox.
func (w *ledgerWriter) run() {
	writes := 0
	for {
		select {
		case <-w.ctx.Done():
			return
		case <-w.wake:
		}
		next, snap := w.takeQueued()
		if next == nil {
			continue
		}
		err := w.store(w.ctx, next.events, snap)
		if err == nil {
			w.finish(next, snap)
		} else if errors.Is(err, bus.ErrConflict) {
			err = w.reload(next)
		}
		if err != nil {
			w.cancel(err)
			return
		}
		writes++
		if writes%compactEvery == 0 {
			w.due.compact.Notify()
		}
	}
}

// takeQueued returns the next write or nil, and the snapshot to save after it or nil.
func (w *ledgerWriter) takeQueued() (*write, *snapshot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := w.queued
	w.queued = nil
	if next != nil && next.deadline != nil {
		next.deadline.Stop()
	}
	if next == nil || !w.cfg.isEphemeral() && !slices.ContainsFunc(next.events, event.needsCheckpoint) {
		return next, nil
	}
	snap := takeSnapshot(w.index.state)
	snap.protectsResults = snap.protectsResults || len(w.index.pending)+len(w.index.deadLetters) > 0
	return next, snap
}

// store appends events to the ledger, and then saves snap unless it is nil.
func (w *ledgerWriter) store(ctx context.Context, events []event, snap *snapshot) error {
	if w.cfg.isEphemeral() {
		return w.storeEphemeral(ctx, events, snap)
	}
	if err := w.ledger.append(ctx, events); err != nil {
		return err
	}
	w.cfg.HomeState.NoteRecords(w.origin, w.ledger.records)
	if snap == nil {
		return nil
	}
	if slices.ContainsFunc(events, func(e event) bool { return e.Kind == eventAdvanced && e.Request != "" }) {
		fault.At(fault.EpochRecorded)
	}
	var keep time.Duration
	if w.cfg.isJobSession() { // its name is never used again, so its state may expire
		keep = w.ledger.retention
	}
	// The ledger's records expire, so a session must not go on without checkpoints.
	snap.info.OnlyFrom = w.cfg.OnlyFrom
	if err := w.ledger.save(ctx, snap, keep); err != nil {
		return fmt.Errorf("cannot save the session's checkpoint: %w", err)
	}
	return nil
}

// finish completes a write that is on disk. Only now are consumed results dropped
// from the index, because a conflict would have made them pending again.
func (w *ledgerWriter) finish(stored *write, snap *snapshot) {
	consumed := map[string][]string{} // job ids, by runner
	w.mu.Lock()
	for _, e := range stored.events {
		if e.Kind == eventAcked || e.Kind == eventForgotten || e.Kind == eventDeadLettered {
			w.due.freeRoom.Notify()
		}
		if e.Kind != eventAcked && e.Kind != eventForgotten {
			continue
		}
		for _, id := range e.Jobs {
			if p := w.index.pending[id]; p != nil {
				consumed[p.runner] = append(consumed[p.runner], id)
				w.index.drop(p)
			}
		}
	}
	if snap != nil {
		w.epoch.Store(snap.info.Epoch)
	}
	if w.last == stored {
		w.last = nil
	}
	if w.lastSessionWide == stored {
		w.lastSessionWide = nil
	}
	w.mu.Unlock()
	for runner, jobIDs := range consumed {
		w.cfg.Hooks.Consumed(runner, jobIDs)
	}
	close(stored.done)
}

// reload recovers from a write that conflicted. It returns an error if this sidecar
// can no longer serve the session.
func (w *ledgerWriter) reload(failed *write) error {
	recordsBefore := w.ledger.records
	s, err := w.ledger.load(w.ctx)
	if err != nil {
		return err
	}
	shrunk := w.ledger.records < recordsBefore && !w.cfg.Bus.Clustered // a cluster's read may be stale
	switch holder := codec.OrZero(s.Sidecar); {
	case s.Origin != w.origin:
		return bus.ErrGone
	case w.ledger.hasGap || shrunk:
		return errLedgerDamaged // the next sidecar repairs it as it opens
	case holder != w.self:
		return fmt.Errorf("%w: %w", errReplaced, errHeldBy(w.cfg.Session, holder))
	}
	w.replaceState(s, failed)
	return nil
}

// replaceState continues from a state that was just loaded. It fails every write
// that is not on disk, so that their decisions are made again.
func (w *ledgerWriter) replaceState(s *state, failed *write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A caller may have been handed an inline offer that the loaded ledger lacks, so
	// carry over every offer that is not on disk there.
	offers := w.index.logInlineOffers()
	var localJobs []event // nobody waits for these, so nobody would record them again
	for _, lost := range []*write{failed, w.queued} {
		if lost == nil {
			continue
		}
		for _, e := range lost.events {
			if e.Kind == eventOffered {
				offers = append(offers, e)
			}
			if e.Kind == eventLocalJob {
				localJobs = append(localJobs, e)
			}
		}
		lost.err = bus.ErrConflict
		close(lost.done)
	}
	w.queued = nil
	w.last = nil
	w.lastSessionWide = nil

	w.index.state = s
	for _, e := range offers {
		w.index.installInlineOffer(e, false)
	}
	for _, p := range w.index.pending {
		w.countMember(p) // its count may have been in a write that failed
		if s.isConsumed(p.id) {
			w.index.drop(p)
		}
	}
	w.enqueue(localJobs...)
	// The state may hold a new epoch whose SessionInfo was never written.
	w.enqueue(event{Kind: eventExpired})
	w.waiters.wakeAll()
}

// onArrival handles the announcement of a sidecar for this session. If it is
// another's, this one may have been replaced while it was suspended. An append
// finds that out at once.
func (w *ledgerWriter) onArrival(m *nats.Msg) {
	if string(m.Data) == w.self.Instance {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.enqueue(w.openedEvent())
}

// onSessionInfo writes the session's SessionInfo again if another client has had
// it overwritten with one of the server's replies. See bus.Stored.Genuine.
func (w *ledgerWriter) onSessionInfo(m *bus.Stored) {
	if !m.Genuine() {
		w.saveSnapshot()
	}
}

// saveSnapshot has the checkpoint and the SessionInfo written, without waiting.
func (w *ledgerWriter) saveSnapshot() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.enqueue(event{Kind: eventExpired}) // with no Before, it expires nothing
}
