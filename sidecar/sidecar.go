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
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"

	_ "github.com/jobcar/jobcar/internal/broker"
)

// so that this program can be the broker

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
	cfg Config
	log *slog.Logger
	// tasks has the requests in progress, and most background work.
	tasks *background.Group
	// busy counts whatever keeps a detached sidecar from leaving as idle.
	busy *background.Activity
	// lastBusCall is when the session's own hub or worker last called over NATS, in Unix ms.
	lastBusCall atomic.Int64

	parts // set by open

	// closers undo the steps of open, and are run last to first.
	closers []func()
	opened  chan struct{} // closed once open has returned

	// accepting ends when a drain begins.
	accepting     context.Context
	stopAccepting context.CancelFunc
	drainOnce     sync.Once
	drained       chan struct{} // closed once a drain has published every result

	leaveOnce sync.Once
	closeMode keeper.CloseMode
	done      chan struct{}
	err       error // why it stopped; read only after done is closed
}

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
		cfg.Succession = false // a successor could not make that connection
	}
	if err := cfg.Settings.Complete(); err != nil {
		return nil, err
	}
	log := cmp.Or(cfg.Logger, slog.Default()).With("session", cfg.Session)
	s := &Sidecar{
		cfg:     cfg,
		log:     log,
		tasks:   background.NewGroup(log),
		busy:    background.NewActivity(),
		opened:  make(chan struct{}),
		drained: make(chan struct{}),
		done:    make(chan struct{}),
	}
	s.accepting, s.stopAccepting = context.WithCancel(s.tasks.Context())
	err := s.open(ctx)
	close(s.opened)
	if err != nil {
		_ = s.Detach() // the first error is the one to report
		return nil, err
	}
	return s, nil
}

// Client returns a client of this sidecar, which the caller closes. It calls the sidecar
// directly. Once that has left, it reaches the session's next one by its socket.
func (s *Sidecar) Client(ctx context.Context) (*client.Client, error) {
	return s.clientOf(ctx, s.cfg.Session)
}

// clientOf returns a client of the sidecar's own session, or of a job's.
func (s *Sidecar) clientOf(ctx context.Context, session string) (*client.Client, error) {
	return client.Connect(local.WithHost(ctx, s.socket), client.Options{Session: session, Runner: s.cfg.Session, Home: string(s.home), NoStart: true})
}
