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
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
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

// Slot is the place of one service.
type Slot struct {
	Dir  string `json:"dir"`
	Role Role   `json:"role"`
}

// Path returns the slot's file with the given extension.
func (s Slot) Path(extension string) string {
	return filepath.Join(s.Dir, string(s.Role)+"."+extension)
}

// Tenancy is the hold on a slot.
type Tenancy struct {
	net.Listener
	lock *os.File
}

// Occupy takes the slot and listens on its socket. It waits up to patience for
// a holder to leave, and then says who that is.
func (s Slot) Occupy(ctx context.Context, patience time.Duration) (*Tenancy, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	lock, err := Lock(ctx, s.Path("lock"))
	if holder, held := s.Holder(); err != nil && held {
		return nil, codec.Unavailable.Errorf("the %s in %s is held by pid %d", s.Role, s.Dir, holder.PID)
	} else if err != nil {
		return nil, err
	}
	t := &Tenancy{lock: lock}
	if err := t.settle(s); err != nil {
		t.Vacate()
		return nil, err
	}
	return t, nil
}

func (t *Tenancy) settle(s Slot) error {
	if err := t.sign(proc.Identify(os.Getpid())); err != nil {
		return err
	}
	if err := os.Remove(s.Path("sock")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.withSocketPath(func(path string) error {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err == nil {
			listener.SetUnlinkOnClose(false)
			t.Listener = listener
		}
		return err
	})
}

// sign writes over the last signature in place, which works on a full disk.
func (t *Tenancy) sign(id proc.ID) error {
	_, err := t.lock.WriteAt(fmt.Appendf(nil, "%-127s\n", codec.JSON.Encode(id)), 0)
	return err
}

// Vacate gives the slot up.
func (t *Tenancy) Vacate() {
	if t.Listener != nil {
		_ = t.Close()
	}
	_ = t.sign(proc.ID{})
	// Closing alone leaves the lock to a child that is between fork and exec.
	_ = syscall.Flock(int(t.lock.Fd()), syscall.LOCK_UN)
	_ = t.lock.Close()
}

// Holder returns the process in the slot. One that is not alive, and yet has a
// pid, died there without vacating it.
func (s Slot) Holder() (id proc.ID, alive bool) {
	signature, err := os.ReadFile(s.Path("lock"))
	alive = err == nil && json.Unmarshal(signature, &id) == nil && id.Alive()
	return id, alive
}

// AwaitLeft returns once id is no longer in the slot. A process that was launched
// to be the service has then exited too; a hub that embedded it goes on.
func (s Slot) AwaitLeft(ctx context.Context, id proc.ID) error {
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

// withSocketPath reaches a socket whose path is too long for the kernel through
// a short link to its directory.
func (s Slot) withSocketPath(use func(path string) error) error {
	const maxSocketPath = 100
	if path := s.Path("sock"); len(path) <= maxSocketPath {
		return use(path)
	}
	link := Slot{Dir: "/tmp/jobcar-" + codec.RandomToken(), Role: s.Role}
	if err := os.Symlink(s.Dir, link.Dir); err != nil {
		return err
	}
	defer func() { _ = os.Remove(link.Dir) }()
	return use(link.Path("sock"))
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
