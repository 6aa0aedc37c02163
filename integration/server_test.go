package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/sidecar/client"
)

// server is a stock nats-server, in a process of its own.
type server struct {
	w       *world
	url     string
	process *process
}

// newServer starts one, with JetStream unless flags say otherwise.
func newServer(t *testing.T, flags ...string) *server {
	t.Helper()
	s := &server{w: &world{t: t, dir: t.TempDir()}}
	s.start("-1", flags...)
	return s
}

func (s *server) start(port string, flags ...string) {
	t := s.w.t
	t.Helper()
	if len(flags) == 0 {
		flags = []string{"-js", "-sd", s.w.dir}
	}
	s.process = s.w.spawnProgram("/bin/sh", append([]string{"-c", `exec "$@" 2>&1`, "sh", natsServer(t), "-a", "127.0.0.1", "-p", port}, flags...)...)
	_, address, _ := strings.Cut(s.process.until("Listening for client connections on "), " on ")
	s.process.until("Server is ready")
	s.url = "nats://" + address
}

func (s *server) restart() { s.start(s.url[strings.LastIndexByte(s.url, ':')+1:]) }

func (s *server) wipe() { check(s.w.t, os.RemoveAll(filepath.Join(s.w.dir, "jetstream"))) }

// machine returns a home of its own, on this server.
func (s *server) machine(session string, env ...string) *world {
	s.w.t.Helper()
	return anotherWorld(s.w.t, append(env, "JOBCAR_SERVER="+s.url, "JOBCAR_TRUSTED_BUS=true")...).as(session)
}

// operator returns the variables that `jobcar env` sets.
func (w *world) operator() map[string]string {
	w.t.Helper()
	env := map[string]string{}
	for line := range strings.Lines(w.ok("env")) {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		env[name] = value
	}
	return env
}

// bus connects as an operator.
func (w *world) bus() *nats.Conn {
	w.t.Helper()
	env := w.operator()
	conn, err := nats.Connect(env["NATS_URL"], nats.UserInfo(env["NATS_USER"], env["NATS_PASSWORD"]), nats.MaxReconnects(-1), nats.ReconnectWait(1e7))
	check(w.t, err)
	w.t.Cleanup(conn.Close)
	return conn
}

// raw sends a request as any NATS client would.
func raw(t *testing.T, conn *nats.Conn, subject, format string, args ...any) string {
	t.Helper()
	answer, err := conn.Request("jobcar.req."+subject, fmt.Appendf(nil, format, args...), stepTimeout)
	check(t, err)
	return string(answer.Data)
}

// client returns a Go client of the session. The sidecar is the binary's.
func (w *world) client() *client.Client {
	w.t.Helper()
	w.ok("up")
	c, err := client.Connect(context.Background(), client.Options{Home: w.home, Session: w.session, NoStart: true})
	check(w.t, err)
	w.t.Cleanup(c.Close)
	return c
}
