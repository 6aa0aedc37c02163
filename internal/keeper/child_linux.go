package keeper

import "syscall"

// newSessionAttr starts a child in a new session, and stores its pidfd.
func newSessionAttr(pidfd *int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, PidFD: pidfd}
}
