package cli

import (
	"bytes"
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
func (a *app) up(ctx context.Context, _ *codec.None) error {
	if err := a.checkInSight(a.target.Dir()); err != nil {
		return err
	}
	if _, _, err := a.newSettings(); err != nil {
		return err
	}
	dir, err := a.target.Home.Create(a.target.Session)
	if err != nil {
		return err
	}
	turn, err := service.Lock(ctx, dir.File("up.lock"))
	if err != nil {
		return err
	}
	defer func() { _ = turn.Close() }()
	before, err := settings.Remembered(dir)
	if err != nil {
		return err
	}
	given, wanted, err := a.newSettings()
	if err != nil {
		return err
	}
	wayBack, err := a.prepareRestart(ctx, wanted)
	if err != nil {
		return err
	}
	// Saved first, since a waiting client may be the one that starts the new sidecar.
	if err := given.Remember(dir); err != nil {
		return err
	}
	if err := a.serveWith(ctx, wanted); err != nil {
		return errors.Join(err, before.Remember(dir), relaunch(ctx, wayBack))
	}
	return a.status(ctx, nil)
}

// prepareRestart tries the wanted settings while the running sidecar is still
// there. It returns how to launch that one again, or nil if there is none to launch.
func (a *app) prepareRestart(ctx context.Context, wanted settings.Settings) (*service.Launch, error) {
	target := a.target
	target.Managing = true
	target.Passive = true
	conn, err := target.Connect(ctx)
	if codec.Unavailable.Is(err) {
		return nil, nil
	} else if err != nil {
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
	if err := a.trySettings(ctx, wanted); err != nil {
		return nil, err
	}
	launch, err := local.Launch(target.Home, target.Session, *running.Settings)
	if err != nil {
		return nil, err
	}
	// Jobs from the bus get these, which this command may not have.
	sidecar, _ := target.Dir().Sidecar().Holder()
	env := proc.Environment(sidecar.PID)
	for _, name := range slices.Concat(service.BasicVariables, running.Settings.PassEnv) {
		if value, set := env[name]; set {
			launch.Env = append(launch.Env, name+"="+value)
		}
	}
	return &launch, nil
}

// trySettings finds the usual reasons for which a sidecar would refuse to start.
func (a *app) trySettings(ctx context.Context, wanted settings.Settings) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := bus.Connect(ctx, a.target.Home, wanted, a.target.Session)
	if err != nil {
		return err
	}
	defer conn.Close()
	b, err := bus.Open(ctx, conn, slog.New(slog.DiscardHandler), func(standing bus.Permissions) error {
		return standing.CheckServing(a.target.Session, wanted.Bus)
	})
	if err != nil {
		return err
	}
	defer b.Close()
	for _, name := range wanted.Pool {
		if _, err := pool.Join(ctx, b, name); err != nil {
			return err
		}
	}
	return nil
}

// relaunch brings back the sidecar that was stopped for one that then did not start.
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

func (a *app) serveWith(ctx context.Context, wanted settings.Settings) error {
	const restarts = 3
	target := a.target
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

// newCredentials reports whether they were written after the sidecar asked what they
// allow. A time to come is another machine's, and would restart it for ever.
func newCredentials(dir home.Session, s settings.Settings) bool {
	creds, none := os.Stat(s.Creds)
	started, err := os.Stat(dir.Sidecar().Path("lock"))
	return none == nil && err == nil && creds.ModTime().After(started.ModTime()) && creds.ModTime().Before(time.Now())
}
