package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
)

const (
	signatureSize = 128
	// checkEvery is how often a service looks whether its files are still there.
	// inotify would not tell of a moved parent, and a user has only 128 of those.
	checkEvery = 5 * time.Second
	// checkSignal has it look at once. It harms no process that does not expect it.
	checkSignal = syscall.SIGCONT
	// probePatience outlasts the moment for which isLocked holds a free lock.
	probePatience = 100 * time.Millisecond
)

// ErrDisplaced is why a service leaves when its slot is no longer at its path.
var ErrDisplaced = codec.Unavailable.Errorf("the home was removed, moved or replaced")

// SlotLock is the hold on a slot, and the listener of its socket. It puts back a
// socket or lock file that was removed. If the directory goes, it is displaced.
type SlotLock struct {
	// Copied says that the slot's files are copies of another slot's.
	Copied bool

	slot      Slot
	dir       *os.File // kept open, so that no new directory gets its inode
	displaced chan struct{}
	vacated   chan struct{}
	watching  sync.WaitGroup

	mu       sync.Mutex
	lock     *os.File
	listener *net.UnixListener
	socket   fs.FileInfo
	closed   bool
	lost     bool
}

// Acquire takes the slot and listens on its socket. It waits up to patience for
// a holder to leave, and then says who that is.
func (s Slot) Acquire(ctx context.Context, patience time.Duration) (*SlotLock, error) {
	ctx, cancel := context.WithTimeout(ctx, max(patience, probePatience))
	defer cancel()
	lock, err := Lock(ctx, s.Path("lock"))
	if err != nil {
		if holder, held := s.Holder(); held {
			return nil, codec.Unavailable.Errorf("the %s in %s is held by pid %d", s.Role, s.Dir, holder.PID)
		}
		return nil, err
	}
	t := &SlotLock{slot: s, lock: lock, displaced: make(chan struct{}), vacated: make(chan struct{})}
	_, t.Copied = readSignature(lock)
	if err := t.settle(); err != nil {
		t.Release()
		return nil, err
	}
	if s == launched.slot {
		launched.tenancy.Store(t)
	}
	t.watching.Go(t.watch)
	return t, nil
}

func (t *SlotLock) settle() (err error) {
	if t.dir, err = os.Open(t.slot.Dir); err != nil {
		return err
	}
	if err := t.sign(proc.Identify(os.Getpid())); err != nil {
		return err
	}
	return t.listen()
}

// sign writes over the last signature in place, which works on a full disk.
func (t *SlotLock) sign(id proc.ID) error {
	text := marshal.JSON.Encode(signature{id, inodeOf(t.lock)})
	_, err := t.lock.WriteAt(fmt.Appendf(nil, "%-*s\n", signatureSize-1, text), 0)
	return err
}

// listen makes the socket, in place of any earlier one.
func (t *SlotLock) listen() error {
	if err := os.Remove(t.slot.Path("sock")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return t.slot.withSocketPath(func(path string) error {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		if t.listener != nil {
			_ = t.listener.Close()
		}
		t.listener = listener
		t.socket, _ = os.Stat(path) // if it has gone already, the next check makes another
		return nil
	})
}

func (t *SlotLock) watch() {
	alerts := make(chan os.Signal, 1)
	signal.Notify(alerts, checkSignal)
	defer signal.Stop(alerts)
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for {
		select {
		case <-t.vacated:
			return
		case <-alerts:
		case <-ticker.C:
		}
		t.InPlace()
	}
}

// Displaced is closed once the slot is known to be no longer at its path.
func (t *SlotLock) Displaced() <-chan struct{} { return t.displaced }

// InPlace reports whether the slot's path still leads to this tenancy, after
// mending what can be mended.
func (t *SlotLock) InPlace() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lost || t.closed {
		return !t.lost
	}
	if !isAt(t.lock, t.slot.Path("lock")) && !t.relock() {
		t.lost = true
		close(t.displaced)
		if t == launched.tenancy.Load() {
			launched.displaced()
		}
		return false
	}
	if !leadsTo(t.slot.Path("sock"), t.socket) {
		_ = t.listen() // the next check tries again
	}
	return true
}

// relock replaces a lock file that was removed. It reports false if the
// directory has gone too, or another service has taken the slot meanwhile.
func (t *SlotLock) relock() bool {
	if !isAt(t.dir, t.slot.Dir) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), probePatience)
	defer cancel()
	lock, err := Lock(ctx, t.slot.Path("lock"))
	if err != nil { // on a full disk, say, the next check tries again
		return !errors.Is(err, context.DeadlineExceeded)
	}
	_ = t.lock.Close()
	t.lock = lock
	_ = t.sign(proc.Identify(os.Getpid())) // the lock holds without
	return true
}

func isAt(file *os.File, path string) bool {
	stat, err := file.Stat()
	return err != nil || leadsTo(path, stat)
}

// leadsTo reports false only if path is known to lead elsewhere, or nowhere. A
// failing disk is no reason to stop jobs.
func leadsTo(path string, file fs.FileInfo) bool {
	found, err := os.Stat(path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
	}
	return os.SameFile(found, file)
}

func (t *SlotLock) current() *net.UnixListener {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.listener
}

// Accept returns the next connection. It hangs up on one that came through a moved
// home, whose caller then starts a service there, and on a peer that the role must not serve.
func (t *SlotLock) Accept() (net.Conn, error) {
	for {
		listener := t.current()
		conn, err := listener.Accept()
		switch {
		case err != nil && listener != t.current(): // the socket was made anew
		case err != nil:
			return nil, err
		case t.InPlace() && (t.slot.Role.servesConfined() || confine.Peer(conn) == ""):
			return conn, nil
		default:
			_ = conn.Close()
		}
	}
}

// Addr returns the socket's address.
func (t *SlotLock) Addr() net.Addr { return t.current().Addr() }

// Close stops listening, and keeps the slot.
func (t *SlotLock) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if t.listener == nil {
		return nil
	}
	return t.listener.Close()
}

// Release gives the slot up.
func (t *SlotLock) Release() {
	_ = t.Close()
	close(t.vacated)
	t.watching.Wait()
	_ = t.sign(proc.ID{})
	unlock(t.lock)
	_ = t.lock.Close()
	_ = t.dir.Close()
}
