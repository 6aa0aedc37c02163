package wire

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// quietSocket wakes its process only when there is something to read.
//
// Go's poller also asks when a socket can be written, and a Unix socket says so
// each time the peer reads: one useless wake-up for each frame. So the poller is
// given an epoll instance that watches for input alone, and the socket blocks.
type quietSocket struct {
	file, watcher *os.File
	raw, input    syscall.RawConn
}

// adopt takes conn over. Short of descriptors, it leaves conn as it is.
func adopt(conn net.Conn) socket {
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return conn
	}
	raw, err := local.SyscallConn()
	var copied, epoll int
	if err != nil || raw.Control(func(fd uintptr) { copied, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }) != nil || err != nil {
		return conn
	}
	if epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil ||
		unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, copied, &unix.EpollEvent{Events: unix.EPOLLIN}) != nil {
		_ = unix.Close(copied)
		_ = unix.Close(epoll)
		return conn
	}
	// None of these fails on an open descriptor. Only a non-blocking one goes into Go's poller.
	_ = conn.Close()
	_ = unix.SetNonblock(copied, false)
	_ = unix.SetNonblock(epoll, true)
	s := &quietSocket{file: os.NewFile(uintptr(copied), "socket"), watcher: os.NewFile(uintptr(epoll), "epoll")}
	s.raw, _ = s.file.SyscallConn()
	s.input, _ = s.watcher.SyscallConn()
	return s
}

func (s *quietSocket) Read(p []byte) (n int, err error) {
	receive := func(fd uintptr) { n, _, err = unix.Recvfrom(int(fd), p, unix.MSG_DONTWAIT) }
	closed := s.input.Read(func(uintptr) bool {
		if closed := s.raw.Control(receive); closed != nil {
			err = closed
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = cmp.Or(closed, err); err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (s *quietSocket) Write(p []byte) (int, error) { return s.file.Write(p) }

// SetWriteDeadline cannot be taken back.
func (s *quietSocket) SetWriteDeadline(t time.Time) error {
	time.AfterFunc(time.Until(t), func() { s.shut(unix.SHUT_WR) })
	return nil
}

func (s *quietSocket) Close() error {
	s.shut(unix.SHUT_RDWR)
	return errors.Join(s.watcher.Close(), s.file.Close())
}

// shut ends a write that is blocked, which closing would not.
func (s *quietSocket) shut(how int) {
	_ = s.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), how) }) // it may be closed already
}
