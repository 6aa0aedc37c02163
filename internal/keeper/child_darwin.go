package keeper

import "syscall"

// newSessionAttr starts a child in a new session. macOS has no pidfd to store.
func newSessionAttr(*int) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
