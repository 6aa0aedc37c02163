package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
)

// A sandbox may allow reading the home and connecting to loopback.
func TestTheHomeHoldsNoPassword(t *testing.T) {
	const released = "STOREDBYTHEFIRSTRELEASE234"
	w := newWorld(t)
	w.ok("up")
	first := w.operator()["NATS_PASSWORD"]
	w.ok("down")
	check(t, os.WriteFile(filepath.Join(w.home, "broker", "broker.secret"), []byte(released), 0o600))

	address := w.operator()
	for _, password := range []string{released, first, address["NATS_PASSWORD"]} {
		conn, err := nats.Connect(address["NATS_URL"], nats.UserInfo(address["NATS_USER"], password))
		check(t, err)
		conn.Close()
		for _, text := range filesUnder(t, w.home) {
			lacks(t, string(text), password)
		}
		lacks(t, *reply[codec.StartReply](w.with("NATS_PASSWORD="+password), "start", "env", "x").OutputTail, password)
	}
}
