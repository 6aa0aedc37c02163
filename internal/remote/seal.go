package remote

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/seal"
)

// This file seals env and secret before they cross the bus. Without a key, env goes
// in clear, and a secret is refused.

// sealForPool returns the sealed values of a job that is about to be queued, and takes them out of p.
func (t *Tracker) sealForPool(owner, jobID string, p *codec.StartParams) (*protocol.Sealed, error) {
	if len(p.Env)+len(p.Secret) == 0 {
		return nil, nil
	}
	to := seal.Pool(p.Pool)
	key, err := t.cfg.Keyring.PublicKey(to)
	if err != nil {
		return nil, err
	}
	return t.sealStart(owner, jobID, p, to, key)
}

// sealForRunner seals the values of a job that is about to be sent to the runner that p.On names.
func (t *Tracker) sealForRunner(ctx context.Context, owner, jobID string, p *protocol.StartRequest) error {
	if len(p.Env)+len(p.Secret) == 0 {
		return nil
	}
	key, err := t.runnerKey(ctx, p.On, owner)
	if err != nil {
		return err
	}
	p.Sealed, err = t.sealStart(owner, jobID, &p.StartParams, seal.Session(p.On), key)
	return err
}

func (t *Tracker) sealStart(owner, jobID string, p *codec.StartParams, to seal.Destination, key string) (*protocol.Sealed, error) {
	purpose := seal.Purpose{To: to, Owner: t.cfg.Sessions.Address(owner), JobID: jobID, Script: job.Instructions(p)}
	sealed, err := sealIfKeyed(seal.Values{Env: p.Env, Secret: p.Secret}, purpose, key)
	if sealed != nil {
		p.Env = nil
		p.Secret = nil
	}
	return sealed, err
}

// CheckSealing returns the error that sealing a remote job's values would, ahead of sending it.
func (t *Tracker) CheckSealing(ctx context.Context, owner string, p codec.StartParams) error {
	if p.Pool == "" {
		return t.sealForRunner(ctx, owner, "", &protocol.StartRequest{StartParams: p})
	}
	_, err := t.sealForPool(owner, "", &p)
	return err
}

// SealRestart seals the values in a request to restart a remote daemon.
func (t *Tracker) SealRestart(ctx context.Context, rec job.Record, p *protocol.DaemonRestartRequest) error {
	values := seal.Values{Env: p.Env, Secret: p.Secret}
	if values.Empty() {
		return nil
	}
	key, err := t.runnerKey(ctx, rec.Runner, rec.Owner)
	if err != nil {
		return err
	}
	purpose := seal.Purpose{To: seal.Session(rec.Runner), Owner: t.cfg.Sessions.Address(rec.Owner), JobID: rec.ID}
	p.Sealed, err = sealIfKeyed(values, purpose, key)
	if p.Sealed != nil {
		p.Env = nil
		p.Secret = nil
	}
	return err
}

// sealIfKeyed returns nil, and no error, for values that may go in clear because there is no key.
func sealIfKeyed(values seal.Values, purpose seal.Purpose, key string) (*protocol.Sealed, error) {
	switch {
	case key != "":
		return seal.Seal(values, purpose, key)
	case len(values.Secret) > 0:
		return nil, codec.InvalidArgument.Errorf("secret: there is no key to seal it to for %s, so it was not sent. On a fleet, `jobcar fleet creds` writes "+
			"credentials with keys; on another server, give each session `jobcar up --seal_key FILE`, with a file that `jobcar fleet key FILE` makes", purpose.To)
	}
	return nil, nil
}

// runnerKey returns the public key of a runner, or "" if there is none.
//
// A fleet's credentials cannot list the sessions that are added later, so the runner is
// asked. That is done only where the server lets nobody else answer.
func (t *Tracker) runnerKey(ctx context.Context, runner, owner string) (string, error) {
	key, err := t.cfg.Keyring.PublicKey(seal.Session(runner))
	if key != "" || err != nil || !t.cfg.Bus.Permissions.Isolated {
		return key, err
	}
	reply, err := Ask(ctx, t, runner, owner, protocol.OpSealKey, codec.None{})
	if codec.InvalidArgument.Is(err) { // it is of a release without sealing
		return "", nil
	}
	return codec.OrZero(reply).Key, err
}

// OwnKey returns the public key that other sessions seal this sidecar's jobs to, or "".
func (t *Tracker) OwnKey() (string, error) { return t.cfg.Keyring.PublicKey(seal.Session(t.name)) }
