package procstate

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/internal/protocol"
)

// setByShell are the resources whose soft limits ShellCommands sets.
var setByShell = []int{unix.RLIMIT_NOFILE, unix.RLIMIT_STACK, unix.RLIMIT_CORE, unix.RLIMIT_NPROC}

// ShellCommands returns built-in commands for the named POSIX shell. They set the
// umask and ignored signals of s, and the soft limits that often differ between callers.
func ShellCommands(s *protocol.ProcessState, shell string) string {
	soft := func(resource int, unit uint64) string {
		if limit := s.Limits[resource].Soft; limit != unix.RLIM_INFINITY {
			return strconv.FormatUint(limit/unit, 10)
		}
		return "unlimited"
	}
	block := uint64(512) // the unit of ulimit -c
	if shell == "bash" {
		block = 1024
	}
	var commands strings.Builder
	// The limit on processes is -u, but -p in dash. A limit that cannot be set is left as it is.
	fmt.Fprintf(&commands, "umask %03o; { ulimit -Sn %s; ulimit -Ss %s; ulimit -Sc %s; ulimit -Su %s || ulimit -Sp %[5]s; } 2>/dev/null || :; ",
		s.Umask&0o777, soft(unix.RLIMIT_NOFILE, 1), soft(unix.RLIMIT_STACK, 1024), soft(unix.RLIMIT_CORE, block), soft(unix.RLIMIT_NPROC, 1))
	for _, number := range s.Ignored {
		fmt.Fprintf(&commands, "trap '' %d; ", number)
	}
	return commands.String()
}
