package top

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/subjects"
)

// patience bounds each look at the bus.
const patience = 30 * time.Second

// watcher keeps the board true, through one connection after another.
type watcher struct {
	target local.Target
	board  *board
	broker proc.ID // the embedded one that was last connected to
}

// link is one connection. Whatever was missed before it, it begins by reading all.
type link struct {
	*watcher
	conn *nats.Conn
	lost chan struct{}
	// scope is subjects.Any, or the one session that the credentials are for. Only
	// in the first case can the streams be read.
	scope   string
	streams *bus.Bus
	chores  chores
}

func (w *watcher) run(ctx context.Context, l *link) {
	for {
		w.board.write(func() { w.board.link, w.board.trouble = l, "" })
		if l.serve(ctx); ctx.Err() != nil {
			return
		}
		w.board.write(func() { w.board.link, w.board.trouble = nil, "the connection was lost" })
		lost := time.Now()
		pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
		var err error
		if l, err = backoff.RetryNotifyWithData(func() (*link, error) { return w.reconnect(ctx, lost) }, backoff.WithContext(pace, ctx),
			func(err error, _ time.Duration) { w.board.write(func() { w.board.trouble = err.Error() }) }); err != nil {
			return
		}
	}
}

// reconnect leaves it to others to start the embedded broker again, or `jobcar
// down` could not end it.
func (w *watcher) reconnect(ctx context.Context, lost time.Time) (*link, error) {
	const leaving = 10 * time.Second // a broker drops its clients before it ends
	if broker, running := w.target.Home.Broker().Holder(); w.broker.PID != 0 && (!running || broker == w.broker && time.Since(lost) < leaving) {
		return nil, errors.New("the broker is not running")
	}
	return w.connect(ctx)
}

func (w *watcher) connect(ctx context.Context) (*link, error) {
	s, err := w.target.Settings()
	if err == nil {
		err = w.target.Home.Prepare()
	}
	if err != nil {
		return nil, err
	}
	conn, err := bus.Connect(ctx, w.target.Home, s, w.target.Session)
	if err != nil {
		return nil, err
	}
	conn.Opts.AllowReconnect = false
	l := &link{watcher: w, conn: conn, lost: make(chan struct{}), chores: newChores()}
	conn.SetClosedHandler(func(*nats.Conn) { close(l.lost) })
	if s.Embedded() {
		w.broker, _ = w.target.Home.Broker().Holder()
	}
	if err = l.subscribe(); err == nil && l.scope == subjects.Any {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		l.streams, err = bus.Open(ctx, conn, slog.New(slog.DiscardHandler), nil)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return l, nil
}

// subscribe listens as widely as the credentials allow.
func (l *link) subscribe() error {
	for _, l.scope = range []string{subjects.Any, l.target.Session} {
		events := subjects.Events(l.scope)
		if err := errors.Join(l.listen(events, l.hearJob), l.conn.FlushTimeout(patience)); err != nil {
			return codec.Unavailable.Errorf("cannot subscribe to %s: %v", events, err)
		}
		if refusal := l.conn.LastError(); !errors.Is(refusal, nats.ErrPermissionViolation) || !strings.Contains(refusal.Error(), events) {
			return l.listenForDeliveries()
		}
	}
	return codec.PermissionDenied.Errorf("these credentials may not watch session %s; name theirs with --session", l.target.Session)
}

// listenForDeliveries takes each message only as a sign that its session is worth another look.
func (l *link) listenForDeliveries() (err error) {
	arrival := needJobs
	if l.scope != subjects.Any { // only a sidecar can then read the dead letters
		arrival |= needLetters
	}
	for _, sign := range []struct {
		subject func(session string) string
		needs   need
	}{
		{subjects.Arrival, arrival},
		{subjects.Ledger, needLettersIfAny},
		{func(s string) string { return subjects.Feed(subjects.Results(s)) }, needState},
		{func(s string) string { return subjects.Feed(subjects.DeadLetters(s)) }, needLetters},
	} {
		before, _, _ := strings.Cut(sign.subject(subjects.Any), subjects.Any)
		err = errors.Join(err, l.listen(sign.subject(l.scope), func(m *nats.Msg) {
			if name, _, _ := strings.Cut(m.Subject[len(before):], "."); subjects.CheckName(name) == nil {
				l.chores.add(name, sign.needs|needEcho)
			}
		}))
	}
	return err
}

func (l *link) listen(subject string, hear nats.MsgHandler) error {
	sub, err := l.conn.Subscribe(subject, hear)
	if err != nil {
		return err
	}
	return sub.SetPendingLimits(-1, -1) // over a limit the library would drop messages
}

// hearJob believes an event only as far as its subject, which the server vouches for.
func (l *link) hearJob(m *nats.Msg) {
	var j codec.Job
	if codec.Unpack(m.Data, &j) != nil {
		return
	}
	// Only its owner speaks of a job that no runner has: one that is in a pool, or was lost.
	teller := subjects.Last(m.Subject)
	owner, runner := cmp.Or(codec.OrZero(j.SessionID), teller), cmp.Or(codec.OrZero(j.Runner), teller)
	if m.Subject != subjects.Event(owner, j.ID, string(j.Status), teller) || runner != teller && owner != teller && !codec.IsJobID(owner) ||
		!codec.IsJobID(j.ID) || cmp.Or(subjects.CheckName(owner), subjects.CheckName(runner)) != nil {
		return
	}
	l.board.write(func() { l.board.note(owner, &j, time.Now()) })
	l.chores.add(owner, needState)
}

// serve returns when the connection is lost, or ctx ends.
func (l *link) serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var working sync.WaitGroup
	l.chores.add(everyone, needJobs)
	working.Go(func() { l.work(ctx) })
	select {
	case <-l.lost:
	case <-ctx.Done():
	}
	cancel()
	l.conn.Close()
	if working.Wait(); l.streams != nil {
		l.streams.Close()
	}
}
