//go:build faults

package fault

import (
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// At kills this process if the point is armed. It first removes the point's file,
// so exactly one process dies, and its replacement gets past the point.
func At(p Point) {
	if dir := os.Getenv(DirVariable); dir != "" && os.Remove(filepath.Join(dir, string(p))) == nil {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

// Armed reports whether At would kill.
func Armed(p Point) bool { return exists(string(p)) }

// Disabled reports whether a test has disabled the guard.
func Disabled(g Guard) bool { return disabled[g] }

// Long returns d, which is too long for a test to wait, or a sixtieth of it with ShortWaits.
func Long(d time.Duration) time.Duration {
	if exists(ShortWaits) {
		return d / 60
	}
	return d
}

var disabled = map[Guard]bool{Deduplication: exists(string(Deduplication)), EpochFence: exists(string(EpochFence))}

func exists(name string) bool {
	dir := os.Getenv(DirVariable)
	if dir == "" {
		return false
	}
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}
