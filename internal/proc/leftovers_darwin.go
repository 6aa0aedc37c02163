package proc

import (
	"time"

	"golang.org/x/sys/unix"
)

// startedSince returns every pid, which includes those started after a job's root.
func startedSince(int, time.Duration) (pids []int) {
	rows, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range rows {
		pids = append(pids, int(rows[i].Proc.P_pid))
	}
	return pids
}
