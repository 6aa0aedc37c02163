package bus_test

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	owner   = "alice"
	results = subjects.ResultStream
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// receive waits for a value on a channel.
func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
	}
	return value
}

func smallPayload(o *server.Options) { o.MaxPayload = bus.MinPayload }

// openIsolated returns a bus that has only the permissions of a fleet's session.
func openIsolated(t *testing.T) *bus.Bus {
	sessions := map[string]subjects.Permissions{owner: subjects.PermissionsOf(owner, nil, nil)}
	return bustest.OpenAs(t, bustest.StartServer(t, smallPayload, bustest.WithSessions(sessions)), owner)
}

// onBothBuses runs a test with all permissions, and with those of a fleet's session.
func onBothBuses(t *testing.T, test func(*testing.T, *bus.Bus)) {
	t.Run("open", func(t *testing.T) { test(t, bustest.Open(t, bustest.StartServer(t, smallPayload))) })
	t.Run("isolated", func(t *testing.T) { test(t, openIsolated(t)) })
}

func pack(text string) []byte { return marshal.Pack(map[string]string{"text": text}) }

func unpack(t *testing.T, m *bus.Stored) string {
	t.Helper()
	var body map[string]string
	check(t, marshal.Unpack(m.Data, &body))
	return body["text"]
}

// put stores text for a session, on a subject of its own.
func put(t *testing.T, b *bus.Bus, session, text string) bus.Ref {
	t.Helper()
	ref, err := b.Put(t.Context(), results, bus.Write{Subject: subjects.Result(session, 1, owner, ids.RandomToken()), Body: pack(text)})
	check(t, err)
	return ref
}

// expectScan checks the texts that a scan of a session's messages after seq finds.
func expectScan(t *testing.T, b *bus.Bus, seq uint64, want ...string) {
	t.Helper()
	var got []string
	check(t, b.Scan(t.Context(), results, subjects.Results(owner), seq, func(m *bus.Stored) error {
		got = append(got, unpack(t, m))
		return nil
	}))
	if !slices.Equal(got, want) {
		t.Fatalf("the scan found %.40q, want %.40q", got, want)
	}
}

func countMessages(t *testing.T, b *bus.Bus) uint64 {
	t.Helper()
	stream, err := b.JetStream().Stream(t.Context(), string(results))
	check(t, err)
	return stream.CachedInfo().State.Msgs
}

func TestWriteIsRetriedUntilTheServerReturns(t *testing.T) {
	dir := t.TempDir()
	first := bustest.StartServer(t, func(o *server.Options) { o.StoreDir = dir })
	port := first.Addr().(*net.TCPAddr).Port
	b := bustest.Open(t, first, nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0))
	put(t, b, owner, "before")
	connection := b.ConnContext()
	first.Shutdown()
	first.WaitForShutdown()
	receive(t, connection.Done())

	w := bus.Write{Subject: subjects.Result(owner, 1, owner, "key"), Body: pack("after")}
	short, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := b.Store(short, w); !codec.Unavailable.Is(err) {
		t.Fatalf("a write that timed out returned %v", err)
	}
	stored := make(chan error, 1)
	go func() {
		_, err := b.Store(t.Context(), w)
		stored <- err
	}()
	bustest.StartServer(t, func(o *server.Options) {
		o.StoreDir = dir
		o.Port = port
	})
	check(t, receive(t, stored))
	expectScan(t, b, 0, "before", "after")
}

func TestServerWithoutJetStreamIsRefused(t *testing.T) {
	conn := bustest.Connect(t, bustest.StartServer(t, func(o *server.Options) { o.JetStream = false }))
	_, err := bus.Open(t.Context(), &bus.Connection{Conn: conn}, slog.New(slog.DiscardHandler), nil)
	if err == nil || !strings.Contains(err.Error(), "-js") {
		t.Fatalf("got %v", err)
	}
}

func TestForbiddenSubjectFailsWithoutRetries(t *testing.T) {
	b := openIsolated(t)
	if _, err := b.Store(t.Context(), bus.Write{Subject: subjects.Ledger("bob"), Body: pack("x")}); !codec.PermissionDenied.Is(err) {
		t.Errorf("writing another session's ledger: %v", err)
	}
	if _, err := b.Last(t.Context(), subjects.LedgerStream, subjects.Ledger("bob")); !codec.PermissionDenied.Is(err) {
		t.Errorf("reading another session's ledger: %v", err)
	}
}
