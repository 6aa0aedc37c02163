package fleet

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFleet(t *testing.T) (*Fleet, *Made) {
	t.Helper()
	dir := t.TempDir()
	made, err := Init(t.Context(), Layout{Dir: dir})
	check(t, err)
	f, err := Open(t.Context(), dir)
	check(t, err)
	t.Cleanup(f.Close)
	return f, made
}

func TestServerEnforcesCredentialsUntilTheyAreRevoked(t *testing.T) {
	f, made := newFleet(t)
	path, err := f.Issue(Grant{Member: Member{Session: "alice"}, Submit: []string{"build"}})
	check(t, err)
	creds, err := os.ReadFile(path)
	check(t, err)
	srv := bustest.StartServer(t, func(o *server.Options) {
		o.StoreDir = ""
		check(t, o.ProcessConfigFile(made.Servers[0]))
		o.Port = server.RANDOM_PORT
	})

	alice := bustest.Open(t, srv, nats.UserCredentialBytes(creds), nats.CustomInboxPrefix(subjects.ReplyPrefix("alice")), nats.NoReconnect())
	may := alice.Permissions.May
	if !alice.Permissions.Isolated || !may(subjects.Pool("build", "alice")) || may(subjects.Pool("other", "alice")) || may(subjects.Ledger("bob")) {
		t.Errorf("the session has %+v", alice.Permissions)
	}
	if operator := bustest.Open(t, srv, nats.UserCredentials(made.Operator)); !operator.Permissions.Operator() || alice.Permissions.Operator() {
		t.Error("only the operator should be able to act for others")
	}

	check(t, f.Revoke("alice"))
	system, err := f.SystemUser()
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dropped := alice.ConnContext()
	check(t, f.Push(ctx, bustest.Connect(t, srv, system)))
	select {
	case <-dropped.Done():
	case <-ctx.Done():
		t.Fatal("the revoked session is still connected")
	}
	if conn, err := nats.Connect(srv.ClientURL(), nats.UserCredentialBytes(creds)); err == nil {
		conn.Close()
		t.Error("revoked credentials were accepted")
	}
}

func TestInitOverwritesNoFleet(t *testing.T) {
	layout := Layout{Dir: t.TempDir()}
	_, err := Init(t.Context(), layout)
	check(t, err)
	if _, err := Init(t.Context(), layout); !codec.InvalidArgument.Is(err) {
		t.Fatalf("got %v", err)
	}
}

func TestIssueRefusesUnsafeNames(t *testing.T) {
	f, _ := newFleet(t)
	_, err := f.Issue(Grant{Member: Member{Session: "alice"}})
	check(t, err)
	for _, name := range []string{"Alice", "operator", "../alice", "*", ids.NewSeries(ids.JobPrefix).Next()} {
		if _, err := f.Issue(Grant{Member: Member{Session: name}}); !codec.InvalidArgument.Is(err) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestParseNode(t *testing.T) {
	for address, want := range map[string]node{
		"nats.example":       {name: "nats-example", host: "nats.example", port: 4222},
		"nats.example:63535": {name: "nats-example-63535", host: "nats.example", port: 63535},
		"[::1]":              {name: "--1", host: "::1", port: 4222},
	} {
		if got, err := parseNode("node", address); err != nil || got != want {
			t.Errorf("%q: got %+v, %v", address, got, err)
		}
	}
	for _, address := range []string{"", ":4222", "a b", `a"`, "a:0", "a:x", "a:63536"} {
		if got, err := parseNode("node", address); err == nil {
			t.Errorf("%q: got %+v", address, got)
		}
	}
}
