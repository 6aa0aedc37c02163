// Package service starts and finds the long-lived processes of a home: the
// broker, sidecars and keepers.
//
// Each has a Slot. Whoever holds the slot's lock is the service, and only the
// holder touches its socket, so there is never a second one and never a stale
// lock. Whoever needs a service and finds the slot empty starts it.
package service

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/internal/proc"
)

// Role is a kind of service.
type Role string

// The roles.
const (
	Broker  Role = "broker"
	Sidecar Role = "sidecar"
	Keeper  Role = "keeper"
)

// servesConfined reports whether the role has anything to offer to a process that
// is more confined than itself. Whoever the others talk to can run any command.
func (r Role) servesConfined() bool { return r == Sidecar }

// Slot is the place of one service.
type Slot struct {
	Dir  string `json:"dir"`
	Role Role   `json:"role"`
}

// Path returns the slot's file with the given extension.
func (s Slot) Path(extension string) string {
	return filepath.Join(s.Dir, string(s.Role)+"."+extension)
}

// signature is the content of a slot's lock file.
type signature struct {
	proc.ID
	// Inode is that of the file when it was signed. A copy of the file has another.
	Inode uint64 `json:"inode,omitempty"`
}

// readSignature also reports whether the file is a copy of the one that was signed.
func readSignature(lock *os.File) (id proc.ID, copied bool) {
	var signed signature
	text := make([]byte, signatureSize)
	n, _ := lock.ReadAt(text, 0) // a new file is shorter
	if json.Unmarshal(text[:n], &signed) != nil {
		return proc.ID{}, false
	}
	return signed.ID, signed.Inode != 0 && signed.Inode != inodeOf(lock)
}

func inodeOf(file *os.File) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Fstat(int(file.Fd()), &stat) // then it is 0, which stands for unknown
	return stat.Ino
}

// Holder returns the process in the slot. One that is not alive, and yet has a
// pid, died there without vacating it. The holder of the slot that this one was
// copied from is never returned.
func (s Slot) Holder() (id proc.ID, alive bool) {
	lock, err := os.Open(s.Path("lock"))
	if err != nil {
		return proc.ID{}, false
	}
	defer func() { _ = lock.Close() }()
	id, copied := readSignature(lock)
	switch {
	case !id.Alive():
		return id, false
	case copied || !isLocked(lock):
		return proc.ID{}, false
	}
	return id, true
}

// Locked reports whether any process holds the slot, even one that cannot be
// seen from this pid namespace.
func (s Slot) Locked() bool {
	lock, err := os.Open(s.Path("lock"))
	if err != nil {
		return false
	}
	defer func() { _ = lock.Close() }()
	return isLocked(lock)
}

// Hidden reports whether the slot is held by a process that cannot be seen from this pid namespace.
func (s Slot) Hidden() bool {
	// A holder signs just after it locks, and a dying one unlocks just after it has gone.
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	err := proc.Until(ctx, func() bool {
		_, seen := s.Holder()
		return seen || !s.Locked()
	})
	return err != nil
}

// isLocked takes a shared lock for a moment, since flock cannot only ask.
func isLocked(lock *os.File) bool {
	if syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil {
		return true
	}
	unlock(lock)
	return false
}

// unlock lets go of a lock. Closing alone leaves it to a child that is between fork and exec.
func unlock(lock *os.File) { _ = syscall.Flock(int(lock.Fd()), syscall.LOCK_UN) }

// AwaitRelease returns once id is no longer in the slot. A process that was launched
// to be the service has then exited too; a hub that embedded it goes on.
func (s Slot) AwaitRelease(ctx context.Context, id proc.ID) error {
	launched := id.IsService()
	return proc.Until(ctx, func() bool {
		holder, _ := s.Holder()
		return !id.Alive() || !launched && holder != id
	})
}

// Dial connects to the service, if it is running.
func (s Slot) Dial() (conn net.Conn, err error) {
	err = s.withSocketPath(func(path string) error {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Reach is Dial that has a running service put back a socket that was removed.
func (s Slot) Reach(ctx context.Context) (net.Conn, error) {
	conn, err := s.Dial()
	if !errors.Is(err, fs.ErrNotExist) {
		return conn, err
	}
	holder, alive := s.Holder()
	if !alive {
		return nil, err
	}
	holder.Signal(checkSignal)
	ctx, cancel := context.WithTimeout(ctx, checkEvery)
	defer cancel()
	_ = proc.Until(ctx, func() bool { // err tells of a timeout
		conn, err = s.Dial()
		return !errors.Is(err, fs.ErrNotExist) || !holder.Alive()
	})
	return conn, err
}

// withSocketPath reaches a socket whose path is too long for the kernel through
// a short name for its directory.
func (s Slot) withSocketPath(use func(path string) error) error {
	const maxSocketPath = 100
	if path := s.Path("sock"); len(path) <= maxSocketPath {
		return use(path)
	}
	return withShortName(s.Dir, func(dir string) error {
		return use(Slot{Dir: dir, Role: s.Role}.Path("sock"))
	})
}

// Accept returns the next connection, and fails only once the listener is
// closed. Being out of descriptors passes, and must not end the service.
func Accept(listener net.Listener) (net.Conn, error) {
	return backoff.RetryWithData(func() (net.Conn, error) {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil, backoff.Permanent(err)
		}
		return conn, err
	}, backoff.NewConstantBackOff(50*time.Millisecond))
}
