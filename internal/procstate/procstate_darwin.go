package procstate

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
)

const resources = unix.RLIMIT_NOFILE + 1

// childOpenFiles asks a child, because Go raises its own soft limit on open
// files and gives the first one only to those. It is 0 if that fails.
var childOpenFiles = sync.OnceValue(func() uint64 {
	said, _ := exec.Command("/bin/sh", "-c", "ulimit -Sn").Output()
	limit, _ := strconv.ParseUint(strings.TrimSpace(string(said)), 10, 64)
	return limit
})

// inheritedOpenFiles returns the soft limit that a child would get, given this process's.
func inheritedOpenFiles(own uint64) uint64 {
	if limit := childOpenFiles(); limit != 0 {
		return limit
	}
	return own
}

// A umask can be read only by setting it, so that is done before the program makes files.
var umaskAtStart = func() int {
	umask := syscall.Umask(0o077)
	syscall.Umask(umask)
	return umask
}()

func readOwn(s *codec.ProcessState) {
	s.Umask = umaskAtStart
	s.Nice, _ = unix.Getpriority(unix.PRIO_PROCESS, 0)
	groups, _ := os.Getgroups()
	s.Rights = fmt.Sprint(os.Getgid(), groups)
}

func takeOnScheduling(*codec.ProcessState) {}

// ResetScheduling undoes a lowered priority, if this process may.
func ResetScheduling() {
	if nice, _ := unix.Getpriority(unix.PRIO_PROCESS, 0); nice > 0 {
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, 0)
	}
}

func thisProgram() (string, error) { return os.Executable() }
