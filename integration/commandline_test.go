package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// shellStatus runs a script that calls jobcar, and returns what it printed and its exit status.
func (w *world) shellStatus(script string) (string, int) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	cmd := w.command(ctx, "sh", "-c", script)
	out, _ := cmd.CombinedOutput() // the status tells of a failure
	return string(out), cmd.ProcessState.ExitCode()
}

func TestClosedStdoutConsumesNothing(t *testing.T) {
	w := newWorld(t)
	id := w.finished("echo precious")
	out, status := w.shellStatus("jobcar inbox >&-")
	equal(t, status, 1)
	contains(t, out, "stdout is closed")
	for _, command := range []string{"inbox --follow", "wait " + id, "hub jobs", "hub wait " + id, "hub cancel " + id} {
		w.shellStatus("jobcar " + command + " >&-")
	}
	w.receives(id)

	for _, command := range []string{"start 'echo precious' 'a test job'", "run 'echo precious'"} {
		w.shellStatus("jobcar " + command + " >&-")
		equal(t, w.inbox().Results[0].Result, "precious\n")
	}

	for _, command := range []string{"inbox >/dev/null", "inbox --exec 'cat >sunk' >&-", "inbox --transcript transcript >&-"} {
		w.finished("true")
		_, status = w.shellStatus("jobcar " + command)
		equal(t, status, 0)
		w.inboxIsEmpty()
	}
}

func TestRunBesideAFollowerPrintsOnce(t *testing.T) {
	w := newWorld(t)
	follower := w.spawn("inbox", "--follow")
	first := w.start("true")
	contains(t, follower.line(), first)
	for range 60 { // the follower could only win when the job was quicker than the caller
		equal(t, strings.Count(w.ok("run", "echo from-run", "echo from-run"), "\nfrom-run\n"), 2)
	}
	last := w.start("true")
	equal(t, jobsOf(decode[codec.Batch](t, follower.line())), []string{last})
}

func TestWordsAfterTwoDashesAreTheCommand(t *testing.T) {
	w := newWorld(t)
	job := reply[codec.StartReply](w, "start", "--", "printf", "%s|", "a b", "$HOME", "--help")
	equal(t, job.Result.Result, "a b|$HOME|--help|")
	contains(t, job.Description, "printf")

	job = reply[codec.StartReply](w, "start", "--description", "count", "--", "echo 1 2 | wc -w")
	equal(t, []string{strings.TrimSpace(job.Result.Result), job.Description}, []string{"2", "count"})

	job = reply[codec.StartReply](w, "start", "echo", "say it", "--", "-n", "a  b")
	equal(t, []string{job.Result.Result, job.Description}, []string{"a  b", "say it"})

	out := w.ok("run", "--", "echo", "one", "job")
	equal(t, strings.Count(out, "<system-notice>"), 1)
	contains(t, out, "one job")

	daemon := reply[codec.DaemonReply](w, "daemon", "start", "--ready_log", "^up$", "--", "sh", "-c", "echo up; exec sleep 600")
	w.ok("daemon", "wait", daemon.ID, "^up$")

	w.fails(codec.InvalidArgument, "one program", "run", "--", "echo a", "echo b")
}
