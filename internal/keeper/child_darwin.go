package keeper

import "syscall"

func detachedWithHandle(*int) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
