package sidecar

import (
	"path/filepath"

	"github.com/jobcar/jobcar/internal/seal"
)

// newKeyring says where the keys are that seal env and secret. creds may be empty.
func (s *Sidecar) newKeyring(creds string) seal.Keyring {
	keyring := seal.Keyring{SealKey: s.cfg.Settings.SealKey, Creds: creds}
	if s.bus.Permissions.Embedded {
		keyring.HomeKey = filepath.Join(s.home.Broker().Dir, "seal.key")
	}
	return keyring
}
