package broker

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/subjects"
)

// The test binary is also the broker: importing this package lets it be launched as one.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHome(t *testing.T) home.Home {
	t.Parallel()
	h := home.Home(t.TempDir() + "/home")
	check(t, h.Prepare())
	t.Cleanup(func() { stop(t, h, syscall.SIGKILL) })
	return h
}

func launch(t *testing.T, h home.Home) bus.Address {
	t.Helper()
	address, err := bus.FindBroker(t.Context(), h, time.Hour)
	check(t, err)
	return address
}

func stop(t *testing.T, h home.Home, signal syscall.Signal) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	id, _ := h.Broker().Holder()
	id.Signal(signal)
	check(t, h.Broker().AwaitRelease(ctx, id))
}

func dial(host, password string) (*nats.Conn, error) {
	return nats.Connect(host, nats.UserInfo(user, password), nats.NoReconnect(), nats.Timeout(time.Minute))
}

// publish adds messages to the stream of results, and returns that.
func publish(t *testing.T, address bus.Address, bodies ...string) jetstream.Stream {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	conn, err := dial(address.Host, address.Password)
	check(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	check(t, err)
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: string(subjects.ResultStream), Subjects: []string{"test"}})
	check(t, err)
	for _, body := range bodies {
		_, err := js.Publish(ctx, "test", []byte(body))
		check(t, err)
	}
	return stream
}

func streamFile(h home.Home, name string) string {
	return filepath.Join(streamsDir(h.Broker()), string(subjects.ResultStream), name)
}

func TestMessagesAndPasswordsSurviveAKill(t *testing.T) {
	h := newHome(t)
	first := launch(t, h)
	publish(t, first, "kept")
	stop(t, h, syscall.SIGKILL)

	second := launch(t, h)
	if conn, err := dial(second.Host, "wrong"); err == nil {
		conn.Close()
		t.Error("a wrong password was accepted")
	}
	if second.Password == first.Password {
		t.Error("the password was reused")
	}
	second.Password = first.Password
	message, err := publish(t, second).GetMsg(t.Context(), 1)
	if err != nil || string(message.Data) != "kept" {
		t.Errorf("got %v, %v", message, err)
	}
}

func TestRemovedMessagesAreErasedAtShutdown(t *testing.T) {
	h := newHome(t)
	check(t, publish(t, launch(t, h), "first", "secret", "third").DeleteMsg(t.Context(), 2))
	stop(t, h, syscall.SIGTERM)
	block, err := os.ReadFile(streamFile(h, "msgs/1.blk"))
	if err != nil || bytes.Contains(block, []byte("secret")) {
		t.Errorf("got %q, %v", block, err)
	}
	if got := publish(t, launch(t, h)).CachedInfo().State.Msgs; got != 2 {
		t.Errorf("%d messages are left, want 2", got)
	}
}

func TestDamagedBlockIsReported(t *testing.T) {
	h := newHome(t)
	publish(t, launch(t, h), "first", "second")
	stop(t, h, syscall.SIGTERM)
	path := streamFile(h, "msgs/1.blk")
	block, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, bytes.Replace(block, []byte("first"), []byte("fiXst"), 1), 0o600))
	launch(t, h)
	report, err := os.ReadFile(filepath.Join(h.Broker().Dir, home.StreamDamage))
	if err != nil || !strings.Contains(string(report), string(subjects.ResultStream)) {
		t.Errorf("got %q, %v", report, err)
	}
}

func TestUnreadableStreamIsNotStartedEmpty(t *testing.T) {
	h := newHome(t)
	publish(t, launch(t, h), "kept")
	stop(t, h, syscall.SIGTERM)
	check(t, os.WriteFile(streamFile(h, server.JetStreamMetaFile), []byte("damaged"), 0o600))
	if _, err := bus.FindBroker(t.Context(), h, time.Hour); err == nil || !strings.Contains(err.Error(), "cannot read") {
		t.Errorf("got %v", err)
	}
}
