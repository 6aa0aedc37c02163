package service

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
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
	Spawner Role = "spawner" // starts jobs for a keeper that cannot give them their caller's process state
)

// servesConfined reports whether the role accepts connections from a process that
// is more confined than itself. A sidecar checks each request. The other roles
// would let any peer run any command.
func (r Role) servesConfined() bool { return r == Sidecar }

// Slot locates the files of one service: its lock, socket and log.
type Slot struct {
	Dir  string `json:"dir"`
	Role Role   `json:"role"`
}

// Path returns the slot's file with the given extension.
func (s Slot) Path(extension string) string {
	return filepath.Join(s.Dir, string(s.Role)+"."+extension)
}

// Holder returns the process that holds the slot. If it returns a pid but alive
// is false, that process died without releasing the slot. In a copy of a home, it
// never returns the original's running service.
func (s Slot) Holder() (id proc.ID, alive bool) {
	file, err := os.Open(s.Path("lock"))
	if err != nil {
		return proc.ID{}, false
	}
	defer func() { _ = file.Close() }()
	id, copied := readHolder(file)
	switch {
	case !id.Alive():
		return id, false
	case copied || !isLocked(file):
		return proc.ID{}, false
	}
	return id, true
}

// Release returns the version of the process that last held the slot, or "" if it is not known.
func (s Slot) Release() string {
	file, err := os.Open(s.Path("lock"))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	return readRecord(file).Release
}

// Locked reports whether any process holds the slot, even one that cannot be
// seen from this pid namespace.
func (s Slot) Locked() bool {
	file, err := os.Open(s.Path("lock"))
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return isLocked(file)
}

// Hidden reports whether the slot is held by a process that cannot be seen from this pid namespace.
func (s Slot) Hidden() bool {
	// A visible holder can look hidden for a moment: after it has locked and before it
	// has written its pid, or while it is dying. So wait for that to pass.
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	err := proc.Until(ctx, func() bool {
		_, visible := s.Holder()
		return visible || !s.Locked()
	})
	return err != nil
}

// AwaitRelease returns once id no longer holds the slot. For a launched service it
// waits for the process to exit. A program that embeds a sidecar may keep running.
func (s Slot) AwaitRelease(ctx context.Context, id proc.ID) error {
	embedded := !id.IsService()
	return proc.Until(ctx, func() bool {
		holder, _ := s.Holder()
		return !id.Alive() || embedded && holder != id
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

// Reach is like Dial, but if the service is running and its socket has been
// removed, it asks the service to create the socket again.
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
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	_ = proc.Until(ctx, func() bool { // after a timeout, err is that of the last Dial
		conn, err = s.Dial()
		return !errors.Is(err, fs.ErrNotExist) || !holder.Alive()
	})
	return conn, err
}

// withSocketPath calls use with a path to the slot's socket. If the real path is
// too long for a Unix socket, it uses a temporary short name for the directory.
func (s Slot) withSocketPath(use func(path string) error) error {
	const maxSocketPath = 100
	if path := s.Path("sock"); len(path) <= maxSocketPath {
		return use(path)
	}
	return withShortName(s.Dir, func(dir string) error {
		return use(Slot{Dir: dir, Role: s.Role}.Path("sock"))
	})
}

// Accept returns the next connection, and fails only once the listener is closed.
// It retries other errors, because running out of descriptors is temporary and
// must not end the service.
func Accept(listener net.Listener) (net.Conn, error) {
	return backoff.RetryWithData(func() (net.Conn, error) {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil, backoff.Permanent(err)
		}
		return conn, err
	}, backoff.NewConstantBackOff(50*time.Millisecond))
}
