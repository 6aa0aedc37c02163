package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/wire"
)

// child is a process that the keeper has started and must reap.
type child struct {
	proc.ID
	// handle becomes readable when the process ends; -1 where the system has none.
	handle int
	// spawner is set, in place of handle, if a spawner is its parent.
	spawner *wire.Conn
}

// command is a process to start.
type command struct {
	Argv     []string            `json:"argv"`
	Env      []string            `json:"env"`
	Dir      string              `json:"dir"`
	Terminal bool                `json:"terminal,omitempty"`
	State    *codec.ProcessState `json:"state,omitempty"`
}

// start starts the process in a session of its own, as a child of this one, whose
// state is own. That session has no terminal, unless stdin is to be one.
func (c command) start(own *codec.ProcessState, stdin, output *os.File) (process child, err error) {
	argv := c.Argv
	if c.State != nil && !procstate.ShellSuffices(own, c.State) {
		if argv, err = procstate.Through(c.State, argv); err != nil {
			return process, err
		}
	}
	process.handle = -1
	attributes := &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Files: []uintptr{stdin.Fd(), output.Fd(), output.Fd()}, Sys: detachedWithHandle(&process.handle)}
	attributes.Sys.Setctty = c.Terminal
	pid, err := syscall.ForkExec(argv[0], argv, attributes)
	if err != nil {
		return process, &os.PathError{Op: "exec", Path: argv[0], Err: err}
	}
	process.ID = proc.Identify(pid)
	return process, nil
}

// startChild starts a command itself, or through the spawner that its state needs.
// If that has gone, as after a reboot, the command gets the nearest state.
func (k *keeper) startChild(c command, stdin, output *os.File) (child, error) {
	if c.State != nil && !procstate.Reaches(k.state, c.State) {
		conn, err := k.dir.Spawner(procstate.Key(c.State)).Dial()
		if err == nil {
			return c.startThrough(conn.(*net.UnixConn), stdin, output)
		}
		k.log.Warn("a job may not get its caller's priority, limits or groups", "error", err)
	}
	return c.start(k.state, stdin, output)
}

// outcome waits for the child, and returns how it ended.
func (c child) outcome() codec.Outcome {
	if c.spawner != nil {
		return outcomeFrom(c.spawner)
	}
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
