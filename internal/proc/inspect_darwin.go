package proc

import (
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"
)

const stoppedState = 4 // SSTOP in sys/proc.h

// Suspended reports whether a signal or a debugger has stopped the process.
func (id ID) Suspended() bool {
	k, err := unix.SysctlKinfoProc("kern.proc.pid", id.PID)
	return err == nil && k.Proc.P_stat == stoppedState && id.Alive()
}

// arguments reads kern.procargs2: their count, the program's path, padding, and then each.
func arguments(pid int) []string {
	const countSize = 4
	block := environment(pid)
	if len(block) < countSize {
		return nil
	}
	count := int(binary.NativeEndian.Uint32(block))
	_, rest, _ := strings.Cut(string(block[countSize:]), "\x00")
	words := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00")
	return words[:min(count, len(words))]
}

// sharesFiles reports whether a path means the same to a process as to this one.
func sharesFiles(int) bool { return true }
