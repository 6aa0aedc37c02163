package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
)

// up restarts a sidecar whose settings or program differ. Its jobs go on.
func (a *app) up(ctx context.Context, _ *codec.None) error {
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
	// Saved first, since a waiting client may be the one that starts the new sidecar.
	if err := given.Remember(dir); err != nil {
		return err
	}
	if err := a.serveWith(ctx, wanted); err != nil {
		return errors.Join(err, before.Remember(dir))
	}
	return a.status(ctx, nil)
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
		switch w := conn.Welcome; {
		case bytes.Equal(codec.Pack(w.Settings), codec.Pack(wanted)) && (!w.Detached || w.Build == local.Build() && !newCredentials(target.Dir(), wanted)):
			return nil
		case !w.Detached:
			return codec.Unavailable.Errorf("session %s is held by pid %d on this machine, in the foreground and with other settings", target.Session, sidecar.PID)
		}
		_, _ = conn.Call(ctx, codec.OpShutdown.Name, codec.Pack(codec.ShutdownParams{}), nil) // it may close first
		if err := awaitGone(ctx, target.Dir().Sidecar(), sidecar); err != nil {
			return err
		}
	}
	return codec.Unavailable.Errorf("another client keeps starting the sidecar of %s with its own settings; end that client first", target.Session)
}

// newCredentials reports whether they were written after the sidecar asked what they
// allow. A time to come is another machine's, and would restart it for ever.
func newCredentials(dir home.Session, s settings.Settings) bool {
	creds, none := os.Stat(s.Creds)
	started, err := os.Stat(dir.Sidecar().Path("lock"))
	return none == nil && err == nil && creds.ModTime().After(started.ModTime()) && creds.ModTime().Before(time.Now())
}

func (a *app) down(ctx context.Context, _ *codec.None) error {
	if a.target.Hosted() {
		return codec.PermissionDenied.Errorf("down would stop this job and all others; name a session with --session to mean it")
	}
	var sessions errgroup.Group
	sessions.SetLimit(32)
	for _, dir := range a.target.Home.Sessions() {
		sessions.Go(func() error {
			if err := a.endSession(ctx, dir); err != nil {
				return fmt.Errorf("session %s: %w", dir.Name(), err)
			}
			return nil
		})
	}
	// The broker goes last: it takes the results of the stopped jobs.
	if err := errors.Join(sessions.Wait(), terminate(ctx, a.target.Home.Broker())); err != nil {
		return err
	}
	return a.status(ctx, nil)
}

func (a *app) endSession(ctx context.Context, dir home.Session) error {
	found := processesOf(dir)
	if found.sidecar.PID == 0 && found.keeper.PID == 0 {
		return nil
	}
	broker, _ := a.target.Home.Broker().Holder()
	for _, p := range []proc.ID{broker, found.keeper, found.sidecar} {
		p.Signal(syscall.SIGCONT) // one that is suspended would never answer
	}
	// Even if both have died, their jobs may not have: a new sidecar finds those.
	target := local.Target{Home: a.target.Home, Session: dir.Name(), Runner: dir.Name(), Managing: true}
	var leaving processes
	err := service.Persist(ctx, func() error {
		conn, err := target.Connect(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		leaving = processesOf(dir)
		if _, err = conn.Call(ctx, codec.OpShutdown.Name, codec.Pack(codec.ShutdownParams{StopJobs: true}), nil); errors.Is(err, local.ErrLost) {
			return fmt.Errorf("the sidecar %w", service.ErrDied)
		} else if errors.Is(err, local.ErrDown) {
			return nil
		}
		return err
	})
	if err != nil { // without a sidecar, as when its server is away, the keeper stops the jobs
		if err := keeper.AllowStop(dir); err != nil {
			return err
		}
		return terminate(ctx, dir.Keeper())
	}
	return leaving.awaitGone(ctx)
}

// processes are a session's sidecar and keeper at one moment.
type processes struct {
	dir             home.Session
	sidecar, keeper proc.ID
}

func processesOf(dir home.Session) processes {
	p := processes{dir: dir}
	p.sidecar, _ = dir.Sidecar().Holder()
	p.keeper, _ = dir.Keeper().Holder()
	return p
}

func (p processes) awaitGone(ctx context.Context) error {
	return errors.Join(awaitGone(ctx, p.dir.Sidecar(), p.sidecar), awaitGone(ctx, p.dir.Keeper(), p.keeper))
}

func terminate(ctx context.Context, slot service.Slot) error {
	id, alive := slot.Holder()
	if !alive {
		return nil
	}
	id.Signal(syscall.SIGTERM, syscall.SIGCONT)
	return awaitGone(ctx, slot, id)
}

func awaitGone(ctx context.Context, slot service.Slot, id proc.ID) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := slot.AwaitLeft(ctx, id); err != nil {
		return codec.Unavailable.Errorf("the %s, pid %d, has not ended; see %s", slot.Role, id.PID, slot.Path("log"))
	}
	return nil
}
