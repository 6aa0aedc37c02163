package proc

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// startedSince returns a list of pids that includes every process started after
// root, which was started age ago.
//
// Linux hands out pids in increasing order. So for a short job it is enough to
// list those from root up to the latest, which spares reading all of /proc.
func startedSince(root int, age time.Duration) (pids []int) {
	const (
		maxAge   = time.Second // too short for the pids to wrap all the way around
		maxCount = 512         // with more than this, listing /proc is quicker
	)
	last := lastPID()
	if age >= maxAge || last < root || last-root > maxCount {
		return allPIDs()
	}
	for pid := root + 1; pid <= last; pid++ {
		pids = append(pids, pid)
	}
	return pids
}

// lastPID returns the most recently assigned pid, or 0 if that is unknown.
func lastPID() int {
	text, _ := os.ReadFile("/proc/loadavg")
	fields := strings.Fields(string(text))
	if len(fields) == 0 {
		return 0
	}
	pid, _ := strconv.Atoi(fields[len(fields)-1])
	return pid
}
