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
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/wire"
)

// child is a job's main process, which has been started and must be reaped.
type child struct {
	proc.ID
	// pidfd becomes readable when the process exits. It is -1 on a system that has none.
	pidfd int
	// parent is set, in place of pidfd, if a spawner or a session leader started the process.
	parent *wire.Conn
	// release must be called after outcome, and may be called again. It ends the
	// connection to parent, which hangs up the process's terminal if it has one.
	release func()
}

// command is a process to start. It is also the message to a spawner or a session leader.
type command struct {
	Argv     []string               `json:"argv"`
	Env      []string               `json:"env"`
	Dir      string                 `json:"dir"`
	Terminal bool                   `json:"terminal,omitempty"` // stdin becomes its controlling terminal
	State    *protocol.ProcessState `json:"state,omitempty"`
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

// start starts the command in a new Unix session. own is this process's state.
func (c command) start(own *protocol.ProcessState, stdin, output *os.File) (child, error) {
	if c.State != nil && !procstate.ShellSuffices(own, c.State) {
		var err error
		if c.Argv, err = procstate.Through(c.State, c.Argv); err != nil {
			return child{}, err
		}
	}
	if c.Terminal {
		return c.startInTerminal(stdin)
	}
	pidfd := -1
	pid, err := c.forkExec(stdin, output, newSessionAttr(&pidfd))
	if err != nil {
		return child{}, err
	}
	return child{ID: proc.Identify(pid), pidfd: pidfd, release: func() {}}, nil
}

func (c command) forkExec(stdin, output *os.File, sys *syscall.SysProcAttr) (pid int, err error) {
	files := []uintptr{stdin.Fd(), output.Fd(), output.Fd()}
	pid, err = syscall.ForkExec(c.Argv[0], c.Argv, &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Files: files, Sys: sys})
	if err != nil {
		return 0, &os.PathError{Op: "exec", Path: c.Argv[0], Err: err}
	}
	return pid, nil
}

// outcome waits for the child to exit, and returns how it did.
func (c child) outcome() codec.Outcome {
	if c.parent == nil {
		return outcomeOf(c.wait())
	}
	var outcome codec.Outcome
	if receive(c.parent, &outcome) != nil {
		return codec.Outcome{Cause: codec.Lost, Detail: "its parent process died, so its outcome is unknown; it was not run again"}
	}
	return outcome
}

// releaseAfter calls release once reaped is closed.
func (c child) releaseAfter(reaped <-chan struct{}) {
	<-reaped
	c.release()
}

// outcomeOf describes the result of waiting for a process.
func outcomeOf(status syscall.WaitStatus, err error) codec.Outcome {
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
		done, status, err = wait4(c.PID, options)
		return done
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

// wait4 retries an interrupted wait. done is false if WNOHANG found the process still running.
func wait4(pid, options int) (done bool, status syscall.WaitStatus, err error) {
	for {
		waited, err := syscall.Wait4(pid, &status, options, nil)
		if !errors.Is(err, syscall.EINTR) {
			return waited != 0, status, err
		}
	}
}
