package proc

import (
	"bytes"
	"os"
	"strconv"
	"strings"
)

// Suspended reports whether a signal or a debugger has stopped the process.
func (id ID) Suspended() bool {
	line, _ := os.ReadFile("/proc/" + strconv.Itoa(id.PID) + "/stat")
	fields := line[bytes.LastIndexByte(line, ')')+1:]
	return bytes.HasPrefix(bytes.ToUpper(fields), []byte(" T ")) && id.Alive()
}

func arguments(pid int) []string {
	line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
}

// sharesFiles reports whether a path means the same to a process as to this one.
func sharesFiles(pid int) bool {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	other, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/mnt")
	return own == other
}
