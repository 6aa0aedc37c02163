package control

import (
	"context"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
)

// RestartDaemon starts a daemon again under the same id, here or on its runner.
func (s *Starter) RestartDaemon(ctx context.Context, rec job.Record, p protocol.DaemonRestartRequest, source Source) (job.Record, error) {
	if err := checkRestartSandbox(rec, p.Caller); err != nil {
		return rec, err
	}
	if p.Caller != nil && source != FromSocket {
		return rec, ErrCallerOnBus
	}
	if rec.Remote {
		p.Caller = nil
		if err := s.cfg.Tracker.SealRestart(ctx, rec, &p); err != nil {
			return rec, err
		}
		reply, err := remote.Ask(ctx, s.cfg.Tracker, rec.Runner, rec.Owner, protocol.OpDaemonRestart, p)
		if err != nil {
			return rec, err
		}
		return s.cfg.Tracker.Records.RecordAnswer(rec, reply.Job)
	}
	if err := s.unsealRestart(rec, &p); err != nil {
		return rec, err
	}
	repeat := p.Call != "" && p.Call == rec.Daemon.LastCall
	if len(p.Env)+len(p.Secret) > 0 && !rec.Ended() && !repeat {
		return rec, codec.InvalidArgument.Errorf("env: a daemon that is running keeps its environment; `jobcar daemon stop %s` ends it", rec.ID)
	}
	rec, mustRelaunch, err := s.cfg.Runner.RestartDaemon(ctx, rec.ID, p.Call, p.Caller.Confinement())
	if !mustRelaunch {
		return rec, err
	}
	return s.relaunchDaemon(ctx, rec, &codec.StartParams{Env: p.Env, Secret: p.Secret}, p.Caller, source)
}

// relaunchDaemon starts a daemon that has ended, with the env and secret of p.
func (s *Starter) relaunchDaemon(ctx context.Context, rec job.Record, p *codec.StartParams, caller *protocol.Caller, source Source) (job.Record, error) {
	if missing := missingFrom(p.Variables(), rec.Daemon.EnvNames); len(missing) > 0 {
		return rec, codec.InvalidArgument.Errorf("%s has ended, so the values of its env are gone; give env again for %s", rec.ID, strings.Join(missing, ", "))
	}
	if missing := missingFrom(p.Secret, rec.Daemon.SecretNames); len(missing) > 0 {
		return rec, codec.InvalidArgument.Errorf("%s has ended, so its secrets are gone; give secret again for %s", rec.ID, strings.Join(missing, ", "))
	}
	if err := setWrapper(&rec.Spec, s.restartWrapper(rec, source), p, caller); err != nil {
		return rec, err
	}
	if rec.Wrapped() {
		caller = withoutState(caller)
	}
	if err := s.cfg.Runner.CheckCaller(ctx, caller); err != nil {
		return rec, err
	}
	rec.SecretNames = namesOf(secretsOf(p, caller))
	_, err := s.cfg.Table.Update(rec.ID, func(stored *job.Record) bool {
		if !stored.Ended() { // another call has been quicker
			return false
		}
		stored.Spec = rec.Spec
		stored.EditDaemon().EnvDigest = job.DigestEnv(rec.ID, p.Variables())
		return true
	})
	if err != nil {
		return rec, err
	}
	return s.cfg.Runner.RelaunchDaemon(ctx, rec.ID, s.cfg.Environment.inherited(&rec, p, caller))
}

// checkRestartSandbox refuses a confined caller's restart of a daemon that would
// then run outside the caller's sandbox.
func checkRestartSandbox(rec job.Record, caller *protocol.Caller) error {
	switch {
	case len(caller.Confinement()) == 0:
		return nil
	case rec.Remote:
		return codec.PermissionDenied.Errorf("%s runs on %s, where the caller's sandbox cannot confine it", rec.ID, rec.Runner)
	case !rec.Confined() && !rec.Ended():
		return codec.PermissionDenied.Errorf("%s runs outside the caller's sandbox; stop it first, and a restart then runs it inside", rec.ID)
	}
	return nil
}
