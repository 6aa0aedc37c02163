package confine

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/internal/proc"
)

// macOS has no public call that tells whether another process is in a sandbox, so
// these functions rely on the variables that harnesses set. A process can unset
// them. It is then stopped by the sandbox itself, which denies Unix sockets by default.

// Peer says how the process at the other end of conn is more confined than this
// one. It returns "" if it is not.
func Peer(conn net.Conn) string {
	getenv, err := peerEnvironment(conn)
	if err != nil {
		return "cannot be identified"
	}
	return compare(getenv, os.Getenv)
}

// Self says how this process is more confined than the one at the other end of
// conn. It returns "" if it is not, or if that one has ended.
func Self(conn net.Conn) string {
	getenv, err := peerEnvironment(conn)
	if err != nil {
		return ""
	}
	return compare(os.Getenv, getenv)
}

// compare says how the process with the environment inner is more confined than the one with outer.
func compare(inner, outer func(string) string) string {
	name := markedBy(inner)
	if name == "" || inner(ServeVariable) == "1" && outer(ServeVariable) == "1" {
		return ""
	}
	return "has " + name + " set"
}

func peerEnvironment(conn net.Conn) (getenv func(string) string, err error) {
	var pid int
	err = withDescriptor(conn, func(fd int) (err error) {
		pid, err = unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
		return err
	})
	env := proc.Environment(pid)
	return func(name string) string { return env[name] }, err
}

func sandbox() string {
	if name := markedBy(os.Getenv); name != "" {
		return name + " is set"
	}
	return ""
}
