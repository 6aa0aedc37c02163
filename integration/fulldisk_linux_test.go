//go:build fulldisk

package integration

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// TestFullDisk mounts a small file system, so it needs a mount namespace:
//
//	unshare --map-root-user --mount go test -tags fulldisk -run FullDisk ./integration
func TestFullDisk(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	disk := filepath.Join(dir, "disk")
	check(t, errors.Join(os.Mkdir(disk, 0o700), syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=8m")))
	t.Cleanup(func() { check(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	w := worldAt(t, dir, filepath.Join(disk, "home"))
	filler := filepath.Join(disk, "filler")
	t.Cleanup(func() { _ = os.Remove(filler) })

	w.ok("run", "true")
	g := w.gate()
	before := w.finished("echo before")
	across := w.start(g.wait() + "; seq 100000; exit 7")
	open := g.reached()
	w.inbox("--peek")
	equal(t, errors.Is(os.WriteFile(filler, make([]byte, 8<<20), 0o600), syscall.ENOSPC), true)

	w.fails(codec.ResourceExhausted, "disk is full", "start", "--background=true", "touch ran", "refused")
	open()
	w.awaitEnd(across)
	equal(t, reply[codec.JobList](w, "list").Total, 3)
	contains(t, w.diagnose(), "disk: ")

	// What is acknowledged on a full disk counts, and what is not comes again.
	_, _ = w.try("inbox", "--transcript", "t")
	w.kill("sidecar", "broker")
	check(t, os.Remove(filler))
	after := w.start("echo after")
	results := w.drain()
	equal(t, jobsOf(codec.Batch{Results: results}), []string{before, across, after})
	equal(t, *results[1].ExitCode, 7)
	contains(t, *results[1].Detail, "could not be stored", "no space")

	// It also recovers with nothing restarted by hand.
	w.start(g.wait())
	open = g.reached()
	equal(t, errors.Is(os.WriteFile(filler, make([]byte, 8<<20), 0o600), syscall.ENOSPC), true)
	open()
	for range 20 { // until a write has needed a new block, and failed
		if _, err := w.try("session", "new", "--conversation", codec.RandomToken()); err != nil {
			break
		}
	}
	check(t, os.Remove(filler))
	w.ok("session", "new")
	w.ok("run", "true")
	equal(t, len(w.dead()), 1)
}
