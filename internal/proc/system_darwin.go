package proc

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Process states, from sys/proc.h.
const (
	stoppedState = 4 // SSTOP
	zombieState  = 5 // SZOMB
)

func fromKernel(k *unix.KinfoProc) info {
	started := k.Proc.P_starttime
	return info{
		ID:        ID{PID: int(k.Proc.P_pid), Start: fmt.Sprintf("%d.%06d", started.Sec, started.Usec)},
		parent:    int(k.Eproc.Ppid),
		group:     int(k.Eproc.Pgid),
		zombie:    k.Proc.P_stat == zombieState,
		suspended: k.Proc.P_stat == stoppedState,
	}
}

// stat returns a process's row, without its markers.
func stat(pid int) (info, bool) {
	k, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || pid <= 0 {
		return info{}, false
	}
	return fromKernel(k), true
}

// environment returns nothing for a process that has gone, or that is another
// user's. It includes the arguments, because a process that sets its title can
// blur the boundary between the two.
func environment(pid int) []string {
	block, _ := unix.SysctlRaw("kern.procargs2", pid)
	return strings.Split(string(block), "\x00")
}

// table returns every process, with its markers.
func table() []info {
	rows, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	all := make([]info, len(rows))
	for i := range rows {
		all[i] = fromKernel(&rows[i])
		all[i].readMarkers()
	}
	return all
}

// readInvocation parses kern.procargs2: the number of arguments, the program's
// path, padding, the arguments, and the environment up to an empty string.
func readInvocation(pid int) (Invocation, error) {
	const countBytes = 4
	block, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil {
		return Invocation{}, err
	}
	if len(block) < countBytes {
		return Invocation{}, fmt.Errorf("process %d has no arguments", pid)
	}
	count := int(binary.NativeEndian.Uint32(block))
	program, rest, _ := strings.Cut(string(block[countBytes:]), "\x00")
	texts := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00")
	count = min(count, len(texts))
	env := texts[count:]
	if end := slices.Index(env, ""); end >= 0 {
		env = env[:end]
	}
	return Invocation{Program: program, Args: texts[:count], Env: env}, nil
}

// sharesMounts reports whether a path means the same to a process as to this one.
// macOS has no mount namespaces.
func sharesMounts(int) bool { return true }

// Executable returns a path that runs this program.
func Executable() (string, error) { return os.Executable() }
