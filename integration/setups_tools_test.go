//go:build tools

package integration

import (
	"path/filepath"
	"testing"
)

// oldestNATS is the oldest server that the docs claim. The newest is that of go.mod, which all other tests run.
const oldestNATS = "v2.14.0"

func TestOldestNATSServer(t *testing.T) {
	s := &site{world: newWorld(t)}
	var err error
	s.serverProgram, err = cachedProgram("nats-server-"+oldestNATS, "nats-server", func(path string) error {
		_, err := runToolWith(".", []string{"GOBIN=" + filepath.Dir(path)}, "go", "install", "github.com/nats-io/nats-server/v2@"+oldestNATS)
		return err
	})
	check(t, err)
	address := s.server(withJetStream + s.account("max_file: 64MB"))
	hub := s.user("hub", address)
	exercise(hub, s.user("runner", address))
	contains(t, hub.ok("doctor"), "nats-server "+oldestNATS[1:])
}
