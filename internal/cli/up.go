package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
)

// up restarts a sidecar whose settings or program differ. Its jobs go on. If the
// new settings are refused, the session is served as it was before.
func (s serviceCommands) up(ctx context.Context, _ *codec.None) error {
	if err := checkVisible(s.target.Home, s.target.Dir()); err != nil {
		return err
	}
	if _, _, err := newSettings(s.target); err != nil {
		return err
	}
	dir, err := s.target.Home.Create(s.target.Session)
	if err != nil {
		return err
	}
	lock, err := service.Lock(ctx, dir.File("up.lock"))
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	before, err := settings.Load(dir)
	if err != nil {
		return err
	}
	given, wanted, err := newSettings(s.target)
	if err != nil {
		return err
	}
	rollback, err := s.prepareRestart(ctx, wanted)
	if err != nil {
		return given.NoteAttempt(dir, err)
	}
	// Saved first, since a waiting client may be the one that starts the new sidecar.
	if err := given.Save(dir); err != nil {
		return err
	}
	if err := given.NoteAttempt(dir, s.serveWith(ctx, wanted)); err != nil {
		return errors.Join(err, before.Save(dir), relaunch(ctx, rollback))
	}
	return s.status(ctx, nil)
}

// prepareRestart tries the wanted settings while the running sidecar is still
// there. It returns how to launch that one again, or nil if there is none to launch.
func (s serviceCommands) prepareRestart(ctx context.Context, wanted settings.Settings) (*service.Launch, error) {
	target := *s.target
	target.Managing = true
	target.Passive = true
	conn, err := target.Connect(ctx)
	if codec.Unavailable.Is(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	conn.Close()
	running := conn.Welcome
	if running.Confined != "" {
		return nil, confine.Refusal("up", running.Confined)
	}
	if !running.Detached || servesAsWanted(target.Dir(), running, wanted) {
		return nil, nil
	}
	if err := s.trySettings(ctx, wanted); err != nil {
		return nil, err
	}
	launch, err := local.Launch(target.Home, target.Session, *running.Settings)
	if err != nil {
		return nil, err
	}
	// Jobs from the bus inherit these variables from the sidecar, and this command may lack them.
	sidecar, _ := target.Dir().Sidecar().Holder()
	env := proc.Environment(sidecar.PID)
	for _, name := range slices.Concat(service.BasicVariables, running.Settings.PassEnv) {
		if value, set := env[name]; set {
			launch.Env = append(launch.Env, name+"="+value)
		}
	}
	return &launch, nil
}

// trySettings checks for the usual reasons why a sidecar would refuse to start.
func (s serviceCommands) trySettings(ctx context.Context, wanted settings.Settings) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := bus.Connect(ctx, s.target.Home, wanted, s.target.Session)
	if err != nil {
		return err
	}
	defer conn.Close()
	b, err := bus.Open(ctx, conn, slog.New(slog.DiscardHandler), func(permissions bus.Permissions) error {
		return permissions.CheckServing(s.target.Session, wanted.Bus)
	})
	if err != nil {
		return err
	}
	defer b.Close()
	for _, name := range wanted.Pool {
		if _, err := pool.Join(ctx, b, pool.Name{Pool: name}, s.target.Session); err != nil {
			return err
		}
	}
	return nil
}

// relaunch starts the earlier sidecar again, after the new one has failed to start.
func relaunch(ctx context.Context, launch *service.Launch) error {
	if launch == nil {
		return nil
	}
	conn, err := launch.Ensure(ctx)
	if err != nil {
		return fmt.Errorf("nor does the sidecar start with its earlier settings: %w", err)
	}
	return conn.Close()
}

// serveWith restarts the sidecar until it runs with the wanted settings.
func (s serviceCommands) serveWith(ctx context.Context, wanted settings.Settings) error {
	const restarts = 3
	target := *s.target
	target.Managing = true
	for range restarts {
		conn, err := target.Connect(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		sidecar, _ := target.Dir().Sidecar().Holder()
		switch {
		case servesAsWanted(target.Dir(), conn.Welcome, wanted):
			return nil
		case !conn.Welcome.Detached:
			return codec.Unavailable.Errorf("session %s is held by pid %d on this machine, in the foreground and with other settings", target.Session, sidecar.PID)
		}
		_, _ = conn.Call(ctx, protocol.OpShutdown.Name, marshal.Pack(protocol.ShutdownParams{}), nil) // it may close first
		if err := awaitGone(ctx, target.Dir().Sidecar(), sidecar); err != nil {
			return err
		}
	}
	return codec.Unavailable.Errorf("another client keeps starting the sidecar of %s with its own settings; end that client first", target.Session)
}

// servesAsWanted reports whether a running sidecar can stay.
func servesAsWanted(dir home.Session, running local.Welcome, wanted settings.Settings) bool {
	if !bytes.Equal(marshal.Pack(running.Settings), marshal.Pack(wanted)) {
		return false
	}
	return !running.Detached || running.Build == local.Build() && !newCredentials(dir, wanted)
}

// newCredentials reports whether the credentials were written after the sidecar
// started, and so after it asked what they allow. It ignores a time in the future,
// which comes from another machine's clock and would restart the sidecar every time.
func newCredentials(dir home.Session, s settings.Settings) bool {
	creds, credsErr := os.Stat(s.Creds)
	started, err := os.Stat(dir.Sidecar().Path("lock"))
	return credsErr == nil && err == nil && creds.ModTime().After(started.ModTime()) && creds.ModTime().Before(time.Now())
}

// newSettings returns the settings that `up` and `serve` are to save, and the values
// that result from them and the defaults.
func newSettings(target *local.Target) (given settings.Given, s settings.Settings, err error) {
	if target.Hosted() {
		return nil, s, codec.InvalidArgument.Errorf("a job's own session is served by its runner; name another with --session")
	}
	if given, err = settings.Load(target.Dir()); err != nil {
		return nil, s, err
	}
	given = target.Given.Over(given)
	if s, err = given.Resolve(); err != nil {
		return nil, s, err
	}
	if s.Workspace != "" {
		err = settings.CheckDir("workspace", s.Workspace)
	}
	_, noShell := s.FindShell()
	return given, s, cmp.Or(err, noShell)
}
