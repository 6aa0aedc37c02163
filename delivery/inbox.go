package delivery

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/subjects"
)

// ErrFenced is in the cause of an Inbox whose session another sidecar has taken.
var ErrFenced = errors.New("this sidecar has been replaced")

var errLeft = codec.Unavailable.Errorf("the session's sidecar is leaving")

// Hooks tell the sidecar what becomes of results. They must not call the Inbox.
type Hooks interface {
	// Arrived is called before a result can be offered, and may be repeated. It
	// returns false for one that must not be: the session already has another.
	Arrived(r codec.Result) bool
	// Delivering is called before a result of the current conversation, and not
	// only a message, arrives, is handed over, or is acknowledged.
	Delivering()
	// Consumed is called once the ledger says so, and may be repeated.
	Consumed(runner string, jobIDs []string)
	// Kept says that a result has been stored anew, for another DeadRetention,
	// and whether as a dead letter.
	Kept(jobID string, dead bool)
}

// Config describes an Inbox.
type Config struct {
	Bus           *bus.Bus
	Session       string // its address
	DeadRetention time.Duration
	// Grace says how long a holder from before this sidecar has to come back.
	Grace     func(holder string) time.Duration
	Hooks     Hooks
	HomeState HomeState
	Log       *slog.Logger
}

// Inbox holds one session, and hands out its results.
type Inbox struct {
	cfg      Config
	tenant   tenant
	ledger   *ledger
	origin   string
	secret   string        // from which its letters' keys are made
	epoch    atomic.Uint64 // as the ledger has it on disk
	brandNew bool          // the session had no ledger before
	opened   atomic.Bool   // it has read the streams
	subs     []*nats.Subscription

	life                                               context.Context
	end                                                context.CancelCauseFunc
	workers                                            sync.WaitGroup
	toWrite, toTidy, toSettle, toReconsider, toCompact notify.Notifier
	asked                                              notify.Notifier // a caller has begun to wait
	// tidying keeps one goroutine from reviving a letter that another is burying.
	tidying sync.Mutex

	mu           sync.Mutex
	book         *book
	deliveries   *ids.Series
	filling      *commit // takes new events
	latest       *commit // the last that is not yet on disk
	latestBroad  *commit // the last of those with an event that is not about one batch alone
	holders      map[string]*holder
	waits        map[string]*wait // by job id
	askers       []*asker
	doubts       map[string]doubt
	doubtsPruned time.Time
	awaited      map[string]int // messages whose replies are reserved
	changed      chan struct{}  // closed when there may be something new to offer
	// Every parcel up to scanned has been received, and so have those in the book.
	scanned, scannedLetters uint64
}

// Open takes the session, unless a live sidecar holds it. A session that is new
// or was closed begins its next epoch.
func Open(ctx context.Context, cfg Config) (*Inbox, error) {
	host, _ := os.Hostname()
	in := &Inbox{
		cfg: cfg, tenant: tenant{Instance: codec.RandomToken(), Host: host, PID: os.Getpid()},
		ledger:  &ledger{bus: cfg.Bus, owner: cfg.Session, keep: LedgerRetention(cfg.DeadRetention)},
		toWrite: notify.New(), toTidy: notify.New(), toSettle: notify.New(), toReconsider: notify.New(),
		doubts: map[string]doubt{}, secret: codec.RandomToken(), toCompact: notify.New(),
		deliveries: ids.NewSeries(ids.DeliveryPrefix), changed: make(chan struct{}), asked: notify.New(),
		holders: map[string]*holder{}, waits: map[string]*wait{}, awaited: map[string]int{},
	}
	in.life, in.end = context.WithCancelCause(context.Background())
	if err := in.open(ctx); err != nil {
		in.Abandon()
		return nil, err
	}
	return in, nil
}

func (in *Inbox) open(ctx context.Context) error {
	b := in.cfg.Bus
	link := in.cfg.Bus.ConnContext()
	// Of two sidecars that start at once, the loser must find the winner alive.
	if err := in.keep(bus.Answer(b.Conn, subjects.Instance(in.cfg.Session, in.tenant.Instance), func([]byte) []byte { return nil })); err != nil {
		return err
	}
	err := bus.ErrConflict
	for errors.Is(err, bus.ErrConflict) {
		err = in.takeSession(ctx)
	}
	if err != nil {
		return err
	}
	in.mu.Lock()
	for _, o := range in.book.Offers {
		in.expect(o.Holder)
	}
	in.mu.Unlock()
	in.workers.Go(in.write)
	if b.Permissions.Guarded && in.cfg.Session == in.host() {
		err = errors.Join(
			in.keep(b.Conn.Subscribe(subjects.Request(subjects.Any, in.cfg.Session, codec.OpStart.Name), in.overhear)),
			in.keep(b.Follow(subjects.SessionInfo(in.cfg.Session), in.mendCard, in.rewriteCard)))
	}
	err = errors.Join(err,
		in.keep(b.Follow(subjects.Results(in.cfg.Session), in.fromFeed(in.receive), in.toSettle.Notify)),
		in.keep(b.Follow(subjects.DeadLetters(in.cfg.Session), in.fromFeed(in.receiveLetter), in.toSettle.Notify)),
		in.keep(b.Conn.Subscribe(subjects.Arrival(in.cfg.Session), in.noteArrival)),
		in.keep(bus.Answer(b.Conn, subjects.Presence(in.cfg.Session), in.answer)))
	if err != nil {
		return err
	}
	if !in.brandNew {
		if err := in.mend(ctx); err != nil {
			return err
		}
	}
	if err := in.Sync(ctx); err != nil {
		return err
	}
	in.opened.Store(true)
	in.workers.Go(func() { in.maintain(link) })
	return nil
}

func (in *Inbox) keep(sub *nats.Subscription, err error) error {
	if sub != nil {
		in.subs = append(in.subs, sub)
	}
	return err
}

func (in *Inbox) takeSession(ctx context.Context) error {
	s, err := in.ledger.load(ctx)
	if err != nil {
		return err
	}
	if t := s.Tenant; t != nil && *t != in.tenant {
		if alive, err := look(ctx, in.cfg.Bus, subjects.Instance(in.cfg.Session, t.Instance), Ping{}); err != nil {
			return err
		} else if alive != nil {
			return heldBy(in.cfg.Session, *t)
		}
	}
	events := []event{{Kind: opened, At: now(), Tenant: &in.tenant}}
	in.brandNew = s.Origin == ""
	incomplete := in.ledger.gap || in.ledger.records < in.cfg.HomeState.Records(s.Origin)
	if incomplete {
		events = append(events, event{Kind: damaged, At: now()})
	}
	if s.Generation.Number == 0 || s.Generation.Closed {
		events = append(events, event{Kind: advanced, At: now()})
	}
	for _, e := range events {
		s.apply(e)
	}
	in.book = newBook(s)
	in.origin = s.Origin
	in.epoch.Store(s.Generation.Number)
	if err := in.append(ctx, events, summarize(s)); err != nil {
		return err
	}
	if incomplete {
		in.cfg.HomeState.Damaged(ledgerReport)
	}
	return nil
}

func heldBy(session string, t tenant) error {
	return codec.Unavailable.Errorf("session %s is held by pid %d on %s; stop that sidecar, or use another --session", session, t.PID, t.Host)
}

// Announce tells callers that this sidecar serves the session now, so that they
// send again what they were waiting for.
func (in *Inbox) Announce() {
	_ = in.cfg.Bus.Conn.Publish(subjects.Arrival(in.cfg.Session), []byte(in.tenant.Instance)) // again after a reconnect
}

// noteArrival makes a sidecar that was replaced while suspended find out at once.
func (in *Inbox) noteArrival(m *nats.Msg) {
	if string(m.Data) != in.tenant.Instance {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.enqueue(event{Kind: opened, Tenant: &in.tenant})
	}
}

// maintain does the work that no caller waits for.
func (in *Inbox) maintain(link context.Context) {
	for due := (<-chan time.Time)(nil); ; {
		var err error
		select {
		case <-in.toReconsider:
			if due == nil {
				due = time.After(doubtPause)
			}
		case <-due:
			due = nil
			err = errors.Join(in.judgeDoubted(in.life), in.Sync(in.life))
		case <-in.life.Done():
			return
		case <-link.Done():
			link = in.cfg.Bus.ConnContext()
			err = in.resume()
		case <-in.toTidy:
			_, err = in.tidySome(in.life)
		case <-in.toSettle:
			err = in.Sync(in.life)
		case <-in.toCompact:
			err = in.compact(in.life)
		}
		if err != nil && in.life.Err() == nil {
			in.cfg.Log.Error("cannot maintain the inbox", "session", in.cfg.Session, "error", err)
			if in.cfg.Bus.Clustered { // where even an answer can be a passing one
				in.toReconsider.Notify()
			}
		}
	}
}

// resume makes up for a gap in the connection, during which results may have
// come, or another sidecar.
func (in *Inbox) resume() error {
	if _, err := ReadSessionInfo(in.life, in.cfg.Bus, in.cfg.Session); errors.Is(err, bus.ErrGone) {
		in.end(bus.ErrGone)
		return nil
	}
	if err := in.change(in.life, func() ([]event, error) { return []event{{Kind: opened, Tenant: &in.tenant}}, nil }); err != nil {
		return err
	}
	defer in.Announce()
	if err := in.mend(in.life); err != nil {
		return err
	}
	return in.Sync(in.life)
}

// Origin tells this session's ledger from any other, such as one on other streams.
func (in *Inbox) Origin() string { return in.origin }

// Context returns a context that ends, with the cause, when the inbox does.
func (in *Inbox) Context() context.Context { return in.life }

// Leave gives the session up, noting how many of its jobs still run.
func (in *Inbox) Leave(ctx context.Context, running int) error {
	defer in.Abandon()
	in.lighten(ctx)
	return in.change(ctx, func() ([]event, error) { return []event{{Kind: left, Running: running}}, nil })
}

// Abandon stops serving without a word to the ledger, as a crash would.
func (in *Inbox) Abandon() {
	in.end(errLeft)
	for _, sub := range in.subs {
		_ = sub.Unsubscribe() // fails only if the connection is closed
	}
	in.workers.Wait()
}
