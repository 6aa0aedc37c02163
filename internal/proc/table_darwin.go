package proc

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const zombieState = 5 // SZOMB in sys/proc.h

func fromKernel(k *unix.KinfoProc) info {
	return info{
		ID:     ID{PID: int(k.Proc.P_pid), Start: fmt.Sprintf("%d.%06d", k.Proc.P_starttime.Sec, k.Proc.P_starttime.Usec)},
		parent: int(k.Eproc.Ppid), group: int(k.Eproc.Pgid), zombie: k.Proc.P_stat == zombieState,
	}
}

func stat(pid int) (info, bool) {
	k, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || pid <= 0 {
		return info{}, false
	}
	return fromKernel(k), true
}

// environment has the arguments too, in front.
func environment(pid int) []byte {
	block, _ := unix.SysctlRaw("kern.procargs2", pid) // another user's is closed to us
	return block
}

func table() []info {
	rows, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	all := make([]info, len(rows))
	for i := range rows {
		all[i] = fromKernel(&rows[i])
		all[i].readEnvironment(environment(all[i].PID))
	}
	return all
}

// Executable returns a path that runs this program.
func Executable() (string, error) { return os.Executable() }
