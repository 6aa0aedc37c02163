package cli

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/subjects"
)

type serveFlags struct {
	Drain bool `json:"drain" help:"on SIGTERM or Ctrl-C, finish the jobs first, as in a container that they would not outlive (always with --join)"`
}

func (s serviceCommands) serve(ctx context.Context, f *serveFlags) error {
	given, cfg, err := newSettings(s.target)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	log := cfg.Logger(os.Stderr)
	car, err := sidecar.Start(ctx, sidecar.Config{Session: s.target.Session, Home: string(s.target.Home), Settings: cfg, Succession: true, Logger: log})
	if err != nil {
		return given.NoteAttempt(s.target.Dir(), err)
	}
	if err := cmp.Or(given.NoteAttempt(s.target.Dir(), nil), given.Save(s.target.Dir()), s.status(ctx, nil)); err != nil {
		return cmp.Or(car.Detach(), err)
	}
	select {
	case <-car.Done():
		return car.Wait()
	case <-ctx.Done():
	}
	stop()
	if f.Drain || subjects.IsEphemeral(s.target.Session) { // a second signal ends the process
		log.Warn("draining")
		return car.Drain(context.WithoutCancel(ctx))
	}
	log.Warn("leaving; running jobs go on, and `jobcar down` stops them")
	return car.Detach()
}
