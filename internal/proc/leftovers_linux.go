package proc

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// startedSince returns at least the pids that were given out after root, age ago.
func startedSince(root int, age time.Duration) (pids []int) {
	// Pids count up, and cannot go all the way round so quickly.
	const tooSoonToWrap, fewPIDs = time.Second, 512
	if last := lastPID(); age < tooSoonToWrap && last >= root && last-root <= fewPIDs {
		for pid := root + 1; pid <= last; pid++ {
			pids = append(pids, pid)
		}
		return pids
	}
	return allPIDs()
}

// lastPID returns the pid that was given out last, or 0.
func lastPID() int {
	fields := strings.Fields(string(readSmall("/proc/loadavg")))
	if len(fields) == 0 {
		return 0
	}
	pid, _ := strconv.Atoi(fields[len(fields)-1])
	return pid
}

func allPIDs() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}
