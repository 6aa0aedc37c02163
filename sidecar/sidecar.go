// Package sidecar serves one session: it runs jobs, publishes their results
// through JetStream, and hands the session its own, once each.
//
// The jobcar command starts sidecars as detached processes. A hub can run any
// number of them in its own process with Start.
//
// Jobs still run under a keeper process, so that they outlive the hub. To start
// a keeper or a broker, the program runs itself again, and this package's
// initialisation takes over before main. It needs no other binary. Packages that
// Go initialises earlier run there too, with the environment and directory that
// the program began with. If those must not run twice, set JOBCAR_PROGRAM to a
// jobcar binary, which is then run instead.
package sidecar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	_ "github.com/jobcar/jobcar/internal/broker" // so that this program can be the broker
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

type (
	// Settings are the flags of `jobcar up`. A zero field means its default.
	Settings = settings.Settings
	// Bus is the part of Settings that chooses the NATS server.
	Bus = settings.Bus
)

// Config describes a sidecar.
type Config struct {
	Session string
	// Home is the state directory; by default that of the jobcar command.
	Home string
	// Conn, if set, is used in place of the bus in Settings, and is left open.
	// See client.OverNATS for what it needs on a fleet.
	Conn     *nats.Conn
	Settings Settings
	// Succession lets the keeper start a detached sidecar if this process dies
	// while jobs run. Otherwise their results wait for the next Start.
	Succession bool
	// Logger defaults to slog.Default. It gets a line for each change of a job
	// only if Settings.LogLevel is "info".
	Logger *slog.Logger

	detached bool
}

// Sidecar is a running sidecar.
type Sidecar struct {
	cfg      Config
	home     home.Home
	log      *slog.Logger
	build    string
	shell    string
	user     string
	handlers map[string]handler
	busy     activity
	events   events
	serving  atomic.Int64
	secret   string // the embedded broker's

	tenancy *service.SlotLock
	bus     *bus.Bus
	runner  *runner.Runner
	outbox  *delivery.Outbox
	root    *session

	life    context.Context
	end     context.CancelFunc
	calls   *workers // requests being served
	undo    []func()
	opened  chan struct{} // closed once undo is whole
	leaving sync.Once
	parting keeper.CloseMode
	done    chan struct{}
	err     error

	// intake ends when the sidecar takes no more jobs from others.
	intake    context.Context
	endIntake context.CancelFunc
	hand      hand
	token     homeToken
	draining  sync.Once
	drained   chan struct{}
	toLookOut notify.Notifier
	inFlight  sync.Map // the reply subjects of requests being served

	answers answers
	hosting singleflight.Group

	mu         sync.Mutex
	hosted     map[string]*session                  // the sessions of jobs, by job id
	series     map[string]map[seriesKey]*ids.Series // by owner
	unreadRoom map[string]int                       // messages that a session elsewhere can still be sent
	sockets    map[*socketConn]bool
}

// startPatience bounds a start on a bus that connects but does not answer.
const startPatience = 30 * time.Second

// Start serves a session until Detach or Shutdown. It fails, saying who, if
// another sidecar holds the session. The context bounds the start only.
func Start(ctx context.Context, cfg Config) (*Sidecar, error) {
	if err := subjects.CheckName(cfg.Session); err != nil {
		return nil, codec.InvalidArgument.Errorf("%v", err)
	}
	if ids.IsJob(cfg.Session) {
		return nil, codec.InvalidArgument.Errorf("%s is the session of a job, which only that job can act as; `jobcar hub send` reaches it", cfg.Session)
	}
	if cfg.Conn != nil {
		cfg.Settings.Server = cmp.Or(cfg.Conn.ConnectedUrlRedacted(), "the given connection")
		cfg.Settings.Context = ""
		cfg.Succession = false
	}
	if err := cfg.Settings.Complete(); err != nil {
		return nil, err
	}
	s := &Sidecar{
		cfg: cfg, log: cmp.Or(cfg.Logger, slog.Default()).With("session", cfg.Session), build: local.Build(), user: userName(),
		calls: newWorkers(), opened: make(chan struct{}), done: make(chan struct{}), drained: make(chan struct{}), toLookOut: notify.New(),
		hosted: map[string]*session{}, series: map[string]map[seriesKey]*ids.Series{}, unreadRoom: map[string]int{},
		answers: answers{open: map[string]*answer{}}, sockets: map[*socketConn]bool{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.intake, s.endIntake = context.WithCancel(s.life)
	if cfg.Settings.Metrics != "" {
		s.events.tally.set = metrics.NewSet()
	}
	if cfg.Settings.LogLevel == "info" {
		s.events.log = s.log
	}
	s.handlers = s.routes()
	s.busy.since = time.Now()
	err := s.open(ctx)
	close(s.opened)
	if err != nil {
		_ = s.Detach() // the first error is the one to report
		return nil, err
	}
	return s, nil
}

// open pushes onto undo what each step needs undone, for a failure and for the end alike.
func (s *Sidecar) open(ctx context.Context) (err error) {
	if s.shell, err = s.cfg.Settings.FindShell(); err != nil {
		return err
	}
	if s.tenancy, err = s.occupy(ctx); err != nil {
		return err
	}
	s.undo = append(s.undo, s.tenancy.Release)
	conn := s.cfg.Conn
	if conn == nil {
		if conn, err = bus.Connect(s.life, s.home, s.cfg.Settings, s.cfg.Session); err != nil {
			return err
		}
		s.undo = append(s.undo, conn.Close)
		s.secret = conn.Opts.Password
	}
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	if s.bus, err = bus.Open(ctx, conn, s.log, s.checkStanding); err != nil {
		return err
	}
	s.events.conn = conn
	s.events.sidecar = s.cfg.Session
	s.undo = append(s.undo, s.bus.Close, s.events.send)
	if err := s.openJobs(ctx); err != nil {
		return err
	}
	s.findJobsElsewhere()
	if err := s.serveMetrics(); err != nil {
		return err
	}
	if err := s.serveBus(); err != nil {
		return err
	}
	if err := s.joinPools(ctx); err != nil {
		return err
	}
	s.calls.run(s.keepLookout)
	s.serveSocket(s.tenancy)
	if !s.cfg.detached {
		s.calls.run(s.leaveIfDisplaced)
	}
	for _, tenure := range []context.Context{s.root.inbox.Context(), s.bus.AuthContext()} {
		context.AfterFunc(tenure, func() { s.leave(keeper.Detach, context.Cause(tenure)) })
	}
	return nil
}

func (s *Sidecar) checkStanding(standing bus.Permissions) error {
	return standing.CheckServing(s.cfg.Session, s.cfg.Settings.Bus)
}

func (s *Sidecar) occupy(ctx context.Context) (tenancy *service.SlotLock, err error) {
	if err := confine.Check(); err != nil {
		return nil, err
	}
	if s.home, err = home.Locate(s.cfg.Home); err != nil {
		return nil, err
	}
	dir, err := s.home.Create(s.cfg.Session)
	if err != nil {
		return nil, err
	}
	// A detached sidecar is launched when the socket has stopped answering, so
	// whoever still has the lock is on the way out.
	var patience time.Duration
	if s.cfg.detached {
		patience = service.HandoverTimeout
	}
	tenancy, err = dir.Sidecar().Acquire(ctx, patience)
	if holder, held := dir.Sidecar().Holder(); err != nil && held {
		return nil, codec.Unavailable.Errorf("session %s is held by pid %d on this machine; stop that sidecar, or use another --session", s.cfg.Session, holder.PID)
	}
	return tenancy, err
}

func (s *Sidecar) openJobs(ctx context.Context) (err error) {
	var revival *keeper.RestartSpec
	if s.cfg.Succession {
		revival = &keeper.RestartSpec{AtOnce: s.cfg.detached}
		if revival.Launch, err = local.Launch(s.home, s.cfg.Session, s.cfg.Settings); err != nil {
			return err
		}
	}
	if s.runner, err = runner.Open(runner.Config{
		Name: s.cfg.Session, Home: s.home, Settings: s.cfg.Settings, Revival: revival, Log: s.log,
		Changed: s.events.add, Hosting: s.rehost, Expecting: s.expect, Unsent: s.post, Busy: s.busy.add, Swept: func() { s.root.inbox.Compact() }, Crowded: askForRoom(s.home),
		UnreadMessages: s.unreadMessages,
	}); err != nil {
		return err
	}
	s.undo = append(s.undo, func() { s.err = errors.Join(s.err, s.runner.Close(s.parting)) })
	if s.root, err = s.openSession(ctx, s.cfg.Session); err != nil {
		return err
	}
	s.outbox = delivery.NewOutbox(delivery.OutboxConfig{
		Bus: s.bus, Runner: s.cfg.Session, Source: s.runner, Local: s.localInbox, Busy: s.busy.add, Log: s.log,
		AbsentAfter: s.cfg.Settings.AbsentAfter, DeadRetention: s.cfg.Settings.DeadRetention,
	})
	s.undo = append(s.undo, s.leaveSessions)
	return s.runner.Resume(ctx, s.root.inbox.Origin())
}

// Client returns a client of this sidecar, which the caller closes.
func (s *Sidecar) Client(ctx context.Context) (*client.Client, error) {
	return client.Connect(ctx, client.Options{Session: s.cfg.Session, Home: string(s.home), NoStart: true})
}
