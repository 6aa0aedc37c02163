package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// usualSlack is Linux's default. A job must not inherit the keeper's own.
const usualSlack = 50 * time.Microsecond

// child is a process that the keeper has started and must reap.
type child struct {
	proc.ID
	// handle becomes readable when the process ends; -1 where the system has none.
	handle int
}

// startChild starts a process in a session of its own. That has no terminal,
// unless its stdin is to be one.
func startChild(argv, env []string, dir string, files []uintptr, terminal bool) (c child, err error) {
	c.handle = -1
	attributes := &syscall.ProcAttr{Dir: dir, Env: env, Files: files, Sys: detachedWithHandle(&c.handle)}
	attributes.Sys.Setctty = terminal
	proc.WithTimerSlack(usualSlack, func() {
		c.ID, err = proc.Spawned(func() (int, error) { return syscall.ForkExec(argv[0], argv, attributes) })
	})
	if err != nil {
		err = &os.PathError{Op: "exec", Path: argv[0], Err: err}
	}
	return c, err
}

// outcome waits for the child, and returns how it ended.
func (c child) outcome() codec.Outcome {
	switch status, err := c.wait(); {
	case err != nil:
		return codec.Outcome{Cause: codec.Lost, Detail: err.Error()}
	case status.Signaled():
		return codec.Outcome{Cause: codec.Signalled, Signal: cmp.Or(unix.SignalName(status.Signal()), fmt.Sprintf("SIG%d", status.Signal()))}
	default:
		return codec.Outcome{Cause: codec.Exited, ExitCode: new(status.ExitStatus())}
	}
}

// wait reaps the child. With a handle it waits in the poller, where os.Process
// would tie up a thread for each job.
func (c child) wait() (status syscall.WaitStatus, err error) {
	reap := func(options int) bool {
		pid := 0
		for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
			pid, err = syscall.Wait4(c.PID, &status, options, nil)
		}
		return pid != 0
	}
	if c.handle >= 0 && syscall.SetNonblock(c.handle, true) == nil {
		file := os.NewFile(uintptr(c.handle), "process")
		defer func() { _ = file.Close() }()
		if raw, failed := file.SyscallConn(); failed == nil && raw.Read(func(uintptr) bool { return reap(syscall.WNOHANG) }) == nil {
			return status, err
		}
	}
	reap(0)
	return status, err
}
