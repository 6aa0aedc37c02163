package integration

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// at returns the world with its home at another path, which is shut down with the test.
func (w *world) at(name string) *world {
	other := w.with("JOBCAR_HOME=" + w.path(name))
	other.home = w.path(name)
	w.t.Cleanup(func() { other.ok("down") })
	return other
}

// everything returns the services, and the process of a new job that runs on.
func (w *world) everything() []proc.ID {
	w.t.Helper()
	g := w.gate()
	id := w.start(g.wait())
	g.reached()
	var job codec.Job
	eventually(w.t, "the job has a pid", func() bool {
		job = w.get(id)
		return job.PID != nil
	})
	return []proc.ID{w.service("broker"), w.service("sidecar"), w.service("keeper"), proc.Identify(*job.PID)}
}

func allAlive(processes []proc.ID) bool {
	return !slices.ContainsFunc(processes, func(p proc.ID) bool { return !p.Alive() })
}

func TestACopiedHomeLeavesTheOriginalsServicesAlone(t *testing.T) {
	w := newWorld(t)
	w.ok("up")
	original := []proc.ID{w.service("broker"), w.service("sidecar"), w.service("keeper")}
	address := w.operator()
	copied := w.at("copy")
	check(t, exec.Command("cp", "-a", w.home, copied.home).Run())

	equal(t, reply[status](copied, "status"), status{"broker": nil, "sidecar": nil, "keeper": nil})
	copied.ok("down")
	equal(t, allAlive(original), true)

	// Clients of the original must not reach the copy, even when the original is down.
	w.ok("down")
	other := copied.operator()
	lacks(t, other["NATS_URL"], address["NATS_URL"])
	_, err := nats.Connect(other["NATS_URL"], nats.UserInfo(address["NATS_USER"], address["NATS_PASSWORD"]))
	equal(t, errors.Is(err, nats.ErrAuthorization), true)
}

func TestDownEndsWhatARemovedHomeRan(t *testing.T) {
	w := newWorld(t)
	running := w.everything()
	check(t, os.Rename(w.home, w.path("doomed"))) // in one step, as the services may still write
	check(t, os.RemoveAll(w.path("doomed")))
	w.ok("down")
	equal(t, slices.ContainsFunc(running, proc.ID.Alive), false)
	_, err := os.Stat(w.home)
	equal(t, errors.Is(err, os.ErrNotExist), true)
}

func TestANewHomeTakesThePlaceOfARemovedOne(t *testing.T) {
	w := newWorld(t)
	running := w.everything()
	check(t, os.Rename(w.home, w.path("old")))
	equal(t, w.receives(w.finished("echo new")).Results[0].Result, "new\n")
	eventually(t, "the old services leave", func() bool { return !slices.ContainsFunc(running, proc.ID.Alive) })
	equal(t, reply[codec.JobList](w, "list").Total, 1)
}

func TestAMovedHomeWorksWhereItIs(t *testing.T) {
	w := newWorld(t)
	pending := w.finished("echo before")
	moved := w.at("moved")
	check(t, os.Rename(w.home, moved.home))
	equal(t, *reply[codec.StartReply](moved, "start", "echo after", "x").OutputTail, "after\n")
	equal(t, moved.receives(pending).Results[0].Result, "before\n")
	equal(t, servicesOf(w), map[string]int{})
}

func TestAnExistingFolderIsLeftAsItIs(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_DISK=8MiB")
	check(t, errors.Join(os.Mkdir(w.home, 0o700), os.Chmod(w.home, 0o755)))
	check(t, os.WriteFile(filepath.Join(w.home, "mine"), make([]byte, 16<<20), 0o600)) // not jobcar's to count
	w.receives(w.finished("echo private"))
	modeOf := func(path string) os.FileMode {
		stat, err := os.Stat(path)
		check(t, err)
		return stat.Mode().Perm()
	}
	equal(t, modeOf(w.home), 0o755)
	entries, err := os.ReadDir(w.home)
	check(t, err)
	for _, entry := range entries {
		equal(t, modeOf(filepath.Join(w.home, entry.Name()))&0o077, 0)
	}

	check(t, errors.Join(os.Mkdir(w.path("shared"), 0o700), os.Chmod(w.path("shared"), 0o777)))
	w.fails(codec.PermissionDenied, "shared", "list", "--home", w.path("shared"))
	equal(t, modeOf(w.path("shared")), 0o777)
	check(t, os.MkdirAll(w.path("project/retired"), 0o700))
	w.fails(codec.InvalidArgument, "is not jobcar's", "list", "--home", w.path("project"))
}

func TestServeSaysThatItsHomeHasGone(t *testing.T) {
	w := newWorld(t)
	server := w.spawn("serve")
	server.line()
	check(t, os.Rename(w.home, w.path("elsewhere")))
	w.ok("down")
	wantFailure(t, server.line(), codec.Unavailable, "removed, moved or replaced")
	equal(t, server.exitStatus(), 1)
}
