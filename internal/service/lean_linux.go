package service

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	shedEvery = 20 * time.Second
	// idleProgram is more of the program than an idle service touches.
	idleProgram = 7 << 20
)

// keepLean unmaps the program's pages whenever work has mapped many. The kernel
// maps far more than is touched, and they come back from the page cache.
func keepLean() {
	program := sync.OnceValue(unwrittenMappings)
	for range time.Tick(shedEvery) {
		var size, resident, fromFiles int
		usage, _ := os.ReadFile("/proc/self/statm")
		if _, _ = fmt.Sscan(string(usage), &size, &resident, &fromFiles); fromFiles*os.Getpagesize() > idleProgram {
			for _, m := range program() {
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.from, m.to-m.from, unix.MADV_DONTNEED)
			}
		}
	}
}

type mapping struct{ from, to uintptr }

// unwrittenMappings returns the program's code and constants. It leaves out what
// a loader has relocated, of which the file has no copy.
func unwrittenMappings() (found []mapping) {
	maps, _ := os.ReadFile("/proc/self/smaps")
	var m mapping
	var access string
	var offset, major, minor, inode, program uint64
	for line := range strings.Lines(string(maps)) {
		if name, value, _ := strings.Cut(line, " "); !strings.HasSuffix(name, ":") {
			inode = 0
			_, _ = fmt.Sscanf(line, "%x-%x %s %x %x:%x %d", &m.from, &m.to, &access, &offset, &major, &minor, &inode)
			program = cmp.Or(program, inode) // which is mapped first
		} else if name == "Anonymous:" && strings.TrimSpace(value) == "0 kB" && inode != 0 && inode == program && (access == "r-xp" || access == "r--p") {
			found = append(found, m)
		}
	}
	return found
}
