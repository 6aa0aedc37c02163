package integration

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/proc"
)

// foreground runs a job, and returns it with its output.
func (w *world) foreground(command string, flags ...string) (codec.Job, string) {
	w.t.Helper()
	started := reply[codec.StartReply](w, append([]string{"start", "--command", command, "--description", "a test job"}, flags...)...)
	return started.Job, codec.OrZero(started.OutputTail)
}

// processFromFile returns the process whose pid a job writes to the file. It ends with the test.
func (w *world) processFromFile(file string) proc.ID {
	w.t.Helper()
	var pid int
	eventually(w.t, "a job notes a pid", func() bool {
		text, _ := os.ReadFile(w.path(file))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	})
	p := proc.Identify(pid)
	w.t.Cleanup(func() { p.Signal(syscall.SIGKILL) })
	return p
}

func TestSignalsToTheParentReachNoOtherJob(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	other := w.start(g.wait())
	finish := g.reached()
	keeper := w.service("keeper")
	job, _ := w.foreground("for signal in TERM INT HUP QUIT ABRT SEGV USR1 TSTP ALRM; do kill -$signal $PPID; done; kill 0")
	equal(t, job.Signal, new("SIGTERM"))
	_, output := w.foreground("echo later")
	equal(t, []any{output, w.service("keeper")}, []any{"later\n", keeper})
	finish()
	equal(t, w.receives(other).Results[0].Status, codec.Completed)
}

func TestShutdownOfTheSystemEndsTheKeeper(t *testing.T) {
	w := newWorld(t)
	w.daemon("echo up; exec sleep 600", "--restart", "always", "--ready_log", "up")
	keeper := w.service("keeper")
	sidecar := w.service("sidecar")
	keeper.Signal(syscall.SIGTERM)
	sidecar.Signal(syscall.SIGTERM)
	eventually(t, "both have left", func() bool { return !keeper.Alive() && !sidecar.Alive() })
}

func TestCopyOfAHomeSignalsNoJobOfTheOriginal(t *testing.T) {
	w := newWorld(t, "JOBCAR_STOP_GRACE=300ms")
	running := w.start("echo $$ >job; exec sleep 600")
	d := w.daemon("echo $$ >daemon; echo up; exec sleep 600", "--ready_log", "up")
	processes := []proc.ID{w.processFromFile("job"), w.processFromFile("daemon")}
	w.finished("true") // whose start has synced the pids
	dir := t.TempDir()
	_ = exec.Command("cp", "-a", w.home, dir+"/copy").Run() // some systems' cp fails on the sockets
	copied := worldAt(t, dir, dir+"/copy", "JOBCAR_STOP_GRACE=300ms")
	equal(t, *reply[codec.WaitReply](copied, "wait", running).Job.Cause, codec.Lost)
	copied.awaitEnd(d.ID)
	copied.ok("daemon", "restart", d.ID)
	copied.ok("daemon", "stop", d.ID)
	equal(t, []bool{processes[0].Alive(), processes[1].Alive()}, []bool{true, true})
}

func TestOutputOnItsWayIsInTheResult(t *testing.T) {
	w := newWorld(t)
	for _, filter := range []string{"tee build.log", "sleep 0.2; cat"} {
		job, output := w.foreground("exec > >(" + filter + ") 2>&1; echo 'it broke'; exit 1")
		equal(t, []any{output, *job.ExitCode, codec.OrZero(job.Detail)}, []any{"it broke\n", 1, ""})
	}
	d := w.daemon("exec > >(sleep 0.2; cat) 2>&1; echo 'it broke'; exit 1")
	equal(t, w.receivesNotices(d.ID, codec.DaemonExited)[0].Result, "it broke\n")

	job, _ := w.foreground("while echo more; do sleep 0.1; done & echo $! >talker")
	w.processFromFile("talker")
	contains(t, codec.OrZero(job.Detail), "still running")
}

func TestLeftoversAreToldOfUnlessTheyHaveExited(t *testing.T) {
	w := newWorld(t)
	const untilNoted = " >/dev/null 2>&1 & until [ -s $NOTE ]; do sleep 0.01; done"
	for note, command := range map[string]string{
		"in-its-group":   `sh -c 'echo $$ >$NOTE; exec env -i sleep 600'`,
		"in-its-session": `set -m; sh -c 'echo $$ >$NOTE; exec env -i sleep 600'`,
		"detached":       `detach sh -c 'echo $$ >$NOTE; exec sleep 600'`,
		"after-a-while":  `sleep 1.1; detach sh -c 'echo $$ >$NOTE; exec sleep 600'`,
	} {
		job, _ := w.foreground(command+untilNoted, "--env", "NOTE="+note)
		w.processFromFile(note)
		contains(t, note+": "+codec.OrZero(job.Detail), "still running")
	}
	// The zombie stays in the job's group. Its parent, which never reaps it, is not known as the job's.
	job, _ := w.foreground("env -i "+helper("zombie-parent")+" $NOTE"+untilNoted, "--env", "NOTE=zombie")
	w.processFromFile("zombie")
	equal(t, codec.OrZero(job.Detail), "")
}

func TestDownEndsJobsWhenNoSidecarCanStart(t *testing.T) {
	w := newWorld(t)
	w.start("echo $$ >job; exec sleep 600")
	job := w.processFromFile("job")
	keeper := w.service("keeper")
	store := home.Home(w.home).Session(w.session).File("jobs.db")
	check(t, os.Rename(store, w.path("jobs.db")))
	check(t, os.Mkdir(store, 0o700))
	w.kill("sidecar")
	w.ok("down")
	equal(t, []bool{job.Alive(), keeper.Alive()}, []bool{false, false})
}
