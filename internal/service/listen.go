package service

import (
	"errors"
	"io/fs"
	"net"
	"os"
)

// Listen creates the slot's socket, replacing any earlier one. The caller holds a lock
// that keeps others from doing so. Closing the listener leaves the socket's file, since
// by then the path may belong to another service.
func (s Slot) Listen() (listener *net.UnixListener, err error) {
	if err := os.Remove(s.Path("sock")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = s.withSocketPath(func(path string) error {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}
