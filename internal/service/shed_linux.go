package service

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// shedProgram unmaps the pages of the program, most of which only its start has
// touched. Those that the service does use come back from the page cache.
func shedProgram() {
	maps, _ := os.ReadFile("/proc/self/smaps")
	var from, to, offset, inode uintptr
	var access, device string
	for line := range strings.Lines(string(maps)) {
		if name, value, _ := strings.Cut(line, " "); !strings.HasSuffix(name, ":") {
			inode = 0
			_, _ = fmt.Sscanf(line, "%x-%x %s %x %s %d", &from, &to, &access, &offset, &device, &inode)
		} else if name == "Anonymous:" && strings.TrimSpace(value) == "0 kB" && inode != 0 && (access == "r-xp" || access == "r--p") {
			// Nothing was or can be written there, so the file has it all.
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
		}
	}
}
