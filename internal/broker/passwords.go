package broker

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/service"
)

// passwords authenticates the broker's clients.
//
// Anyone with a password can run commands, and a sandbox may well allow reading
// the home and connecting to loopback. So no password is stored. Each run of the
// broker makes a new one, which only its socket gives out. The hashes of earlier
// passwords are stored, so that clients can reconnect after a restart.
type passwords struct {
	current string
	hashes  []string // oldest first
}

// keptPasswords is the number of broker runs for which a password stays valid.
const keptPasswords = 1000

func hashPassword(password string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(password))) }

// storedHashes ignores damage to the file. A client whose hash is lost just asks for the new password.
func storedHashes(slot service.Slot) []string {
	text, _ := os.ReadFile(slot.Path("hashes"))
	return strings.Fields(string(text))
}

// newPasswords makes this run's password. If its hash cannot be stored, as on a
// full disk, it returns an error along with passwords that work for this run.
func newPasswords(slot service.Slot) (*passwords, error) {
	p := &passwords{current: rand.Text(), hashes: storedHashes(slot)}
	if plain, _ := os.ReadFile(slot.Path("secret")); len(plain) > 0 { // as version 0.1.0 stored it
		p.hashes = append(p.hashes, hashPassword(string(plain)))
	}
	p.hashes = append(p.hashes, hashPassword(p.current))
	p.hashes = p.hashes[max(0, len(p.hashes)-keptPasswords):]
	if err := home.WriteFile(slot.Path("hashes"), []byte(strings.Join(p.hashes, "\n")+"\n")); err != nil {
		return p, err
	}
	if err := os.Remove(slot.Path("secret")); !errors.Is(err, fs.ErrNotExist) {
		return p, err
	}
	return p, nil
}

// forgetOriginal is for the broker of a copied home. It removes the original's
// passwords and port, so that the original's clients cannot connect to the copy.
func forgetOriginal(slot service.Slot) {
	for _, extension := range []string{"secret", "hashes", "port"} {
		_ = os.Remove(slot.Path(extension)) // some may not exist
	}
}

// Check reports whether a client may connect. The server calls it.
func (p *passwords) Check(client server.ClientAuthentication) bool {
	given := client.GetOpts()
	return given.Username == user && slices.Contains(p.hashes, hashPassword(given.Password))
}

// IsPassword reports whether text is a valid password for the broker in slot.
func IsPassword(slot service.Slot, text string) bool {
	return slices.Contains(storedHashes(slot), hashPassword(text))
}
