package seal

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

const version = 1

// Values are what is sealed.
type Values struct {
	Env    map[string]string `json:"env,omitempty"`
	Secret map[string]string `json:"secret,omitempty"`
}

// Empty reports whether there is nothing to seal.
func (v Values) Empty() bool { return len(v.Env)+len(v.Secret) == 0 }

// Purpose is the one job that values are sealed for.
type Purpose struct {
	To Destination
	// Owner is the address of the session that sends the job, which a fleet's server vouches for.
	Owner string
	JobID string
	// Script is the command with its args. It is empty for a daemon's restart.
	Script string
}

func (p Purpose) digest() []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", p.To, p.Owner, p.JobID, p.Script))
	return sum[:]
}

// content is what a box holds.
type content struct {
	Version int    `json:"v"`
	Purpose []byte `json:"purpose"`
	Values
}

// sender is the key with which this process seals. nkeys needs one, but it proves
// nothing: who sent a job is told by its subject.
var sender = sync.OnceValue(NewKey)

// Seal seals values to a public key.
func Seal(values Values, purpose Purpose, publicKey string) (*protocol.Sealed, error) {
	box, err := sender().private.Seal(marshal.Pack(content{version, purpose.digest(), values}), publicKey)
	if err != nil {
		return nil, fmt.Errorf("cannot seal to the key of %s: %w", purpose.To, err)
	}
	return &protocol.Sealed{To: publicKey, From: sender().Public, Box: box}, nil
}

func open(sealed *protocol.Sealed, purpose Purpose, key nkeys.KeyPair) (Values, error) {
	plain, err := key.Open(sealed.Box, sealed.From)
	if err != nil {
		return Values{}, fmt.Errorf("they are damaged (%w)", err)
	}
	var c content
	if err := marshal.UnpackVersioned("the sealed content", version, plain, &c); err != nil {
		return Values{}, err
	}
	if !bytes.Equal(c.Purpose, purpose.digest()) {
		return Values{}, errors.New("they were sealed for another job or caller")
	}
	return c.Values, nil
}
