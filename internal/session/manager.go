package session

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

const (
	openTimeout = 30 * time.Second
	// leaveTimeout bounds what is done for a session that is being left. The next
	// sidecar can do all of it too.
	leaveTimeout = 2 * time.Second
	// minEphemeralKeep leaves time to renew a state, whose expiry is in whole seconds.
	minEphemeralKeep = 3 * time.Second
)

// Arrivals is told of each result before an inbox can offer it.
type Arrivals interface {
	// RecordResult is called under the inbox's lock, so that whoever sees a remote job
	// end also finds its result. It returns false for one that must not be delivered.
	RecordResult(owner string, result codec.Result) (deliver bool)
	// Superseded is delivery.Config.Superseded.
	Superseded(result codec.Result) (superseded, known bool)
	// GivenUp is delivery.Config.GivenUp.
	GivenUp(jobID string, attempt int) bool
}

// Stopper stops jobs, wherever they run, and returns when they have ended.
type Stopper interface {
	Stop(ctx context.Context, jobIDs ...string) error
}

// Config describes a Manager.
type Config struct {
	Registry *Registry
	Dir      home.Session // of the root
	Settings *settings.Settings
	Bus      *bus.Bus
	Table    *jobtable.Table
	Expiry   *retention.Expiry
	Arrivals Arrivals
	// ClaimOn is delivery.Config.ClaimOn.
	ClaimOn func(context.Context, pool.Job) (pool.Claim, error)
	Stopper Stopper
	Tasks   *background.Group
	Busy    *background.Activity
	Log     *slog.Logger
}

// Manager opens and closes sessions.
//
// Each job has a session, named by its id, so that what it starts reports to it. That
// session is opened only when the job first calls, or is sent a message.
type Manager struct {
	cfg     Config
	opening singleflight.Group
	// leaving has a channel for each job's session that is out of the registry but still
	// held, by job id. The channel is closed when the session can be opened again.
	leaving  sync.Map
	consumed atomic.Int64
}

// NewManager returns a manager that has opened nothing yet.
func NewManager(cfg Config) *Manager { return &Manager{cfg: cfg} }

// Consumed returns how many results the sessions have consumed since the sidecar started.
func (m *Manager) Consumed() int64 { return m.consumed.Load() }

// OpenRoot opens the sidecar's own session.
func (m *Manager) OpenRoot(ctx context.Context) (*Session, error) {
	return m.open(ctx, m.cfg.Registry.Name())
}

// Open returns the named session. If that is a running job's, it opens it first.
func (m *Manager) Open(name string) (*Session, error) {
	if s := m.cfg.Registry.Get(name); s != nil {
		return s, nil
	}
	rec, err := m.cfg.Table.Get(name)
	if err != nil || rec.Remote || rec.Ended() {
		return nil, Ended(name)
	}
	if rec.Waiting {
		return nil, codec.NotFound.Errorf("%s is waiting to start; it has a session, and can be sent a message, once it runs", name)
	}
	return m.openForJob(name)
}

// Resume opens again, in the background, the jobs' sessions that the last sidecar left open.
func (m *Manager) Resume(unsettled []job.Record) {
	for _, rec := range unsettled {
		if !rec.Hosted {
			continue
		}
		m.cfg.Tasks.Go(func() {
			_ = m.cfg.Tasks.Retry("open a job's session", func() error { // or else the next sidecar does
				if _, err := m.openForJob(rec.ID); !codec.NotFound.Is(err) {
					return err
				}
				return nil
			})
		})
	}
}

// AwaitClosed returns once the session of an ended job has stopped its jobs and closed.
func (m *Manager) AwaitClosed(ctx context.Context, jobID string) error {
	s, err := m.openForJob(jobID)
	if err != nil {
		return err
	}
	select {
	case <-s.Inbox.Context().Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// LeaveAll stops serving every session, the root last. They stay open for the next sidecar.
func (m *Manager) LeaveAll(ctx context.Context) {
	root := m.cfg.Registry.Root()
	for _, s := range m.cfg.Registry.all() {
		if s != root {
			m.leave(ctx, s)
		}
	}
	if root != nil {
		m.leave(ctx, root)
	}
}

func (m *Manager) open(ctx context.Context, name string) (*Session, error) {
	s := &Session{Name: name, Finishing: background.NewActivity(), Yields: loadYields(m.yieldFile(name), m.cfg.Log)}
	inbox, err := delivery.Open(ctx, delivery.Config{
		Bus:           m.cfg.Bus,
		Session:       m.cfg.Registry.Address(name),
		OnlyFrom:      subjects.Name(m.onlySender(name)),
		DeadRetention: m.cfg.Settings.DeadRetention,
		EphemeralKeep: max(m.cfg.Settings.LostAfter, minEphemeralKeep),
		Grace:         holderGrace,
		Superseded:    m.cfg.Arrivals.Superseded,
		ClaimOn:       m.cfg.ClaimOn,
		GivenUp:       m.cfg.Arrivals.GivenUp,
		KeepsBody:     homeState{&m.cfg, name}.keepsBody,
		Hooks:         inboxHooks{m, s},
		HomeState:     homeState{&m.cfg, name},
		Log:           m.cfg.Log,
	})
	if err != nil {
		return nil, err
	}
	s.Inbox = inbox
	s.Holders = newHolders(inbox, s.Finishing)
	m.cfg.Registry.add(s)
	return s, nil
}

func (m *Manager) yieldFile(name string) string {
	if name == m.cfg.Registry.Name() {
		return m.cfg.Dir.File(home.YieldFile)
	}
	return m.cfg.Dir.Job(name).Scratch(home.YieldFile)
}

func (m *Manager) openForJob(jobID string) (*Session, error) {
	opened, err, _ := m.opening.Do(jobID, func() (any, error) {
		if s := m.cfg.Registry.Get(jobID); s != nil {
			return s, nil
		}
		if left, isLeaving := m.leaving.Load(jobID); isLeaving {
			<-left.(chan struct{})
		}
		if err := m.cfg.Table.SetHosted(jobID, true); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(m.cfg.Tasks.Context(), openTimeout)
		defer cancel()
		s, err := m.open(ctx, jobID)
		if err != nil {
			return nil, err
		}
		m.cfg.Tasks.Go(func() { m.closeWithJob(s) })
		return s, nil
	})
	if err != nil {
		return nil, err
	}
	return opened.(*Session), nil
}

// closeWithJob closes a job's session when the job or its attempt ends, however it does.
// Nobody is left to take results, so its jobs are stopped, and their results become dead letters.
func (m *Manager) closeWithJob(s *Session) {
	ctx := m.cfg.Tasks.Context()
	rec, _ := m.cfg.Table.Get(s.Name) // one that is gone has ended
	m.cfg.Table.AwaitAttemptEnd(ctx, rec)
	if ctx.Err() != nil {
		return
	}
	m.cfg.Busy.Add(+1)
	defer m.cfg.Busy.Add(-1)
	if err := m.cfg.Stopper.Stop(ctx, m.cfg.Table.Active(s.Name)...); err != nil {
		m.cfg.Log.Warn("a job of an ended job may still be running", "parent", s.Name, "error", err)
	}
	m.cfg.Table.AwaitPublished(ctx, s.Name)
	err := m.cfg.Tasks.Retry("close a job's session", func() error {
		select {
		case <-s.Inbox.Context().Done(): // another sidecar has taken this one's place
			return nil
		default:
			return s.Inbox.Close(ctx)
		}
	})
	if err != nil {
		return
	}
	left := make(chan struct{})
	m.leaving.Store(s.Name, left)
	defer close(left)
	defer m.leaving.Delete(s.Name)
	m.cfg.Registry.remove(s.Name)
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	m.leave(ctx, s)
	_ = m.cfg.Table.SetHosted(s.Name, false) // or else the next sidecar closes it again
}

func (m *Manager) leave(ctx context.Context, s *Session) {
	if !m.cfg.Bus.Conn.IsConnected() || s.Inbox.Context().Err() != nil {
		s.Inbox.Abandon()
	} else if err := s.Inbox.Leave(ctx, len(m.cfg.Table.Active(s.Name))); err != nil {
		m.cfg.Log.Warn("left a session without saying so", "name", s.Name, "error", err)
	}
	if s.Inbox.Closed() {
		_ = os.Remove(homeState{&m.cfg, s.Name}.countFile()) // or else it goes with the other orphaned files
	}
}
