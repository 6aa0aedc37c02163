package procstate

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/internal/protocol"
)

const resources = unix.RLIMIT_NOFILE + 1

// A umask can be read only by setting it, so that is done before the program creates any files.
var umaskAtStart = func() int {
	umask := syscall.Umask(0o077)
	syscall.Umask(umask)
	return umask
}()

func readOwn(s *protocol.ProcessState) {
	s.Umask = umaskAtStart
	s.Nice, _ = unix.Getpriority(unix.PRIO_PROCESS, 0)
	groups, _ := os.Getgroups()
	s.Rights = fmt.Sprint(os.Getgid(), groups)
}

func applyScheduling(*protocol.ProcessState) {}

// ResetScheduling restores the normal priority, if that is permitted.
func ResetScheduling() {
	if nice, _ := unix.Getpriority(unix.PRIO_PROCESS, 0); nice > 0 {
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, 0)
	}
}

// ThisProgram returns a path that runs this program.
func ThisProgram() (string, error) { return os.Executable() }
