package cli

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/service"
)

func (s serviceCommands) down(ctx context.Context, _ *codec.None) error {
	if s.target.Hosted() {
		return codec.PermissionDenied.Errorf("down would stop this job and all others; name a session with --session to mean it")
	}
	if err := checkVisible(s.target.Home, s.target.Home.Sessions()...); err != nil {
		return err
	}
	// Orphans come first, since their sessions may have new services by now.
	if err := endOrphans(ctx, s.target.Home); err != nil {
		return err
	}
	var sessions errgroup.Group
	sessions.SetLimit(32)
	for _, dir := range s.target.Home.Sessions() {
		sessions.Go(func() error {
			if err := s.endSession(ctx, dir); err != nil {
				return fmt.Errorf("session %s: %w", dir.Name(), err)
			}
			return nil
		})
	}
	// The broker ends last, since it must store the results of the stopped jobs.
	err := sessions.Wait()
	if codec.PermissionDenied.Is(err) {
		return err
	}
	if err := errors.Join(err, terminate(ctx, s.target.Home.Broker())); err != nil {
		return err
	}
	return s.status(ctx, nil)
}

// endOrphans ends the services of a home that has been removed from this path.
func endOrphans(ctx context.Context, h home.Home) error {
	orphans := service.Orphans(string(h))
	for _, orphan := range orphans {
		orphan.Signal(syscall.SIGTERM)
		orphan.Recheck()
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, orphan := range orphans {
		done := func() bool { // one that holds its slot by now was only starting, and ends with its session
			holder, _ := orphan.Slot.Holder()
			return !orphan.Alive() || holder == orphan.ID
		}
		if proc.Until(ctx, done) != nil {
			return codec.Unavailable.Errorf("the %s of a home that was here, pid %d, has not ended", orphan.Slot.Role, orphan.PID)
		}
	}
	return nil
}

// shutdownTimeout is how long a sidecar has to stop its jobs, beyond their stop_grace.
const shutdownTimeout = 45 * time.Second

func (s serviceCommands) endSession(ctx context.Context, dir home.Session) error {
	found := processesOf(dir)
	if found.sidecar.PID == 0 && found.keeper.PID == 0 {
		return nil
	}
	broker, _ := s.target.Home.Broker().Holder()
	for _, p := range []proc.ID{broker, found.keeper, found.sidecar} {
		p.Signal(syscall.SIGCONT) // one that is suspended would never answer
	}
	// Even if both have died, their jobs may not have: a new sidecar finds those.
	target := local.Target{Home: s.target.Home, Session: dir.Name(), Runner: dir.Name(), Managing: true}
	var leaving processes
	var refusal error
	err := service.RetryConnect(ctx, func() error {
		connecting, cancel := context.WithTimeout(ctx, shutdownTimeout)
		defer cancel()
		conn, err := target.Connect(connecting)
		if err != nil {
			return err
		}
		defer conn.Close()
		if conn.Welcome.Confined != "" {
			refusal = confine.Refusal("down", conn.Welcome.Confined)
			return nil
		}
		leaving = processesOf(dir)
		stopping, cancel := context.WithTimeout(ctx, codec.OrZero(conn.Welcome.Settings).StopGrace+shutdownTimeout)
		defer cancel()
		_, err = conn.Call(stopping, protocol.OpShutdown.Name, marshal.Pack(protocol.ShutdownParams{StopJobs: true}), nil)
		switch {
		case errors.Is(err, local.ErrLost):
			return fmt.Errorf("the sidecar %w", service.ErrDied)
		case errors.Is(err, local.ErrDown):
			return nil
		}
		return err
	})
	if refusal != nil {
		return refusal
	}
	if err != nil {
		return endByForce(ctx, dir)
	}
	return leaving.awaitGone(ctx)
}

// endByForce ends a session whose sidecar does not answer, or cannot start, as when its
// server is down. The keeper then stops the jobs.
func endByForce(ctx context.Context, dir home.Session) error {
	// The keeper and the sidecar each restart the other, so the keeper is told to stop first.
	if running, alive := dir.Keeper().Holder(); alive {
		if err := keeper.AllowStop(dir); err != nil {
			return err
		}
		running.Signal(syscall.SIGTERM, syscall.SIGCONT)
	}
	if sidecar, _ := dir.Sidecar().Holder(); sidecar.IsService() { // not a program that embeds one
		sidecar.Signal(syscall.SIGKILL)
	}
	return processesOf(dir).awaitGone(ctx)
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
	if err := slot.AwaitRelease(ctx, id); err != nil {
		return codec.Unavailable.Errorf("the %s, pid %d, has not ended; see %s", slot.Role, id.PID, slot.Path("log"))
	}
	return nil
}
