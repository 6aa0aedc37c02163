package seal

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Keyring says where a sidecar's keys are. The files are read at each use, so they can
// be replaced while it runs. Any path may be empty, and the first has precedence.
type Keyring struct {
	// SealKey is the setting seal_key.
	SealKey string
	// Creds is the session's credentials file.
	Creds string
	// HomeKey is the key of the embedded broker. It is made when it is first needed.
	HomeKey string
}

// keysFor returns the keys that there are for a destination, the preferred one first.
func (r Keyring) keysFor(to Destination) (found []Key, err error) {
	for _, path := range []string{r.SealKey, r.Creds, r.HomeKey} {
		if path == "" {
			continue
		}
		keys, err := readKeys(path)
		if path == r.HomeKey && errors.Is(err, fs.ErrNotExist) {
			if _, err = CreateFile(path); err == nil || errors.Is(err, fs.ErrExist) {
				keys, err = readKeys(path)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the seal keys: %w", err)
		}
		if key := keys.of(to); key.Public != "" {
			found = append(found, key)
		}
	}
	return found, nil
}

// PublicKey returns the key to seal to for a destination, or "" if there is none.
func (r Keyring) PublicKey(to Destination) (string, error) {
	keys, err := r.keysFor(to)
	if len(keys) == 0 {
		return "", err
	}
	return keys[0].Public, nil
}

// Open returns the values that were sealed for a purpose.
func (r Keyring) Open(sealed *protocol.Sealed, purpose Purpose) (Values, error) {
	values, err := r.open(sealed, purpose)
	if err != nil {
		return values, codec.PermissionDenied.Errorf("cannot unseal the job's env and secret: %v", err)
	}
	return values, nil
}

func (r Keyring) open(sealed *protocol.Sealed, purpose Purpose) (Values, error) {
	keys, err := r.keysFor(purpose.To)
	if err != nil {
		return Values{}, err
	}
	for _, key := range keys {
		if key.Public == sealed.To && key.private != nil {
			return open(sealed, purpose, key.private)
		}
	}
	return Values{}, fmt.Errorf("this runner lacks the private key of %s (public key %.56q); "+
		"give it new credentials from `jobcar fleet creds`, or the --seal_key that the sender uses", purpose.To, sealed.To)
}
