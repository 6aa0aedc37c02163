package delivery

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/subjects"
)

// distantScanInterval is how often the streams are scanned if they are beyond a link that
// can be cut unnoticed. The feed has then missed messages, and their runner may be gone.
const distantScanInterval = 10 * time.Second

var errLeaving = codec.Unavailable.Errorf("the session's sidecar is leaving")

// Hooks tell the sidecar what happens to results. They must not call the Inbox.
type Hooks interface {
	// Arrived is called before a result can be offered, possibly more than once. It
	// returns false to reject the result, because the job already has another.
	// For a new result it runs under the inbox lock, so whoever sees the job as
	// ended will also find its result in the inbox.
	Arrived(r codec.Result) bool
	// Delivering is called before a job's result arrives in the current conversation,
	// is handed to a caller, or is acknowledged. It is not called for messages.
	Delivering()
	// Consumed is called once the ledger has recorded that the results were
	// consumed, possibly more than once.
	Consumed(runner string, jobIDs []string)
	// Kept is called when a result has been stored again, which restarts its
	// DeadRetention. Dead says whether the new copy is a dead letter.
	Kept(jobID string, dead bool)
}

// Config describes an Inbox.
type Config struct {
	Bus *bus.Bus
	// Session is the session's address. See subjects.Address.
	Session string
	// OnlyFrom is published in the SessionInfo.
	OnlyFrom string
	// DeadRetention is how long results and dead letters stay in the streams.
	DeadRetention time.Duration
	// EphemeralKeep is how long the state of an ephemeral session outlives its inbox, unless
	// it has had results. With 0 it lasts as long as a ledger's records.
	EphemeralKeep time.Duration
	// Grace returns how long a holder of an earlier sidecar has to reconnect.
	Grace func(holder string) time.Duration
	// Superseded, which may be nil, is asked about what another runner has sent of a job with
	// attempts. It reports whether that attempt does not count, and whether that is known yet.
	Superseded func(codec.Result) (superseded, known bool)
	// ClaimOn, which may be nil, returns the first claim on a job that the session has put in a pool.
	ClaimOn func(context.Context, pool.Job) (pool.Claim, error)
	// GivenUp, which may be nil, reports whether the session has called a job's attempt lost.
	GivenUp func(jobID string, attempt int) bool
	// KeepsBody, which may be nil, reports whether the session still keeps the files of a remote
	// job. It is called under the inbox lock.
	KeepsBody func(jobID string) bool
	Hooks     Hooks
	HomeState HomeState
	Log       *slog.Logger
}

// host returns the session whose sidecar serves this one. That is the session
// itself, unless it belongs to a job.
func (c *Config) host() string { return subjects.Host(c.Session) }

// isJobSession reports whether the session belongs to a job.
func (c *Config) isJobSession() bool { return c.Session != c.host() }

// Inbox holds one session, and hands out its results. It is safe for concurrent use.
type Inbox struct {
	*shared
	writer     *ledgerWriter
	authorizer *authorizer
	remoteJobs *remoteJobs
	receiver   *receiver
	dispatcher *dispatcher
	compactor  *compactor
	reconciler *reconciler
	repairer   *repairer

	ready   atomic.Bool // Open has finished reading the streams
	subs    []*nats.Subscription
	workers sync.WaitGroup
}

// newInbox connects the parts of an Inbox, and starts nothing.
func newInbox(cfg Config) *Inbox {
	s := newShared(cfg)
	misses := &missTracker{clustered: cfg.Bus.Clustered, byKey: map[string]miss{}}
	in := &Inbox{shared: s, writer: newLedgerWriter(s)}
	in.authorizer = &authorizer{shared: s, writer: in.writer, misses: misses}
	in.remoteJobs = &remoteJobs{shared: s, writer: in.writer}
	in.receiver = &receiver{shared: s, writer: in.writer, authorizer: in.authorizer, misses: misses, undecidedLetters: map[string]string{}}
	in.dispatcher = &dispatcher{shared: s, writer: in.writer, receiver: in.receiver, deliveryIDs: ids.NewSeries(ids.DeliveryPrefix)}
	in.compactor = &compactor{shared: s, writer: in.writer, receiver: in.receiver}
	// Where room is scarce, no consumed result may keep out one that is not.
	s.index.keepsBody = func(jobID string) bool {
		return cfg.KeepsBody != nil && !in.compactor.isRoomScarce() && cfg.KeepsBody(jobID)
	}
	in.reconciler = &reconciler{
		shared: s, writer: in.writer, authorizer: in.authorizer, receiver: in.receiver, misses: misses,
		keyPrefix: ids.RandomToken(), tasks: make(chan func()),
	}
	in.repairer = &repairer{shared: s, writer: in.writer, receiver: in.receiver, reconciler: in.reconciler}
	return in
}

// Open takes the session, unless a live sidecar holds it. A session that is new
// or was closed begins its next epoch. The Inbox must be ended with Leave or Abandon.
func Open(ctx context.Context, cfg Config) (*Inbox, error) {
	in := newInbox(cfg)
	if err := in.start(ctx); err != nil {
		in.Abandon()
		return nil, err
	}
	return in, nil
}

func (in *Inbox) start(ctx context.Context) error {
	connection := in.cfg.Bus.ConnContext()
	// Answer pings before taking the session. If two sidecars start at once, the
	// loser must find the winner alive.
	instance := subjects.Instance(in.cfg.Session, in.self.Instance)
	if err := in.track(bus.Answer(in.cfg.Bus.Conn, instance, func([]byte) []byte { return nil })); err != nil {
		return err
	}
	isNew, err := in.writer.acquire(ctx)
	if err != nil {
		return err
	}
	in.mu.Lock()
	for _, o := range in.index.Offers {
		in.holders.expect(o.Holder)
	}
	in.mu.Unlock()
	in.workers.Go(in.writer.run)
	in.workers.Go(in.reconciler.run)
	if in.cfg.isEphemeral() && in.cfg.EphemeralKeep > 0 {
		in.workers.Go(in.writer.renew)
	}

	// Subscribe before scanning, so that nothing stored in between is missed.
	if err := in.subscribe(); err != nil {
		return err
	}
	if !isNew {
		if err := in.repairer.repair(ctx); err != nil {
			return err
		}
	}
	if err := in.Sync(ctx); err != nil {
		return err
	}
	in.ready.Store(true)
	in.workers.Go(func() { in.maintain(connection) })
	return nil
}

func (in *Inbox) subscribe() error {
	b := in.cfg.Bus
	session := in.cfg.Session
	var err error
	if b.Permissions.Isolated && !in.cfg.isJobSession() {
		err = errors.Join(
			in.track(b.Conn.Subscribe(subjects.Request(subjects.Any, session, codec.OpStart.Name), in.authorizer.onDirectStart)),
			in.track(b.Follow(subjects.SessionInfo(session), in.writer.onSessionInfo, in.writer.saveSnapshot)))
	}
	return errors.Join(err,
		in.track(in.receiver.follow(subjects.Results(session), in.receiver.receiveFedResults)),
		in.track(in.receiver.follow(subjects.DeadLetters(session), in.receiver.receiveDeadLetter)),
		in.track(b.Conn.Subscribe(subjects.Arrival(session), in.writer.onArrival)),
		in.track(bus.Answer(b.Conn, subjects.Presence(session), in.answerPing)))
}

// track remembers a new subscription for Abandon, and passes its error on.
func (in *Inbox) track(sub *nats.Subscription, err error) error {
	if sub != nil {
		in.subs = append(in.subs, sub)
	}
	return err
}

// maintain does the work that no caller waits for. The connection context ends
// when the connection to NATS drops or returns.
func (in *Inbox) maintain(connection context.Context) {
	var recheck <-chan time.Time // nil unless one is scheduled
	var compact <-chan time.Time // likewise
	var scans <-chan time.Time
	if in.cfg.Bus.Distant {
		scans = time.Tick(distantScanInterval)
	}
	if in.compactor.isRoomScarce() {
		in.due.freeRoom.Notify() // for what the last sidecar left
	}
	if in.compactor.countObsolete() >= compactEvery { // earlier sidecars died before their turn to compact
		in.due.compact.Notify()
	}
	for {
		var err error
		select {
		case <-in.ctx.Done():
			return
		case <-connection.Done():
			connection = in.cfg.Bus.ConnContext()
			err = in.afterReconnect()
		case <-in.due.reconcile:
			_, err = in.reconciler.reconcileOnce(in.ctx)
		case <-in.due.sync:
			err = in.Sync(in.ctx)
		case <-in.due.compact:
			err = in.compactor.compact(in.ctx)
		case <-in.due.freeRoom:
			if compact == nil {
				compact = in.compactor.timer()
			}
		case <-compact:
			compact = nil
			err = in.compactor.compact(in.ctx)
		case <-scans:
			err = in.Sync(in.ctx)
		case <-in.due.recheck:
			if recheck == nil {
				recheck = time.After(recheckInterval)
			}
		case <-recheck:
			recheck = nil
			err = errors.Join(in.receiver.recheckUndecided(in.ctx), in.Sync(in.ctx))
		}
		if err != nil && in.ctx.Err() == nil {
			in.cfg.Log.Error("cannot maintain the inbox", "session", in.cfg.Session, "error", err)
			if in.cfg.Bus.Clustered { // where the error may have come from a stale leader
				in.due.recheck.Notify()
			}
		}
	}
}

// afterReconnect catches up after a gap in the connection. Meanwhile results may
// have been stored, another sidecar may have taken the session, or the server may
// have lost data.
func (in *Inbox) afterReconnect() error {
	if _, err := ReadSessionInfo(in.ctx, in.cfg.Bus, in.cfg.Session); errors.Is(err, bus.ErrGone) {
		in.cancel(bus.ErrGone)
		return nil
	}
	// This append fails if the session now has another sidecar.
	if err := in.writer.record(in.ctx, in.writer.openedEvent()); err != nil {
		return err
	}
	defer in.Announce()
	if err := in.repairer.repair(in.ctx); err != nil {
		return err
	}
	return in.Sync(in.ctx)
}

// Announce tells callers that this sidecar now serves the session, so that they
// send their unanswered requests again.
func (in *Inbox) Announce() {
	// This fails only while disconnected, and a reconnect announces again.
	_ = in.cfg.Bus.Conn.Publish(subjects.Arrival(in.cfg.Session), []byte(in.self.Instance))
}

// Sync reads what the inbox has missed from the streams, and then reconciles the
// dead letters. If many are to be removed, that goes on in the background.
func (in *Inbox) Sync(ctx context.Context) error {
	if err := in.receiver.catchUp(ctx); err != nil {
		return err
	}
	_, err := in.reconciler.reconcileOnce(ctx)
	return err
}

// Recheck reads again the results and dead letters that were set aside until Config.Superseded could judge them.
func (in *Inbox) Recheck(ctx context.Context) error { return in.receiver.recheckUndecided(ctx) }

// Reconcile makes dead letters of the results that are not for the current
// conversation, requeues the dead letters that are, and removes those that are no
// longer needed. It returns when all of that is done.
func (in *Inbox) Reconcile(ctx context.Context) error {
	for {
		if done, err := in.reconciler.reconcileOnce(ctx); done || err != nil {
			return err
		}
	}
}

// Compact has consumed results removed from the stream, in the background.
func (in *Inbox) Compact() { in.due.compact.Notify() }

// Origin identifies the session's ledger. It differs if the same session is
// opened on other streams.
func (in *Inbox) Origin() string { return in.writer.origin }

// Context returns a context that ends, with the cause, when the inbox stops serving.
func (in *Inbox) Context() context.Context { return in.ctx }

// Leave releases the session, and records how many of its jobs are still running.
func (in *Inbox) Leave(ctx context.Context, running int) error {
	defer in.Abandon()
	in.compactor.beforeLeaving(ctx)
	return in.writer.record(ctx, event{Kind: eventLeft, Running: running})
}

// Abandon stops serving without writing to the ledger, as a crash would.
func (in *Inbox) Abandon() {
	in.cancel(errLeaving)
	for _, sub := range in.subs {
		_ = sub.Unsubscribe() // fails only if the connection is closed
	}
	in.workers.Wait()
}
