package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func pair(t *testing.T) (a, b *Conn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	end := func(fd int) *Conn {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		if err = errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		c := New(conn)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	return end(fds[0]), end(fds[1])
}

// overfull is more than a socket holds.
const overfull = 4 << 20

func TestConcurrentFramesArriveWhole(t *testing.T) {
	a, b := pair(t)
	sizes := []int{0, 1, 16<<10 - headerSize, 16 << 10, 300_000, overfull}
	body := func(call uint64) []byte { return bytes.Repeat([]byte{byte(call)}, sizes[call%uint64(len(sizes))]) }
	const frames = 24
	var senders sync.WaitGroup
	for call := range uint64(frames) {
		senders.Go(func() { _ = a.Send(Frame{Call: call, Kind: "kind", Body: body(call)}) })
	}
	for range frames {
		if f, err := b.Receive(); err != nil || f.Kind != "kind" || !bytes.Equal(f.Body, body(f.Call)) {
			t.Fatalf("frame %d of kind %.20q has %d bytes: %v", f.Call, f.Kind, len(f.Body), err)
		}
	}
	senders.Wait()
	_ = a.Close()
	if _, err := b.Receive(); !errors.Is(err, io.EOF) {
		t.Fatalf("after the peer closed: %v", err)
	}
}

func TestABlockedSendCanBeEnded(t *testing.T) {
	for name, end := range map[string]func(ours, theirs *Conn) error{
		"by closing":    func(ours, _ *Conn) error { return ours.Close() },
		"by a deadline": func(ours, _ *Conn) error { return ours.SetWriteDeadline(time.Now()) },
		"by the peer":   func(_, theirs *Conn) error { return theirs.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := pair(t)
			sent := make(chan error)
			go func() { sent <- a.Send(Frame{Body: make([]byte, overfull)}) }()
			if _, err := b.reader.Discard(64 << 10); err != nil || end(a, b) != nil || <-sent == nil {
				t.Fatal("the send did not fail", err)
			}
		})
	}
}

func TestClosingEndsAReceive(t *testing.T) {
	a, _ := pair(t)
	go func() { _ = a.Close() }()
	if _, err := a.Receive(); err == nil {
		t.Fatal("a frame came from nowhere")
	}
}
