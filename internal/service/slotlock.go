package service

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/proc"
)

const (
	// checkInterval is how often a service checks that its files are still there. It
	// polls because inotify does not report a moved parent directory, and a user may
	// have only 128 inotify instances.
	checkInterval = 5 * time.Second
	// checkSignal makes a service check at once. It is harmless to a process that does not expect it.
	checkSignal = syscall.SIGCONT
	// minLockWait is longer than isLocked holds a free lock, so that such a probe is not mistaken for a holder.
	minLockWait = 100 * time.Millisecond
)

// ErrDisplaced is why a service exits when its directory is no longer at its path.
var ErrDisplaced = codec.Unavailable.Errorf("the home was removed, moved or replaced")

// SlotLock is a held slot. It is also the net.Listener of the slot's socket.
//
// If the socket or the lock file is removed, it creates them again. If the
// directory is removed, moved or replaced, the lock is "displaced" for good.
type SlotLock struct {
	// Copied says that the slot's files were copied from another slot.
	Copied bool

	slot      Slot
	dir       *os.File // kept open, so that no new directory can get the same inode
	displaced chan struct{}
	released  chan struct{}
	watcher   sync.WaitGroup

	mu          sync.Mutex // no other mutex is taken while it is held
	lockFile    *os.File
	listener    *net.UnixListener
	socketFile  fs.FileInfo
	closed      bool
	isDisplaced bool
}

// Acquire takes the slot, and listens on its socket. It waits up to timeout for
// another holder to leave, and then fails with an error that names that holder.
func (s Slot) Acquire(ctx context.Context, timeout time.Duration) (*SlotLock, error) {
	ctx, cancel := context.WithTimeout(ctx, max(timeout, minLockWait))
	defer cancel()
	lockFile, err := Lock(ctx, s.Path("lock"))
	if err != nil {
		if holder, held := s.Holder(); held {
			return nil, codec.Unavailable.Errorf("the %s in %s is held by pid %d", s.Role, s.Dir, holder.PID)
		}
		return nil, err
	}
	l := &SlotLock{slot: s, lockFile: lockFile, displaced: make(chan struct{}), released: make(chan struct{})}
	_, l.Copied = readHolder(lockFile)
	if err := l.open(); err != nil {
		l.Release()
		return nil, err
	}
	if s == launched.slot {
		launched.lock.Store(l)
	}
	l.watcher.Go(l.watch)
	return l, nil
}

func (l *SlotLock) open() (err error) {
	if l.dir, err = os.Open(l.slot.Dir); err != nil {
		return err
	}
	if err := writeHolder(l.lockFile, proc.Identify(os.Getpid())); err != nil {
		return err
	}
	return l.listen()
}

// listen creates the socket, replacing any earlier one.
func (l *SlotLock) listen() error {
	listener, err := l.slot.Listen()
	if err != nil {
		return err
	}
	if l.listener != nil {
		_ = l.listener.Close()
	}
	l.listener = listener
	l.socketFile, _ = os.Stat(l.slot.Path("sock")) // if it has gone already, the next check creates another
	return nil
}

// watch calls InPlace at intervals and on checkSignal, until the lock is released.
func (l *SlotLock) watch() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, checkSignal)
	defer signal.Stop(signals)
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-l.released:
			return
		case <-signals:
		case <-ticker.C:
		}
		l.InPlace()
	}
}

// Displaced returns a channel that is closed once the lock is known to be displaced.
func (l *SlotLock) Displaced() <-chan struct{} { return l.displaced }

// InPlace restores a removed lock file or socket, and returns false if the lock is displaced.
func (l *SlotLock) InPlace() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isDisplaced || l.closed {
		return !l.isDisplaced
	}
	if !isAt(l.lockFile, l.slot.Path("lock")) && !l.relock() {
		l.isDisplaced = true
		close(l.displaced)
		if l == launched.lock.Load() {
			launched.onDisplaced()
		}
		return false
	}
	if !leadsTo(l.slot.Path("sock"), l.socketFile) {
		_ = l.listen() // the next check tries again
	}
	return true
}

// relock replaces a lock file that was removed. It returns false if the directory
// has gone too, or if another service has taken the slot in the meantime.
func (l *SlotLock) relock() bool {
	if !isAt(l.dir, l.slot.Dir) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), minLockWait)
	defer cancel()
	lockFile, err := Lock(ctx, l.slot.Path("lock"))
	if errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	if err != nil {
		return true // perhaps the disk is full; the next check tries again
	}
	_ = l.lockFile.Close()
	l.lockFile = lockFile
	_ = writeHolder(lockFile, proc.Identify(os.Getpid())) // the lock works without the record
	return true
}

// isAt is leadsTo for an open file.
func isAt(file *os.File, path string) bool {
	stat, err := file.Stat()
	return err != nil || leadsTo(path, stat)
}

// leadsTo returns false only if path is known to be missing, or to be another
// file. An I/O error is no reason to stop running jobs.
func leadsTo(path string, file fs.FileInfo) bool {
	found, err := os.Stat(path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
	}
	return os.SameFile(found, file)
}

func (l *SlotLock) currentListener() *net.UnixListener {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listener
}

// Accept returns the next connection. It closes two kinds at once: one from a
// confined peer that the role must not serve, and any after the home has moved.
// In the second case the caller then starts a new service at the new path.
func (l *SlotLock) Accept() (net.Conn, error) {
	for {
		listener := l.currentListener()
		conn, err := listener.Accept()
		if err != nil {
			if listener != l.currentListener() {
				continue // the socket was created again
			}
			return nil, err
		}
		if l.InPlace() && (l.slot.Role.servesConfined() || confine.Peer(conn) == "") {
			return conn, nil
		}
		_ = conn.Close()
	}
}

// Addr returns the socket's address.
func (l *SlotLock) Addr() net.Addr { return l.currentListener().Addr() }

// Close stops listening, but keeps the slot.
func (l *SlotLock) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.listener == nil {
		return nil
	}
	return l.listener.Close()
}

// Release stops listening, and gives up the slot. Call it once.
func (l *SlotLock) Release() {
	_ = l.Close()
	close(l.released)
	l.watcher.Wait()
	_ = writeHolder(l.lockFile, proc.ID{})
	unlock(l.lockFile)
	_ = l.lockFile.Close()
	_ = l.dir.Close()
}
