package control

import (
	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/seal"
)

// A variable such as BASH_ENV, added in clear to a copy of a sealed job, could read its secrets.
var errClearAndSealed = codec.InvalidArgument.Errorf("sealed does not go with env or secret")

// unseal replaces a start's sealed values with its env and secret.
func (s *Starter) unseal(req *Request) error {
	if req.Sealed == nil {
		return nil
	}
	if len(req.Variables()) > 0 {
		return errClearAndSealed
	}
	purpose := seal.Purpose{
		To: seal.Session(s.name), Owner: s.cfg.Sessions.Address(req.From.Owner), JobID: req.JobID, Script: job.Instructions(&req.StartParams),
	}
	if req.Source == FromPool {
		purpose.To = seal.Pool(req.Pool)
	}
	values, err := s.cfg.Keyring.Open(req.Sealed, purpose)
	if err != nil {
		return err
	}
	req.Sealed = nil
	req.Env = values.Env
	req.Secret = values.Secret
	return codec.CheckVariables(req.Env, req.Secret)
}

// unsealRestart is unseal for the restart of a daemon.
func (s *Starter) unsealRestart(rec job.Record, p *protocol.DaemonRestartRequest) error {
	if p.Sealed == nil {
		return nil
	}
	if len(p.Env)+len(p.Secret) > 0 {
		return errClearAndSealed
	}
	values, err := s.cfg.Keyring.Open(p.Sealed, seal.Purpose{To: seal.Session(s.name), Owner: s.cfg.Sessions.Address(rec.Owner), JobID: rec.ID})
	if err != nil {
		return err
	}
	p.Sealed = nil
	p.Env = values.Env
	p.Secret = values.Secret
	return codec.CheckVariables(p.Env, p.Secret)
}
