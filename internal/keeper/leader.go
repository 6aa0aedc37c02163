package keeper

import (
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

// When the leader of a terminal's session exits, the kernel hangs up the terminal's
// processes. If that leader were the job's shell, its exit would kill a filter such
// as `exec > >(tee log)` before the filter had printed.
//
// So a job with a terminal gets a session leader of its own, which is this program,
// run again. The leader starts and reaps the job's process, with the same messages
// as a spawner. It then stays until it is killed, which hangs up the terminal.

const (
	// leaderFlag is this program's only argument when it runs as a session leader.
	leaderFlag = "--jobcar-session-leader"
	// leaderSocketFD is the leader's connection to its parent. Its stdin is the terminal.
	leaderSocketFD = 3
)

func init() {
	if len(os.Args) != 2 || os.Args[1] != leaderFlag {
		return
	}
	_ = os.Chdir("/") // so as not to keep a directory busy
	if err := serveLeader(); err != nil {
		fmt.Fprintln(os.Stderr, "a terminal's session leader failed:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// startInTerminal starts a session leader for the terminal, and has that start the command.
func (c command) startInTerminal(terminal *os.File) (child, error) {
	conn, leaderEnd, err := socketPair()
	if err != nil {
		return child{}, err
	}
	leader, err := startLeader(terminal, leaderEnd)
	closeFiles(leaderEnd)
	if err != nil {
		_ = conn.Close()
		return child{}, err
	}
	return c.delegate(conn, sync.OnceFunc(func() {
		_ = conn.Close()
		_ = syscall.Kill(leader, syscall.SIGKILL) // it has not been reaped, so the pid is still its own
		_, _, _ = wait4(leader, 0)
	}))
}

func startLeader(terminal, socket *os.File) (pid int, err error) {
	program, err := procstate.ThisProgram()
	if err != nil {
		return 0, err
	}
	// The leader gets the directory and environment that this process started with.
	// Those mark it as a service, so it never counts as one of the job's processes.
	return syscall.ForkExec(program, []string{os.Args[0], leaderFlag}, &syscall.ProcAttr{
		Dir:   service.InitialDir(),
		Env:   os.Environ(),
		Files: []uintptr{terminal.Fd(), uintptr(syscall.Stdout), uintptr(syscall.Stderr), socket.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: true},
	})
}

// socketPair returns a connection, and its other end as a file for a child.
func socketPair() (*wire.Conn, *os.File, error) {
	syscall.ForkLock.RLock() // so that no job inherits them before they are marked close-on-exec
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	other := os.NewFile(uintptr(fds[1]), "socket")
	conn, err := connFromFD(fds[0])
	if err != nil {
		closeFiles(other)
		return nil, nil, err
	}
	return conn, other, nil
}

// connFromFD turns a socket's descriptor into a connection, and closes the descriptor.
func connFromFD(fd int) (*wire.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer closeFiles(file)
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return wire.New(conn), nil
}

// serveLeader is the main function of a session leader. It leaves SIGHUP uncaught,
// so if the keeper dies and the terminal closes, the hangup reaches the job.
func serveLeader() error {
	catchSignals()
	conn, err := connFromFD(leaderSocketFD)
	if err != nil {
		return err
	}
	var c command
	if err := receive(conn, &c); err != nil {
		return err
	}
	pid, err := c.forkExec(os.Stdin, os.Stdin, &syscall.SysProcAttr{Foreground: true, Ctty: syscall.Stdin})
	closeFiles(os.Stdin) // or the terminal's output would never end
	if err != nil {
		return conn.Send(wire.Frame{Body: marshal.Pack(spawnReply{Error: err.Error()})})
	}
	return reportProcess(conn, proc.Identify(pid), func() codec.Outcome { return outcomeOf(waitResuming(pid)) })
}

// waitResuming reaps a terminal's foreground process. If Ctrl-Z suspends it, it is
// resumed at once, because there is no shell in which the user could type `fg`.
func waitResuming(pid int) (syscall.WaitStatus, error) {
	for {
		_, status, err := wait4(pid, syscall.WUNTRACED)
		if err != nil || status.Exited() || status.Signaled() {
			return status, err
		}
		if status.StopSignal() == syscall.SIGTSTP {
			_ = syscall.Kill(-pid, syscall.SIGCONT)
		}
	}
}

// hangUp ends the terminal session of a job whose main process has exited by itself.
// First it waits for output that the job's other processes may still be writing.
func (j *job) hangUp(process child, began time.Time) {
	if j.spawn.PTY && proc.HasLeftovers(j.processes(process.ID), time.Since(began), j.keeper.isRoot) {
		j.output.awaitEOF()
	}
	process.release()
}
