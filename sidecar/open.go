package sidecar

import (
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/checkouts"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/deferred"
	"github.com/jobcar/jobcar/internal/group"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/inputs"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/pool/worker"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/seal"
	"github.com/jobcar/jobcar/internal/server"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/shipping"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/telemetry"
	"github.com/jobcar/jobcar/internal/worktree"
	"github.com/jobcar/jobcar/subjects"
)

// openTimeout bounds a start on a bus that connects but does not answer.
const openTimeout = 30 * time.Second

// parts are what a sidecar is made of, in the order in which they are built. Each is given
// only those above it. docs/architecture.md describes them.
type parts struct {
	home    home.Home
	dir     home.Session
	lock    *service.SlotLock
	bus     *bus.Bus
	keyring seal.Keyring

	events   *telemetry.Events
	expiry   *retention.Expiry
	sessions *session.Registry
	shipper  *shipping.Shipper
	shipped  *shipping.Reader
	outbox   *delivery.Outbox
	table    *jobtable.Table
	stored   *retention.Stored
	disk     *retention.Disk
	sweeper  *retention.Sweeper
	runner   *runner.Runner
	tracker  *remote.Tracker
	deferred *deferred.Driver
	stopper  *control.Stopper
	manager  *session.Manager
	uploads  *control.Uploads
	starter  *control.Starter
	groups   *group.Coordinator
	worker   *worker.Worker
	taker    *worker.Taker

	socket *server.Socket
}

// onClose adds a step to the sidecar's end. A failed open takes the same steps.
func (s *Sidecar) onClose(step func()) { s.closers = append(s.closers, step) }

func (s *Sidecar) open(ctx context.Context) error {
	shell, err := s.cfg.Settings.FindShell()
	if err != nil {
		return err
	}
	if err := seal.CheckFile(s.cfg.Settings.SealKey); err != nil {
		return err
	}
	if err := s.lockSession(ctx); err != nil {
		return err
	}
	conn := &bus.Connection{Conn: s.cfg.Conn, Session: s.cfg.Session, Settings: s.cfg.Settings}
	var password, creds string
	if conn.Conn == nil {
		if conn, err = bus.Connect(s.tasks.Context(), s.home, s.cfg.Settings, s.cfg.Session); err != nil {
			return err
		}
		s.onClose(conn.Close)
		password = conn.Opts.Password
		creds = conn.Settings.Creds
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	s.bus, err = bus.Open(ctx, conn, s.log, func(granted bus.Permissions) error {
		return granted.CheckServing(s.cfg.Session, s.cfg.Settings.Bus)
	})
	if err != nil {
		return err
	}
	s.onClose(s.bus.Close)
	s.keyring = s.newKeyring(creds)

	if err := s.build(control.NewEnvironment(s.home, s.cfg.Session, &s.cfg.Settings, shell, password)); err != nil {
		return err
	}
	if err := s.resume(ctx); err != nil {
		return err
	}
	if err := s.serve(ctx); err != nil {
		return err
	}
	s.leaveWhenReplaced()
	return nil
}

// lockSession takes the file lock that makes this the session's one sidecar in the home.
func (s *Sidecar) lockSession(ctx context.Context) (err error) {
	if err := confine.Check(); err != nil {
		return err
	}
	if s.home, err = home.Locate(s.cfg.Home); err != nil {
		return err
	}
	if s.dir, err = s.home.Create(s.cfg.Session); err != nil {
		return err
	}
	// A detached sidecar is launched when the socket has stopped answering, so
	// whoever still has the lock is on the way out.
	var timeout time.Duration
	if s.cfg.detached {
		timeout = service.HandoverTimeout
	}
	if s.lock, err = s.dir.Sidecar().Acquire(ctx, timeout); err != nil {
		if holder, held := s.dir.Sidecar().Holder(); held {
			return codec.Unavailable.Errorf("session %s is held by pid %d on this machine; stop that sidecar, or use another --session", s.cfg.Session, holder.PID)
		}
		return err
	}
	s.onClose(s.lock.Release)
	return nil
}

// build opens the store, and connects the parts. Nothing runs yet.
func (s *Sidecar) build(environment *control.Environment) error {
	name, set := s.cfg.Session, &s.cfg.Settings
	restart, err := s.restartSpec()
	if err != nil {
		return err
	}
	s.events = telemetry.NewEvents(s.bus.Conn, name, set, s.log)
	s.onClose(s.events.Flush)
	records, err := s.openStore()
	if err != nil {
		return err
	}
	s.expiry = retention.NewExpiry(records, set, s.log)
	s.sessions = session.NewRegistry(name, s.bus)
	shipments := shipping.Config{Session: name, Home: s.home, Settings: set, Bus: s.bus, Store: records, Log: s.log}
	s.shipper = shipping.NewShipper(shipments)
	s.shipped = shipping.NewReader(shipments)
	s.onClose(s.shipped.Close)
	s.outbox = delivery.NewOutbox(delivery.OutboxConfig{
		Bus: s.bus, Runner: name, Source: s.expiry, Shipper: s.shipper, Local: s.sessions.Inbox, Busy: s.busy.Add, Log: s.log,
		AbsentAfter: set.AbsentAfter, DeadRetention: set.DeadRetention,
	})
	s.table = jobtable.New(records, s.outbox, s.events)

	homeID := remote.NewHomeID(s.dir)
	s.stored = retention.NewStored(retention.StoredConfig{
		Store: records, Settings: set, Bus: s.bus, Owners: s.sessions, Tasks: s.tasks, Log: s.log,
		KnowsAllJobs: func() bool { return homeID.HasRecordsOf(s.sessions.Root().Inbox) },
	})
	keeperClient := runner.NewKeeperClient(s.dir, restart)
	trees := &checkouts.Service{Bases: worktree.OpenBases(s.dir), Stored: s.stored, Blobs: blob.New(s.bus), Sessions: s.sessions, Settings: set}
	storage := retention.Config{
		Home: s.home, Dir: s.dir, Store: records, Settings: set, Keeper: keeperClient, Streams: s.sessions,
		Stored: s.stored, Bases: trees.Bases, Tasks: s.tasks, Log: s.log,
	}
	s.disk = retention.NewDisk(storage)
	s.sweeper = retention.NewSweeper(storage, s.expiry)
	s.runner = runner.New(runner.Config{
		Name: name, Home: s.home, Settings: set, Table: s.table, Keeper: keeperClient,
		Expiry: s.expiry, Disk: s.disk, Inboxes: s.sessions, Busy: s.busy, Log: s.log,
		Collectors: []runner.Collector{trees},
		Preparers: []runner.Preparer{
			&inputs.Preparer{Settings: set, Sessions: s.sessions, Bodies: blob.New(s.bus), Disk: s.disk},
			trees,
		},
	})
	s.onClose(func() { s.runner.Close(s.closeMode) })

	s.tracker = remote.NewTracker(remote.Config{
		Keyring: s.keyring, Dir: s.dir, Settings: set, Bus: s.bus, Sessions: s.sessions, Table: s.table,
		Expiry: s.expiry, Disk: s.disk, Stored: s.stored, HomeID: homeID, Tasks: s.tasks, Busy: s.busy, Log: s.log,
	})
	s.deferred = deferred.NewDriver(deferred.Config{
		Dir: s.dir, Settings: set, Sessions: s.sessions, Table: s.table, Runner: s.runner, Tracker: s.tracker, Tasks: s.tasks, Busy: s.busy, Log: s.log,
	})
	s.stopper = &control.Stopper{Deferred: s.deferred, Settings: set, Table: s.table, Runner: s.runner, Tracker: s.tracker, Log: s.log}
	s.manager = session.NewManager(session.Config{
		Registry: s.sessions, Dir: s.dir, Settings: set, Bus: s.bus, Table: s.table, Expiry: s.expiry,
		Arrivals: s.tracker.Records, ClaimOn: s.tracker.ClaimOn, Stopper: s.stopper, Tasks: s.tasks, Busy: s.busy, Log: s.log,
	})
	s.onClose(s.leaveSessions)

	s.uploads = &control.Uploads{Dir: s.dir, Settings: set, Disk: s.disk}
	s.starter = control.NewStarter(control.Config{
		Settings: set, Sessions: s.sessions, Table: s.table, Runner: s.runner, Tracker: s.tracker,
		Disk: s.disk, Uploads: s.uploads, Environment: environment, Checkouts: trees, Keyring: s.keyring, Accepting: s.accepting,
		Deferred: s.deferred, Stopper: s.stopper, Manager: s.manager,
		Attachments: &control.Attachments{Settings: set, Sessions: s.sessions, Bus: s.bus, Stored: s.stored, Uploads: s.uploads},
	})
	s.groups = group.NewCoordinator(group.Config{
		Dir: s.dir, Settings: set, Bus: s.bus, Sessions: s.sessions, Manager: s.manager, Table: s.table, Runner: s.runner,
		Tracker: s.tracker, Starter: s.starter, Stopper: s.stopper, Uploads: s.uploads, Tasks: s.tasks, Busy: s.busy, Log: s.log,
	})
	s.worker = worker.New(worker.Config{
		Settings: set, Bus: s.bus, Sessions: s.sessions, Table: s.table, Runner: s.runner, Starter: s.starter,
		Tracker: s.tracker, Disk: s.disk, HomeID: homeID, Tasks: s.tasks, Log: s.log, Accepting: s.accepting,
	})
	s.taker = worker.NewTaker(s.worker)
	s.onClose(s.taker.Close)
	return nil
}

// restartSpec tells the keeper how to replace this sidecar if it dies, or is nil if it must not.
func (s *Sidecar) restartSpec() (*keeper.RestartSpec, error) {
	if !s.cfg.Succession {
		return nil, nil
	}
	launch, err := local.Launch(s.home, s.cfg.Session, s.cfg.Settings)
	return &keeper.RestartSpec{Launch: launch, WithoutJobs: s.cfg.detached}, err
}

func (s *Sidecar) openStore() (*store.Store, error) {
	records, err := store.Open(s.dir, service.HandoverTimeout, s.log)
	if err != nil {
		return nil, err
	}
	// The store is written until the runner has closed, which is after s.tasks has stopped.
	syncing := background.NewGroup(s.log)
	syncing.Go(func() { records.SyncInBackground(syncing.Context()) })
	s.onClose(func() {
		syncing.Stop()
		s.err = errors.Join(s.err, records.Close())
	})
	return records, nil
}

// resume opens the session, and picks up the work that the last sidecar left.
func (s *Sidecar) resume(ctx context.Context) error {
	root, err := s.manager.OpenRoot(ctx)
	if err != nil {
		return err
	}
	unsettled, err := s.table.Load(root.Inbox.Origin())
	if err != nil {
		return err
	}
	if err := s.groups.Restore(); err != nil {
		return err
	}
	if err := s.runner.Resume(ctx, unsettled); err != nil {
		return err
	}
	s.manager.Resume(unsettled)
	s.tracker.Resume(unsettled)
	s.deferred.Resume(unsettled, s.starter)
	s.groups.Resume(unsettled)
	s.tasks.Go(s.sweeper.Run)
	s.tasks.Go(s.stored.Run)
	return nil
}

// serve begins to take work: requests from the bus, jobs from pools, and local clients.
func (s *Sidecar) serve(ctx context.Context) error {
	if address := s.cfg.Settings.Metrics; address != "" {
		monitoring := &telemetry.Metrics{
			Bus: s.bus, Root: s.sessions.Root(), Sessions: s.manager, Table: s.table, Runner: s.runner,
			Outbox: s.outbox, Disk: s.disk, Events: s.events, Accepting: s.accepting,
		}
		if !subjects.IsEphemeral(s.cfg.Session) { // or else each of many runners would ask all the others
			monitoring.Pools = s.tracker.ListPools
		}
		stop, err := monitoring.Serve(address)
		if err != nil {
			return err
		}
		s.onClose(stop)
	}
	requests := server.New(server.Config{
		Home: s.home, Settings: &s.cfg.Settings, Bus: s.bus, Sessions: s.sessions, Manager: s.manager, Table: s.table, Outbox: s.outbox,
		Runner: s.runner, Tracker: s.tracker, Starter: s.starter, Stopper: s.stopper, Uploads: s.uploads, Taker: s.taker,
		Expiry: s.expiry, Sweeper: s.sweeper, Disk: s.disk, Stored: s.stored, Shipper: s.shipper, Parts: s.shipped, Lifecycle: lifecycle{s},
		Groups: s.groups, Tasks: s.tasks, Busy: s.busy, Log: s.log, Detached: s.cfg.detached,
	})
	stop, err := requests.ServeNATS()
	if err != nil {
		return err
	}
	s.onClose(stop)
	if err := s.worker.Join(ctx); err != nil {
		return err
	}
	wrappedJobs, err := s.serveWrappedJobs(requests)
	if err != nil {
		return err
	}
	s.socket = requests.ServeSocket(s.lock)
	s.onClose(func() {
		if wrappedJobs != nil {
			wrappedJobs.Close(false)
			defer wrappedJobs.Wait()
		}
		s.socket.Close(s.closeMode == keeper.Shutdown || !s.cfg.detached)
		s.tasks.Cancel()
		s.socket.Wait()
	})
	return nil
}
