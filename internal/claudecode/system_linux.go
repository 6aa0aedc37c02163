package claudecode

import "golang.org/x/sys/unix"

var managedSettings = []string{"/etc/claude-code/managed-settings.json", "/etc/claude-code/managed-settings.d/*.json"}

func peerPID(socket int) (int, error) {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}
