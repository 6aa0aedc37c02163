package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

func (s serviceCommands) drain(ctx context.Context, _ *codec.None) error {
	if err := checkVisible(s.target.Home, s.target.Dir()); err != nil {
		return err
	}
	leaving := processesOf(s.target.Dir())
	if leaving.sidecar.PID == 0 && leaving.keeper.PID == 0 {
		if err := s.checkNotElsewhere(ctx); err != nil {
			return err
		}
		if err := s.checkNotAnotherSession(); err != nil {
			return err
		}
		// An open session needs a sidecar even so: its store may hold results that were
		// never published, as after an outage.
		open, err := s.isOpenHere(ctx)
		if err != nil {
			return err
		}
		if !open {
			return s.status(ctx, nil)
		}
	}
	// A sidecar that dies meanwhile is started again, and asked again.
	err := s.conn.dial(ctx, access{}, func(c *client.Client) error {
		leaving = processesOf(s.target.Dir())
		_, err := client.Call(ctx, c, codec.OpDrain, codec.None{})
		if now := processesOf(s.target.Dir()); now.sidecar.PID != 0 {
			leaving = now
		}
		return err
	})
	if err == nil || errors.Is(err, client.ErrDown) {
		err = leaving.awaitGone(ctx)
	}
	if err != nil {
		return err
	}
	return s.status(ctx, nil)
}

// isOpenHere reports whether this home has served the session, and it is not
// closed. A sidecar for a closed one would open its next epoch.
func (s serviceCommands) isOpenHere(ctx context.Context) (open bool, err error) {
	if !s.conn.wasServedHere() {
		return false, nil
	}
	err = s.conn.withBus(ctx, func(ctx context.Context, b *bus.Bus) error {
		info, err := delivery.ReadSessionInfo(ctx, b, s.target.Session)
		open = !info.Closed
		return err
	})
	return open, err
}

// checkNotElsewhere fails if another home serves the session. Otherwise drain would
// report success here while the session goes on there.
func (s serviceCommands) checkNotElsewhere(ctx context.Context) error {
	if cfg, err := s.target.Settings(); err != nil || cfg.Embedded() {
		return err
	}
	return s.conn.withBus(ctx, func(ctx context.Context, b *bus.Bus) error {
		live, err := bus.Answers(ctx, b.Conn, subjects.Presence(s.target.Session))
		if live {
			return codec.Unavailable.Errorf("session %s is served from another home; drain it there", s.target.Session)
		}
		return err
	})
}

// checkNotAnotherSession fails if this home has never served the session, but is serving
// another. The caller has then probably left out --session or --join, and would take
// success to mean that the machine can be deleted.
func (s serviceCommands) checkNotAnotherSession() error {
	if s.conn.wasServedHere() {
		return nil
	}
	var served []string
	for _, dir := range s.target.Home.Sessions() {
		if running := processesOf(dir); running.sidecar.PID != 0 || running.keeper.PID != 0 {
			served = append(served, dir.Name())
		}
	}
	if len(served) == 0 {
		return nil
	}
	return codec.NotFound.Errorf("nothing was drained: this home has never served session %s, but serves %s; name the session with --session or --join",
		s.target.Session, strings.Join(served, ", "))
}
