//go:build slow

package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
)

// A block of the broker's stays for as long as any message in it does.
func TestRemovedResultLeavesABlockThatStays(t *testing.T) {
	w := newWorld(t, "JOBCAR_DEAD_RETENTION=3s")
	bob := w.as("bob").with("JOBCAR_DEAD_RETENTION=1h")
	blocks := home.Home(w.home).Broker().Dir
	first := bob.finished("echo first")
	w.ok("up", "--dead_retention", "3s")
	w.finished("echo hush-expired")
	second := bob.finished("echo second")
	w.finished("echo hush-expired")
	eventually(t, "the jobs have expired", func() bool { return reply[codec.JobList](w, "list").Total == 0 })

	// A consumed result goes when its session next sweeps, or here as it closes.
	bob.ok("run", `jobcar run 'echo hush-$((6*7))' >/dev/null`)
	eventually(t, "the consumed result is erased", func() bool { return len(tracesOf(t, blocks, "hush-42")) == 0 })

	w.ok("down")
	equal(t, tracesOf(t, blocks, "hush-expired"), nil)
	third := bob.finished("echo third")
	bob.receives(first, second, third)
	lacks(t, readFile(t, home.Home(w.home).Broker().Path("log")), "WARN", "ERROR")
}

func TestExpiredJobLeavesNoTrace(t *testing.T) {
	w := newWorld(t, "JOBCAR_DEAD_RETENTION=3s")
	w.ok("run", "echo kept") // consumed, so it stays for a day
	var last string
	for range 8 {
		last = w.finished("echo hush-expired # " + strings.Repeat("x", 60_000))
	}
	w.ok("list")
	eventually(t, "the jobs have expired", func() bool { return reply[codec.JobList](w, "list").Total == 1 })
	dir := w.sessionDir()
	eventually(t, "no file has their output", func() bool { return len(tracesOf(t, w.home, "hush-expired")) == 0 })
	eventually(t, "the session has no trace of them", func() bool { return len(tracesOf(t, string(dir), last)) == 0 })
	for _, name := range []string{"jobs.db", "jobs.journal", "keeper.journal"} {
		eventually(t, name+" is small again", func() bool {
			stat, err := os.Stat(dir.File(name))
			return err == nil && stat.Size() <= 128<<10
		})
	}
}
