// Package fleet makes the files with which a stock nats-server keeps sessions
// apart: its configuration, and credentials for each session.
//
// A fleet is one NATS account, under an operator of its own. Each session is a
// user whose JWT carries its permissions, so a server needs to be told of a
// session only when that is revoked.
//
//	keys.json       every secret key; only `jobcar fleet` reads it
//	server.conf     or, for a cluster, NODE.conf for each server
//	accounts.conf   included by those, and rewritten by `fleet revoke`
//	operator.creds  may do anything in the account
//	SESSION.creds   one session's credentials
//	NAME.secret     what any number of runners start from; see secret.go
package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
)

const (
	version = 1
	// versionWithSecrets keeps an older jobcar from dropping the runner secrets, which would revoke them.
	versionWithSecrets = 2
	keysFile           = "keys.json"
	accountsFile       = "accounts.conf"
	operatorName       = "operator"
)

// Fleet is a fleet's directory, which is locked until Close.
type Fleet struct {
	dir  string
	lock *os.File
	keys keys
}

type keys struct {
	Version    int    `json:"v"`
	URL        string `json:"url"`
	Operator   seed   `json:"operator"`
	System     seed   `json:"system"`
	Account    seed   `json:"account"`
	AccountJWT string `json:"account_jwt"`
	// Users has the key of each session's credentials, and of the operator's.
	Users map[string]seed `json:"users"`
	// Revoked has, for each public key, the time up to which it is revoked, in Unix seconds.
	Revoked map[string]int64 `json:"revoked"`
	Gone    []string         `json:"gone"` // the names of the sessions that were revoked
	// Secrets has the runner secrets, by name.
	Secrets map[string]signer `json:"secrets,omitempty"`
}

// format returns the version of a file with these keys.
func (k *keys) format() int {
	if len(k.Secrets) > 0 {
		return versionWithSecrets
	}
	return version
}

// seed is a private key, as text.
type seed struct{ nkeys.KeyPair }

func newSeed(kind nkeys.PrefixByte) seed {
	pair, _ := nkeys.CreatePair(kind) // fails only for an invalid kind
	return seed{pair}
}

func (s seed) public() string {
	key, _ := s.PublicKey() // the seed was validated when it was read
	return key
}

func (s seed) MarshalText() ([]byte, error) { return s.Seed() }

func (s *seed) UnmarshalText(text []byte) (err error) {
	s.KeyPair, err = nkeys.FromSeed(text)
	return err
}

func lock(ctx context.Context, dir string) (f *Fleet, err error) {
	f = &Fleet{}
	if f.dir, err = filepath.Abs(dir); err == nil {
		f.lock, err = service.Lock(ctx, f.path(".lock"))
	}
	return f, err
}

// Open opens the fleet that Init made in dir.
func Open(ctx context.Context, dir string) (*Fleet, error) {
	if _, err := os.Stat(filepath.Join(dir, keysFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, codec.NotFound.Errorf("%s has no %s; `jobcar fleet init` makes a fleet", dir, keysFile)
	}
	f, err := lock(ctx, dir)
	if err != nil {
		return nil, err
	}
	if err := f.load(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Fleet) load() error {
	text, err := os.ReadFile(f.path(keysFile))
	if err != nil {
		return err
	}
	k := &f.keys
	err = json.Unmarshal(marshal.DecodeText(text), k)
	if err := marshal.CheckVersion(f.path(keysFile), k.Version, k.format()); err != nil {
		return err
	}
	if err == nil && (k.Operator.KeyPair == nil || k.System.KeyPair == nil || k.Account.KeyPair == nil || k.Users == nil || k.Revoked == nil) {
		err = errors.New("a key is missing")
	}
	if err != nil {
		return fmt.Errorf("%s is damaged (%w); restore it", f.path(keysFile), err)
	}
	return nil
}

func (f *Fleet) save() error {
	f.keys.Version = f.keys.format()
	return home.WriteFile(f.path(keysFile), marshal.JSON.Encode(f.keys))
}

// Close lets others open the fleet.
func (f *Fleet) Close() { _ = f.lock.Close() }

// URL returns where the fleet's servers were set up to listen.
func (f *Fleet) URL() string { return f.keys.URL }

func (f *Fleet) path(name string) string { return filepath.Join(f.dir, name) }
