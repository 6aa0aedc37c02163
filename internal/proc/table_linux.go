package proc

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// Start times count from boot, so they name a process only with the boot's id.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
})

// readSmall returns the start of a file, or nothing. It is called for every job,
// and os.ReadFile takes twice the system calls.
func readSmall(path string) []byte {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = syscall.Close(fd) }()
	data := make([]byte, 512)
	n, _ := syscall.Read(fd, data)
	return data[:max(n, 0)]
}

func stat(pid int) (info, bool) {
	line := readSmall("/proc/" + strconv.Itoa(pid) + "/stat")
	// The fields follow the name, which may itself hold spaces and brackets.
	fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	const state, parent, group, threads, start = 0, 1, 2, 17, 19
	if len(fields) <= start {
		return info{}, false
	}
	p := info{ID: ID{PID: pid, Start: bootID() + "/" + fields[start]}}
	// The first thread shows as a zombie while the others are still running.
	p.zombie = fields[state] == "X" || fields[state] == "Z" && fields[threads] == "1"
	p.parent, _ = strconv.Atoi(fields[parent])
	p.group, _ = strconv.Atoi(fields[group])
	return p, true
}

func environment(pid int) []byte {
	block, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ") // another user's is closed to us
	return block
}

func table() []info {
	var all []info
	for _, pid := range allPIDs() {
		if p, ok := stat(pid); ok {
			p.readEnvironment(environment(pid))
			all = append(all, p)
		}
	}
	return all
}

// Executable returns a path that runs this program, even if its file is gone.
func Executable() (string, error) {
	path, err := os.Executable()
	if _, missing := os.Stat(path); err == nil && os.IsNotExist(missing) {
		return "/proc/" + strconv.Itoa(os.Getpid()) + "/exe", nil
	}
	return path, err
}
