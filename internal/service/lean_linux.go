package service

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	collectEvery = 20 * time.Second
	// idleGarbage is the growth that is worth a collection.
	idleGarbage = 8 << 20
	// idleProgram is more of the program than an idle service touches.
	idleProgram = 7 << 20
)

// unmapEvery is long for the roles of which a machine may have thousands. The
// next job maps its pages again, and waits for all who share them.
var unmapEvery = map[Role]time.Duration{Sidecar: 10 * time.Minute, Keeper: 10 * time.Minute, Broker: collectEvery}

// keepLean gives back the memory that work has left resident: garbage, and the
// program's pages. The kernel maps far more of those than are touched, most of
// them only for starting, and they come back from the page cache.
func keepLean(role Role) {
	program := unwrittenMappings()
	settled := 0
	unmap := func() {
		if _, fromFiles := resident(); fromFiles > idleProgram {
			for _, m := range program {
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.from, m.to-m.from, unix.MADV_DONTNEED)
			}
		}
	}
	unmap()
	for collections, unmappings := time.Tick(collectEvery), time.Tick(unmapEvery[role]); ; {
		select {
		case <-unmappings:
			unmap()
		case <-collections:
			own, _ := resident()
			if own > settled+idleGarbage {
				debug.FreeOSMemory()
				settled, _ = resident()
			} else {
				settled = min(settled, own)
			}
		}
	}
}

func resident() (own, fromFiles int) {
	var size, all int
	pages, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(pages), &size, &all, &fromFiles)
	return (all - fromFiles) * os.Getpagesize(), fromFiles * os.Getpagesize()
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
