package proc

import (
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// WithTimerSlack runs spawn, whose child inherits how late its timers may fire.
func WithTimerSlack(slack time.Duration, spawn func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Only a matter of speed, so a refusal is ignored. Zero restores the thread's own.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }()
	spawn()
}

// SetTimerSlack sets how late this process's timers may fire. The runtime
// refuses that in a program built with cgo, which then keeps what it had.
func SetTimerSlack(slack time.Duration) {
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(slack), 0)
}
