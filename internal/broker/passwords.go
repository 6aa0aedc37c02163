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

// passwords says who may use the broker.
//
// Whoever has a password can run commands, and a sandbox may well allow reading
// the home and connecting to loopback. So no password is stored. Each run makes
// one, which only the broker's socket gives out. The hashes of earlier ones are
// stored, so that clients outlast a restart.
type passwords struct {
	current string
	hashes  []string // oldest first
}

// keptPasswords is how many runs of the broker a password stays good for.
const keptPasswords = 1000

func hashPassword(password string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(password))) }

// storedHashes skips over damage, which costs only a client's reconnection.
func storedHashes(slot service.Slot) []string {
	text, _ := os.ReadFile(slot.Path("hashes"))
	return strings.Fields(string(text))
}

// newPasswords makes this run's password. If it cannot be stored, as on a full
// disk, the error comes with passwords that work for this run.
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

// forgetOriginal keeps the clients of a home from reaching the broker of its copy.
func forgetOriginal(slot service.Slot) {
	for _, extension := range []string{"secret", "hashes", "port"} {
		_ = os.Remove(slot.Path(extension)) // it need not have all of them
	}
}

// Check admits a client to the server.
func (p *passwords) Check(client server.ClientAuthentication) bool {
	given := client.GetOpts()
	return given.Username == user && slices.Contains(p.hashes, hashPassword(given.Password))
}

// IsPassword reports whether text lets its bearer onto the broker of slot.
func IsPassword(slot service.Slot, text string) bool {
	return slices.Contains(storedHashes(slot), hashPassword(text))
}
