package seal

import (
	"crypto/hkdf"
	"crypto/sha256"

	"github.com/nats-io/nkeys"
)

// Destination is where a job is sent, and names the key for that: a pool or a session.
type Destination string

// Pool is the destination of a pool's jobs.
func Pool(name string) Destination { return Destination("pool " + name) }

// Session is the destination of the jobs that are started with --on.
func Session(name string) Destination { return Destination("session " + name) }

// Two more names that a key can have in a file.
const (
	// anywhere names a key that serves for every destination.
	anywhere Destination = ""
	// fleetRoot names the key from which those of a fleet's destinations are derived.
	fleetRoot Destination = "fleet"
)

// Key is a curve key. The zero Key is none.
type Key struct {
	Public  string
	private nkeys.KeyPair // nil if only the public key is known
}

// NewKey returns a random key.
func NewKey() Key {
	pair, _ := nkeys.CreateCurveKeys() // fails only if the system has no randomness
	return keyOf(pair)
}

func keyOf(pair nkeys.KeyPair) Key {
	public, _ := pair.PublicKey() // a curve key always has one
	return Key{Public: public, private: pair}
}

// parseKey reads a private key, which starts with SX, or a public one, which starts with X.
func parseKey(text string) (_ Key, valid bool) {
	if pair, err := nkeys.FromCurveSeed([]byte(text)); err == nil {
		return keyOf(pair), true
	}
	return Key{Public: text}, nkeys.IsValidPublicCurveKey(text)
}

// text returns the private key if there is one, and else the public key.
func (k Key) text() string {
	if k.private == nil {
		return k.Public
	}
	seed, _ := k.private.Seed() // a curve key always has one
	return string(seed)
}

// derive returns the key that a secret gives for a name. It tells nothing of the secret,
// or of the key for another name.
func derive(secret string, name Destination) Key {
	const keyBytes = 32
	// None of these fails for a key of this size.
	raw, _ := hkdf.Key(sha256.New, []byte(secret), nil, "jobcar seal "+string(name), keyBytes)
	seed, _ := nkeys.EncodeSeed(nkeys.PrefixByteCurve, raw)
	pair, _ := nkeys.FromCurveSeed(seed)
	return keyOf(pair)
}
