//go:build powercut

package integration

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// These tests mount a FUSE file system, so they need /dev/fuse and a mount namespace:
//
//	unshare --map-root-user --mount go test -tags powercut -run PowerCut ./integration

var (
	powerCuts    = flag.Int("powercut.cuts", 20, "cuts in the power cut run")
	powerCutSeed = flag.Uint64("powercut.seed", 1, "seed of the power cut run's choices")
)

// cutsPerHome is how many cuts a home goes through before it is checked, and a
// new one is begun. That way some cuts hit a home as it is being made.
const cutsPerHome = 10

func TestPowerCuts(t *testing.T) {
	t.Parallel()
	v := newVerdict()
	for n := range (*powerCuts + cutsPerHome - 1) / cutsPerHome {
		cutPowerRepeatedly(newMachine(t, uint64(n)), v)
	}
	t.Log(v)
	if len(v.faults) > 0 {
		t.Fail()
	}
}

func TestPowerCutRunNoticesAMissingSync(t *testing.T) {
	t.Parallel()
	for suffix, symptom := range map[string]struct{ kind, mention string }{
		"jobs.journal": {missing, ""},
		".md":          {wrong, ".md of"},
		".blk":         {repeated, "acknowledged: true"},
	} {
		t.Run(suffix, func(t *testing.T) {
			v := newVerdict()
			noticed := func() bool {
				return slices.ContainsFunc(v.faults[symptom.kind], func(fault string) bool { return strings.Contains(fault, symptom.mention) })
			}
			for n := uint64(0); n < 10 && !noticed(); n++ {
				m := newMachine(t, n)
				m.disk.onSync = func(path string) syncFate {
					if strings.HasSuffix(path, suffix) {
						return syncIgnored
					}
					return syncDone
				}
				load := newPowerLoad(m, v)
				m.disk.keepNothing = true
				load.runUntilCut(1200)
				load.finish()
			}
			t.Log(v)
			equal(t, noticed(), true)
		})
	}
}

func cutPowerRepeatedly(m *machine, v verdict) {
	load := newPowerLoad(m, v)
	for i := range cutsPerHome {
		changes := 3000
		if i < 2 || i == 6 { // these come while the home is being made, or is recovering
			changes = 150
		}
		load.runUntilCut(1 + m.random.IntN(changes))
	}
	load.finish()
}

func TestPowerCutSparesANewHomesFirstResult(t *testing.T) {
	t.Parallel()
	m := newMachine(t, 0)
	m.disk.keepNothing = true
	m.powerOn(0)
	m.ok("run", "echo consumed")
	id := m.finished("seq 9000")
	m.inbox("--peek", "--wait_ms", "60000")
	m.powerOff()
	m.powerOn(0)
	equal(t, reply[codec.JobList](m.world, "list").Total, 2)
	equal(t, jobsOf(m.inbox()), []string{id})
	contains(t, m.ok("read", "agent://"+id), "\n9000\n")
}

func TestPowerCutAfterAFailedSync(t *testing.T) {
	t.Parallel()
	m := newMachine(t, 0)
	m.powerOn(0)
	m.ok("up", "--max_jobs", "1")
	m.start("sleep 600")
	failed := m.disk.atNextSync("jobs.journal", syncFailed)
	var accepted []string
	for range 3 { // each fills sectors of its own
		accepted = append(accepted, m.start("true "+strings.Repeat("x", 2000)))
	}
	<-failed
	m.disk.keepNothing = true
	m.powerOff()
	m.powerOn(0)
	for _, id := range accepted {
		m.awaitEnd(id)
		equal(t, m.get(id).Status, codec.Completed)
	}
	lacks(t, m.ok("doctor"), "damaged")
}

// A queued job whose stop was answered, and then lost, would run after all.
func TestPowerCutComesBeforeAStopIsAnswered(t *testing.T) {
	t.Parallel()
	m := newMachine(t, 0)
	m.powerOn(0)
	m.ok("up", "--max_jobs", "1")
	m.start("sleep 600")
	queued := m.start("true")
	m.awaitQuiet()
	cut := m.disk.atNextSync("jobs.journal", syncCut)
	stop := m.spawn("stop", queued)
	<-cut
	select {
	case line := <-stop.lines:
		t.Errorf("it was answered with its sync unfinished: %s", line)
	case <-time.After(time.Second):
	}
	m.powerOff()
}

// The job has left its pool by then, so no runner will ever end it.
func TestPowerCutWhileAPoolJobIsWithdrawn(t *testing.T) {
	t.Parallel()
	m := newMachine(t, 0)
	m.disk.keepNothing = true
	m.powerOn(0)
	id := m.start("true", "--pool", "nobody")
	m.awaitQuiet()
	cut := m.disk.atNextSync("jobs.journal", syncCut)
	m.spawn("stop", id)
	<-cut
	m.powerOff()
	m.powerOn(0)
	equal(t, jobsOf(m.inbox("--wait_ms", "15000")), []string{id})
}

func TestPowerCutDiskIsUntouchedByReading(t *testing.T) {
	t.Parallel()
	m := newMachine(t, 0)
	m.powerOn(0)
	daemon := m.daemon("echo up; sleep 600", "--ready_log", "up").ID
	for _, query := range [][]string{
		{"list"}, {"list", "--status", "running"}, {"daemon", "list"}, {"daemon", "status", daemon}, {"get", "ID"}, {"result", "ID"}, {"output", "ID"},
		{"logs", "ID"}, {"why", "ID"}, {"read", "history://"}, {"session", "show"}, {"dead", "list"}, {"inbox", "--peek"}, {"status"},
	} {
		// What follows a job's end may still be being written, so some tries may be disturbed.
		// Each try comes after a change, which is when a query would have something to write.
		quiet := 0
		for try := 0; try < 10 && quiet < 2; try++ {
			id := reply[codec.StartReply](m.world, "start", "echo a change", "a change").ID
			m.awaitQuiet()
			before := m.disk.changeCount()
			m.ok(strings.Fields(strings.ReplaceAll(strings.Join(query, " "), "ID", id))...)
			if m.disk.changeCount() == before {
				quiet++
			}
		}
		if quiet < 2 {
			t.Errorf("%q writes or syncs", query)
		}
	}
}

// machine is a home on a disk whose power can be cut.
type machine struct {
	*world
	random *rand.Rand
	disk   *disk
	server *fuse.Server // nil while the power is off
}

func newMachine(t *testing.T, n uint64) *machine {
	t.Helper()
	dir := t.TempDir()
	w := &world{t: t, dir: dir, home: filepath.Join(dir, "disk", "home"), session: "alice", program: binary()}
	w.env = append(baseEnv(dir, w.home), "JOBCAR_SHELL=sh")
	check(t, os.Mkdir(w.path("disk"), 0o700))
	m := &machine{world: w, random: rand.New(rand.NewPCG(*powerCutSeed, n)), disk: newDiskWith(rand.New(rand.NewPCG(n, *powerCutSeed)), "project")}
	t.Cleanup(m.powerOff)
	return m
}

// powerOn mounts the disk. Its power fails at the given change, unless that is 0.
func (m *machine) powerOn(cutAt int) {
	m.t.Helper()
	m.disk.cutAt = cutAt
	var err error
	m.server, err = m.disk.mount(m.path("disk"))
	check(m.t, err)
}

// powerOff cuts the power if it has not failed yet, and kills every process of the machine.
func (m *machine) powerOff() {
	m.t.Helper()
	if m.server == nil {
		return
	}
	m.disk.cut()
	m.killAll()
	close(m.disk.released)
	eventually(m.t, "the machine's processes are gone", func() bool { return m.killAll() == 0 && m.server.Unmount() == nil })
	m.server = nil
	m.disk = m.disk.afterCut()
}

// killAll knows the machine's processes by their HOME, which is this test's own directory.
func (m *machine) killAll() (found int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // it may have gone
		if bytes.Contains(append([]byte{0}, env...), []byte("\x00HOME="+m.dir+"\x00")) {
			proc.Identify(pid).Signal(syscall.SIGKILL)
			found++
		}
	}
	return found
}

// awaitQuiet returns once the disk has not changed for longer than a store puts off a write.
func (m *machine) awaitQuiet() {
	eventually(m.t, "the disk is quiet", func() bool {
		before := m.disk.changeCount()
		think(m.t.Context(), 80*time.Millisecond)
		return m.disk.changeCount() == before
	})
}
