package integration

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

func TestTimeoutsHoldWhileTheSidecarIsSuspended(t *testing.T) {
	w := newWorld(t)
	id := w.finished("echo kept")
	c, err := client.Connect(t.Context(), client.Options{Session: w.session, Home: w.home})
	check(t, err)
	defer c.Close()
	sidecar := w.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	defer sidecar.Signal(syscall.SIGCONT)

	var commands []*process
	for _, args := range [][]string{
		{"inbox"}, {"inbox", "--wait_ms", "100"}, {"wait", id, "--timeout_ms", "100"}, {"hub", "wait", "--timeout_ms", "100"},
		{"hub", "send", "--to", "bob", "--message", "x", "--await", "--timeout_ms", "100"}, {"daemon", "wait", "dmn_k3v7q2mxw5ta1", "x", "--timeout_ms", "100"},
	} {
		commands = append(commands, w.spawn(args...))
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err = c.Wait(ctx, id, 100*time.Millisecond)
	contains(t, err.Error(), "suspended")
	for _, command := range commands {
		wantFailure(t, command.line(), codec.Unavailable, "suspended")
	}

	// A request that is too large for the socket's buffer blocks as it is written.
	failed := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		_, err := c.Get(ctx, strings.Repeat("x", 4<<20))
		failed <- err
	}()
	select {
	case err := <-failed:
		equal(t, errors.Is(err, context.DeadlineExceeded), true)
	case <-ctx.Done():
		t.Fatal("the call outlasted its context")
	}
	sidecar.Signal(syscall.SIGCONT)
	w.receives(id)
}
