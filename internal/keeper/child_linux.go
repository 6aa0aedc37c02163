package keeper

import "syscall"

func detachedWithHandle(handle *int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, PidFD: handle}
}
