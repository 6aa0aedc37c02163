package local

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect connects to a real sidecar's slot, behind which serve plays the sidecar.
func connect(t *testing.T, version int, serve func(sidecar *wire.Conn)) (*Conn, error) {
	target, err := Locate(t.TempDir()+"/home", "test")
	check(t, err)
	target.Passive = true
	dir, err := target.Home.Create("test")
	check(t, err)
	lock, err := dir.Sidecar().Acquire(t.Context(), 0)
	check(t, err)
	t.Cleanup(lock.Release)
	go func() {
		conn, err := lock.Accept()
		if err != nil {
			return
		}
		sidecar := wire.New(conn)
		defer func() { _ = sidecar.Close() }()
		_, _ = sidecar.Receive() // the Hello
		_ = sidecar.Send(wire.Frame{Kind: KindReply, Body: marshal.Pack(Welcome{Version: version})})
		serve(sidecar)
	}()
	c, err := target.Connect(t.Context())
	if err == nil {
		t.Cleanup(c.Close)
	}
	return c, err
}

func TestRepliesReachTheirCallsInAnyOrder(t *testing.T) {
	c, err := connect(t, Version, func(sidecar *wire.Conn) {
		first, _ := sidecar.Receive()
		_ = sidecar.Send(wire.Frame{Call: first.Call, Kind: KindStarted, Body: []byte("job")})
		second, _ := sidecar.Receive()
		refusal := codec.Failure{Error: codec.AsError(codec.InvalidArgument.Errorf("refused"))}
		_ = sidecar.Send(wire.Frame{Call: second.Call, Kind: KindError, Body: marshal.Pack(refusal)})
		_ = sidecar.Send(wire.Frame{Call: first.Call, Kind: KindReply, Body: first.Body})
	})
	check(t, err)
	secondErr := make(chan error, 1)
	reply, err := c.Call(t.Context(), "first", []byte("echo"), func(jobID string) {
		go func() {
			_, err := c.Call(t.Context(), "second", []byte(jobID), nil)
			secondErr <- err
		}()
	})
	check(t, err)
	if err := <-secondErr; string(reply) != "echo" || !codec.InvalidArgument.Is(err) {
		t.Errorf("got %q and %v", reply, err)
	}
}

func TestShutdownIsToldFromDeath(t *testing.T) {
	for _, want := range []error{ErrLost, ErrDown} {
		c, err := connect(t, Version, func(sidecar *wire.Conn) {
			_, _ = sidecar.Receive()
			if errors.Is(want, ErrDown) {
				_ = sidecar.Send(wire.Frame{Kind: KindDown})
			}
		})
		check(t, err)
		if _, err := c.Call(t.Context(), "op", nil, nil); !errors.Is(err, want) || !errors.Is(c.Err(), want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestCallEndsAlthoughTheSidecarReadsNothing(t *testing.T) {
	c, err := connect(t, Version, func(*wire.Conn) { <-t.Context().Done() })
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := c.Call(ctx, "op", make([]byte, 8<<20), nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestNewerSidecarIsRefused(t *testing.T) {
	if _, err := connect(t, Version+1, func(*wire.Conn) {}); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

func TestPassiveTargetCreatesNothing(t *testing.T) {
	dir := t.TempDir() + "/home"
	target, err := Locate(dir, "test")
	check(t, err)
	target.Passive = true
	if _, err := target.Connect(t.Context()); !errors.Is(err, ErrNotRunning) {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the home was created: %v", err)
	}
}
