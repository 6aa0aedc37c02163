package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// tree is a command whose processes leave its group and its session, and write their pids.
const tree = `note='echo $$ >>pids; exec sleep 600'
sh -c "$note" & detach sh -c "$note" & (detach sh -c "$note" &); (trap '' TERM; sh -c "$note") & wait`

func (w *world) treeProcesses() (all []proc.ID) {
	w.t.Helper()
	var pids []byte
	eventually(w.t, "the tree has grown", func() bool {
		pids, _ = os.ReadFile(w.path("pids"))
		return strings.Count(string(pids), "\n") == 4
	})
	for _, text := range strings.Fields(string(pids)) {
		pid, _ := strconv.Atoi(text)
		p := proc.Identify(pid)
		all = append(all, p)
		w.t.Cleanup(func() { p.Signal(syscall.SIGKILL) })
	}
	return all
}

func noneAlive(t *testing.T, processes []proc.ID) {
	t.Helper()
	for i, p := range processes {
		if p.Alive() {
			t.Errorf("process %d, pid %d, is left", i, p.PID)
		}
	}
}

func TestStopAndTimeoutEndTheWholeTree(t *testing.T) {
	for cause, flags := range map[codec.Cause][]string{codec.Stopped: nil, codec.Timeout: {"--max_duration_ms", "3000"}} {
		t.Run(string(cause), func(t *testing.T) {
			w := newWorld(t, "JOBCAR_STOP_GRACE=300ms")
			id := w.start(tree, flags...)
			processes := w.treeProcesses()
			if cause == codec.Stopped {
				equal(t, reply[codec.StopReply](w, "stop", id).Job.Status, codec.Cancelled)
				noneAlive(t, processes)
			}
			equal(t, w.receives(id).Results[0].Cause, cause)
			noneAlive(t, processes)
		})
	}
}

func TestKeeperDeathGivesOneLostResult(t *testing.T) {
	for _, victims := range [][]string{{"keeper"}, {"keeper", "sidecar", "broker"}} {
		t.Run(strings.Join(victims, "+"), func(t *testing.T) {
			w := newWorld(t, "JOBCAR_STOP_GRACE=300ms", "JOBCAR_MAX_JOBS=1")
			id := w.start("echo x >>ran; echo so far; " + tree)
			queued := w.start(`printf "$KEPT"`, "--env", "KEPT=yes")
			processes := w.treeProcesses()
			eventually(t, "the output is stored", func() bool { return w.ok("logs", id) != "" })
			w.kill(victims...)
			equal(t, reply[codec.WaitReply](w, "wait", queued).Result.Result, "yes")
			r := w.receives(id).Results[0]
			equal(t, []any{r.Status, r.Cause, r.Result, readFile(t, w.path("ran"))}, []any{codec.Failed, codec.Lost, "so far\n", "x\n"})
			noneAlive(t, processes)
			w.ok("down")
			w.inboxIsEmpty()
		})
	}
}

func TestDownEndsWhatACrashLeft(t *testing.T) {
	w := newWorld(t, "JOBCAR_STOP_GRACE=300ms")
	w.ok("up")
	w.start(tree)
	processes := w.treeProcesses()
	w.kill("keeper", "sidecar", "broker")
	w.ok("down")
	noneAlive(t, processes)
}

func TestLeftoverProcessDoesNotDelayTheResult(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	job := reply[codec.StartReply](w, "start", fmt.Sprintf(`detach sh -c "%s; echo late" & echo hi`, g.wait()), "leave one")
	equal(t, []any{job.Status, *job.OutputTail}, []any{codec.Completed, "hi\n"})
	contains(t, *job.Detail, "still running")
	g.open()
	eventually(t, "its output drains", func() bool { return w.ok("logs", job.ID) == "hi\nlate\n" })
}

func TestStopSparesJobcarsOwnServices(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	id := w.start("jobcar --session other up; " + g.wait())
	g.reached()
	other := w.as("other").service("sidecar")
	w.ok("stop", id)
	equal(t, other.Alive(), true)
}

func TestSpawnFailure(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=1")
	g := w.gate()
	check(t, os.Mkdir(w.path("soon-gone"), 0o700))
	w.start(g.wait())
	id := w.start("true", "--working_dir", "soon-gone")
	check(t, os.Remove(w.path("soon-gone")))
	g.open()
	job := reply[codec.WaitReply](w, "wait", id).Job
	equal(t, []any{job.Status, *job.Cause}, []any{codec.Failed, codec.SpawnFailed})
	contains(t, *job.Detail, "soon-gone")
}
