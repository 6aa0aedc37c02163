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

// child is a job's main process, which has been started and must be reaped.
type child struct {
	proc.ID
	// pidfd becomes readable when the process exits. It is -1 on a system that has none.
	pidfd int
	// spawner is set, in place of pidfd, if the process's parent is a spawner.
	spawner *wire.Conn
}

// command is a process to start. It is also the keeper's message to a spawner.
type command struct {
	Argv     []string            `json:"argv"`
	Env      []string            `json:"env"`
	Dir      string              `json:"dir"`
	Terminal bool                `json:"terminal,omitempty"` // stdin becomes its controlling terminal
	State    *codec.ProcessState `json:"state,omitempty"`
}

// startChild starts a command, through a spawner if the keeper cannot give it the
// state that it asks for. If that spawner has gone, as after a reboot, the
// command gets the nearest state that the keeper can give.
func (k *keeper) startChild(c command, stdin, output *os.File) (child, error) {
	if c.State != nil && !procstate.Reaches(k.state, c.State) {
		conn, err := k.dir.Spawner(procstate.Key(c.State)).Dial()
		if err == nil {
			return c.startInSpawner(conn.(*net.UnixConn), stdin, output)
		}
		k.log.Warn("a job may not get its caller's priority, limits or groups", "error", err)
	}
	return c.start(k.state, stdin, output)
}

// start starts the command as a child of this process, in a new Unix session.
// own is this process's state.
func (c command) start(own *codec.ProcessState, stdin, output *os.File) (child, error) {
	argv := c.Argv
	if c.State != nil && !procstate.ShellSuffices(own, c.State) {
		var err error
		if argv, err = procstate.Through(c.State, argv); err != nil {
			return child{}, err
		}
	}
	pidfd := -1
	sys := newSessionAttr(&pidfd)
	sys.Setctty = c.Terminal
	files := []uintptr{stdin.Fd(), output.Fd(), output.Fd()}
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Files: files, Sys: sys})
	if err != nil {
		return child{}, &os.PathError{Op: "exec", Path: argv[0], Err: err}
	}
	return child{ID: proc.Identify(pid), pidfd: pidfd}, nil
}

// outcome waits for the child to exit, and returns how it did.
func (c child) outcome() codec.Outcome {
	if c.spawner != nil {
		return receiveOutcome(c.spawner)
	}
	status, err := c.wait()
	switch {
	case err != nil:
		return codec.Outcome{Cause: codec.Lost, Detail: err.Error()}
	case status.Signaled():
		name := cmp.Or(unix.SignalName(status.Signal()), fmt.Sprintf("SIG%d", status.Signal()))
		return codec.Outcome{Cause: codec.Signalled, Signal: name}
	default:
		return codec.Outcome{Cause: codec.Exited, ExitCode: new(status.ExitStatus())}
	}
}

// wait reaps the child. With a pidfd it waits in Go's poller, whereas
// os.Process.Wait would block one thread for each running job.
func (c child) wait() (status syscall.WaitStatus, err error) {
	reap := func(options int) (done bool) {
		for {
			var pid int
			pid, err = syscall.Wait4(c.PID, &status, options, nil)
			if !errors.Is(err, syscall.EINTR) {
				return pid != 0
			}
		}
	}
	if c.pidfd >= 0 && syscall.SetNonblock(c.pidfd, true) == nil {
		file := os.NewFile(uintptr(c.pidfd), "pidfd")
		defer func() { _ = file.Close() }()
		raw, _ := file.SyscallConn() // fails only for a nil file
		if raw.Read(func(uintptr) bool { return reap(syscall.WNOHANG) }) == nil {
			return status, err
		}
	}
	reap(0)
	return status, err
}
