package confine

import (
	"errors"
	"net"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Peer says how the process at the other end of conn is more confined than this
// one. It returns "" if it is not. A peer that cannot be examined counts as confined.
func Peer(conn net.Conn) string {
	how, err := compareWithPeer(conn, "is in another container", func(fd int, peer process) (string, error) {
		return peer.confinedBeyond(self()), checkPeerLives(fd)
	})
	if err != nil {
		return "cannot be identified"
	}
	return how
}

// Self says how this process is more confined than the one at the other end of
// conn. It returns "" if it is not, or if that one has ended.
func Self(conn net.Conn) string {
	how, err := compareWithPeer(conn, "has a pid namespace of its own", func(_ int, peer process) (string, error) {
		how := self().confinedBeyond(peer)
		_, ended := os.Stat(peer.path("net/dev")) // a process that is ending has left its namespaces
		return how, ended
	})
	if err != nil {
		return ""
	}
	return how
}

// compareWithPeer examines the process at the other end of conn, and returns what
// compare says of it. It returns ifHidden for one outside this pid namespace.
func compareWithPeer(conn net.Conn, ifHidden string, compare func(fd int, peer process) (string, error)) (how string, err error) {
	err = withDescriptor(conn, func(fd int) error {
		pid, err := peerPID(fd)
		if err != nil {
			return err
		}
		if pid == 0 {
			how = ifHidden
			return nil
		}
		peer, err := examine(strconv.Itoa(pid))
		if err != nil {
			return err
		}
		how, err = compare(fd, peer)
		return err
	})
	return how, err
}

// peerPID returns 0 for a peer that is not in this pid namespace, nor in one below it.
func peerPID(fd int) (int, error) {
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(credentials.Pid), nil
}

// checkPeerLives fails if the peer has exited. It could have passed the socket to a
// child, and its pid could now be an unconfined process's. Linux before 6.5 cannot tell.
func checkPeerLives(fd int) error {
	pidfd, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) {
		return err
	} else if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(pidfd) }()
	if err := unix.PidfdSendSignal(pidfd, 0, nil, 0); errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// sandboxPrograms are the programs with which harnesses confine a command.
var sandboxPrograms = []string{"bwrap", "apply-seccomp", "codex-linux-sandbox"}

// sandbox returns the evidence that this process is in a sandbox, or "". A container
// or a hardened systemd unit does not count, because it lasts as long as its processes.
func sandbox() string {
	own := self()
	if !own.noNewPrivileges { // every unprivileged sandbox needs it
		return ""
	}
	if name := markedBy(os.Getenv); name != "" {
		return name + " is set"
	}
	if _, err := os.Stat("/.flatpak-info"); err == nil {
		return "" // a container, although bwrap makes it
	}
	// Walk up to the first ancestor that is outside the restrictions, and compare with that.
	for pid := own.parent; pid != "0"; {
		ancestor, err := examine(pid)
		switch {
		case err != nil, ancestor.name == "systemd":
			return ""
		case slices.Contains(sandboxPrograms, ancestor.calledAs()):
			return "it runs under " + ancestor.calledAs()
		case !ancestor.noNewPrivileges:
			if how := own.isolatedFrom(ancestor); how != "" {
				return "it " + how
			}
			return ""
		}
		pid = ancestor.parent
	}
	return ""
}
