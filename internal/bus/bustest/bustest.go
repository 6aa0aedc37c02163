// Package bustest gives tests a bus on a real NATS server that runs in their process.
package bustest

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// StartServer starts a server with JetStream, which stops when the test ends. Each
// configure function may change its options first.
func StartServer(t testing.TB, configure ...func(*server.Options)) *server.Server {
	t.Helper()
	options := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true}
	for _, change := range configure {
		change(options)
	}
	srv, err := server.NewServer(options)
	if err != nil {
		t.Fatal(err)
	}
	srv.Start()
	t.Cleanup(func() {
		srv.Shutdown()
		srv.WaitForShutdown()
	})
	if !srv.ReadyForConnections(time.Minute) {
		t.Fatal("the NATS server did not start")
	}
	return srv
}

// Connect returns a connection to srv, which is closed when the test ends.
func Connect(t testing.TB, srv *server.Server, options ...nats.Option) *nats.Conn {
	t.Helper()
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	conn, err := nats.Connect(srv.ClientURL(), append(options, quiet)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

// Open returns a bus on a new connection to srv. Both are closed when the test ends.
func Open(t testing.TB, srv *server.Server, options ...nats.Option) *bus.Bus {
	t.Helper()
	b, err := bus.Open(t.Context(), &bus.Connection{Conn: Connect(t, srv, options...), Session: "test"}, slog.New(slog.DiscardHandler), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

const password = "secret"

// WithSessions configures a server with one user for each session, limited to the
// given permissions as on a fleet.
func WithSessions(sessions map[string]subjects.Permissions) func(*server.Options) {
	return func(o *server.Options) {
		for name, allowed := range sessions {
			o.Users = append(o.Users, &server.User{Username: name, Password: password, Permissions: &server.Permissions{
				Publish:   &server.SubjectPermission{Allow: allowed.Publish},
				Subscribe: &server.SubjectPermission{Allow: allowed.Subscribe},
			}})
		}
	}
}

// OpenAs is like Open, for one of the sessions that was passed to WithSessions.
func OpenAs(t testing.TB, srv *server.Server, session string) *bus.Bus {
	t.Helper()
	b := Open(t, srv, nats.UserInfo(session, password), nats.CustomInboxPrefix(subjects.ReplyPrefix(session)))
	if !b.Permissions.Isolated {
		t.Fatal("the bus is not taken as isolated")
	}
	return b
}
