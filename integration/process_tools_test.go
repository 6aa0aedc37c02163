//go:build tools

package integration

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

const cursesCounters = `
import curses

def main(window):
    window.addstr(0, 0, "passed: 0")
    window.addstr(1, 0, "failed: 0")
    for n in range(16):
        window.addstr(0, 8, str(n))
        window.addstr(1, 8, str(n // 4))
        window.refresh()
    window.getch()

print("before")
curses.wrapper(main)
print("after")
`

func TestCursesProgramShowsItsScreen(t *testing.T) {
	w := newWorld(t)
	check(t, os.WriteFile(w.path("counters.py"), []byte(cursesCounters), 0o600))
	id := w.start("python3 counters.py", "--pty")
	contains(t, w.ok("wait", id, "--pattern", "^passed: 15$", "--timeout_ms", "20000"), `"line":"passed: 15"`)
	w.ok("input", id, "--keys", "q")
	const want = "before\npassed: 15\nfailed: 3\nafter\n"
	equal(t, w.receives(id).Results[0].Result, want)
	equal(t, w.ok("read", "agent://"+id), want)
}

func TestPythonsLinesAreSeen(t *testing.T) {
	w := newWorld(t)
	const command = `python3 -c 'import time; print("listening"); time.sleep(600)'`
	equal(t, *w.ready(w.daemon(command, "--ready_log", "listening")).DaemonReady, true)
	w.awaitLine(w.start(command), "listening", 1)
}

func TestCommandIsNotInItsShellsArguments(t *testing.T) {
	w := newWorld(t)
	for _, form := range []string{"while pgrep -f WORD; do sleep 1; done", "true\n! pgrep -f WORD", "(ps -A -o args | grep -v grep | grep WORD); true"} {
		job, output := w.foreground(strings.ReplaceAll(form, "WORD", codec.RandomToken()), "--max_duration_ms", "5000")
		equal(t, job.Status, codec.Completed)
		lacks(t, output, "grep")
	}
}

// listening is a command that runs Perl code, which can call listener to get a port.
func listening(code string) string {
	return `perl -MPOSIX -MIO::Socket::INET -e '$| = 1; sub listener { push @all, IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1); $all[-1]->sockport } ` + code + `'`
}

func TestDaemonThatForksIsSupervised(t *testing.T) {
	w := newWorld(t)
	const detach = `fork and exit; setsid; open STDOUT, ">server"; print $$; close STDOUT; close STDERR; `
	for _, code := range []string{detach + "listener; sleep 600", "listener; sleep 1; " + detach + "sleep 600"} {
		d := w.ready(w.daemon("rm -f server; "+listening(code), "--restart", "on-failure"))
		server := w.processFromFile("server")
		eventually(t, "the server is the daemon's process", func() bool { return codec.OrZero(w.get(d.ID).PID) == server.PID })
		equal(t, []any{w.get(d.ID).Status, server.Alive()}, []any{codec.Running, true})
		server.Signal(syscall.SIGKILL)
		contains(t, *w.receivesNotices(d.ID, codec.DaemonRestarting, codec.DaemonReady)[0].Detail, "background")
		server = w.processFromFile("server")
		w.ok("daemon", "stop", d.ID)
		equal(t, server.Alive(), false)
	}
}
