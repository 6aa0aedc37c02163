package confine

import (
	"net"
	"syscall"
)

// withDescriptor runs use on the descriptor of a Unix socket.
func withDescriptor(conn net.Conn, use func(fd int) error) error {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return syscall.ENOTSOCK
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	if err := raw.Control(func(fd uintptr) { failure = use(int(fd)) }); err != nil {
		return err
	}
	return failure
}
