package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// ErrNotRunning is wrapped by the error for a Passive target whose sidecar is not running.
var ErrNotRunning = codec.Unavailable.Errorf("no sidecar serves this session; `jobcar up` starts one")

// Target is a session, and how to reach it.
type Target struct {
	Home    home.Home
	Session string
	// Runner is the session whose sidecar serves this one. It is the same as Session,
	// except for a job's own session, which the sidecar that runs the job serves.
	Runner string
	// Token is set for the own session of a job that runs under a wrapper. Such a job may see
	// nothing of the home but a socket.
	Token string
	// Given has the settings to use if the sidecar must be started.
	Given settings.Given
	// Passive never starts the sidecar.
	Passive bool
	// Managing asks for the sidecar's settings, and does not check them against Given.
	Managing bool
	// Host, if set, is called in place of the socket until it leaves.
	Host Host
}

// Locate returns the target for a home and a session. Either may be empty, for
// the default. It changes nothing on disk.
func Locate(dir, session string) (Target, error) {
	if session == "" {
		session = os.Getenv(home.SessionVariable)
	}
	if session == "" {
		session = "default"
	}
	if err := subjects.CheckName(session); err != nil {
		return Target{}, codec.InvalidArgument.Errorf("%v", err)
	}
	h, err := home.Locate(dir)
	t := Target{Home: h, Session: session, Runner: session}
	// Inside a job, the session named after that job is served by the job's runner, if that is in this home.
	runner := os.Getenv(home.RunnerVariable)
	if runner == "" || session != os.Getenv(proc.JobVariable) {
		return t, err
	}
	if _, missing := os.Stat(h.Session(runner).WrappedJobs().Dir); missing == nil {
		t.Token = os.Getenv(home.TokenVariable)
	}
	if t.Token != "" || h.Session(runner).Name() == runner {
		t.Runner = runner
	}
	return t, err
}

// Hosted reports whether the session is a job's own.
func (t Target) Hosted() bool { return t.Runner != t.Session }

// Dir returns the directory of the sidecar.
func (t Target) Dir() home.Session { return t.Home.Session(t.Runner) }

// Settings returns what the sidecar would be started with.
func (t Target) Settings() (settings.Settings, error) {
	remembered, err := settings.Load(t.Dir())
	if err != nil {
		return settings.Settings{}, err
	}
	return t.Given.Over(remembered).Resolve()
}

// Connect reaches the sidecar, and starts it if need be.
func (t Target) Connect(ctx context.Context) (c *Conn, err error) {
	if t.Host != nil {
		if c, err = attach(t.Host, t.Session); !errors.Is(err, net.ErrClosed) {
			return c, err
		}
	}
	err = service.RetryConnect(ctx, func() error {
		conn, err := t.dial(ctx)
		if err == nil {
			wantSettings := t.Managing || len(t.Given.Bus()) > 0
			c, err = handshake(ctx, conn, Hello{Version: Version, Session: t.Session, Token: t.Token, WantSettings: wantSettings})
		}
		return err
	})
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err == nil && !t.Managing && c.Welcome.Settings != nil {
		if err = t.CheckBus(c.Welcome.Settings.Bus); err != nil {
			c.Close()
		}
	}
	return c, confine.Explain(err)
}

// CheckBus fails if the caller named a bus, and the running sidecar uses a different one.
func (t Target) CheckBus(serving settings.Bus) error {
	wanted, err := t.Settings()
	if err == nil && (wanted.Server != serving.Server || wanted.Context != serving.Context || wanted.APIPrefix() != serving.APIPrefix()) {
		return codec.InvalidArgument.Errorf("session %s is being served on %s, not on %s; `jobcar up` with the same flags moves it, or use another --home",
			t.Session, serving, wanted.Bus)
	}
	return err
}

// dial connects to the sidecar's socket, and starts the sidecar if that is needed and allowed.
func (t Target) dial(ctx context.Context) (net.Conn, error) {
	if t.Token != "" {
		conn, err := t.Dir().WrappedJobs().Dial()
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist) {
			return nil, t.errRunnerDown()
		}
		return conn, err
	}
	slot := t.Dir().Sidecar()
	if t.Passive && !slot.Locked() {
		return nil, cmp.Or(confine.Check(), ErrNotRunning)
	}
	if err := t.Home.Prepare(); err != nil {
		return nil, cmp.Or(confine.Check(), err)
	}
	conn, err := slot.Reach(ctx)
	switch {
	case err == nil:
		return conn, nil
	case t.Hosted() && !t.Passive && errors.Is(err, syscall.ECONNREFUSED):
		return nil, t.errRunnerDown()
	case confine.Check() != nil:
		return nil, confine.Check()
	case errors.Is(err, os.ErrPermission):
		return nil, err
	case t.Passive:
		return nil, fmt.Errorf("%w (%w)", ErrNotRunning, err)
	case t.Hosted():
		return nil, t.errRunnerDown()
	}
	s, err := t.Settings()
	if err != nil {
		return nil, err
	}
	launch, err := Launch(t.Home, t.Runner, s)
	if err != nil {
		return nil, err
	}
	if conn, err = launch.Ensure(ctx); err != nil {
		return nil, err
	}
	if err := t.rememberBus(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// errRunnerDown is the error for a job whose sidecar is not running. Only the job's
// keeper knows how to start that sidecar, so the job can only try again.
func (t Target) errRunnerDown() error {
	return fmt.Errorf("the sidecar of %s is not running, or %w", t.Runner, service.ErrDied)
}

// rememberBus saves the bus settings, so that later commands use the bus that has this session's results.
func (t Target) rememberBus() error {
	if len(t.Given.Bus()) == 0 {
		return nil
	}
	remembered, err := settings.Load(t.Dir())
	if err != nil {
		return err
	}
	return t.Given.Bus().Over(remembered).Save(t.Dir())
}

// Launch creates a session's directory, and says how to start its sidecar.
func Launch(h home.Home, session string, s settings.Settings) (service.Launch, error) {
	dir, err := h.Create(session)
	if err != nil {
		return service.Launch{}, err
	}
	launch := service.Launch{Slot: dir.Sidecar(), Spec: marshal.JSON.Encode(Spec{specVersion, string(h), session, s}), Env: service.Inherit(s.PassEnv)}
	if service.Defined(service.Sidecar) {
		return launch.FromThisProgram()
	}
	if launch.Executable, err = exec.LookPath("jobcar"); err != nil {
		err = codec.Unavailable.Errorf("no sidecar serves %s, and there is no jobcar on PATH to start one: install it, or import package sidecar", session)
	}
	return launch, err
}
