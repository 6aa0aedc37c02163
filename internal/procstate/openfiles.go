package procstate

import (
	"os/exec"
	"strconv"
	"strings"
	"sync"
)

// lastAsked caches the latest result of inheritedOpenFiles.
var lastAsked struct {
	mu             sync.Mutex
	own, inherited uint64
}

// inheritedOpenFiles returns the soft limit on open files that a child would get,
// given this process's own. The two can differ: Go raises its own limit at
// start-up, and restores the original for children. It has no call that returns
// the original, so this asks a child.
func inheritedOpenFiles(own uint64) uint64 {
	lastAsked.mu.Lock()
	defer lastAsked.mu.Unlock()
	if lastAsked.own == own {
		return lastAsked.inherited
	}
	printed, _ := exec.Command("/bin/sh", "-c", "ulimit -Sn").Output() // a failure prints no number
	inherited, err := strconv.ParseUint(strings.TrimSpace(string(printed)), 10, 64)
	if err != nil {
		inherited = own
	}
	lastAsked.own = own
	lastAsked.inherited = inherited
	return inherited
}
