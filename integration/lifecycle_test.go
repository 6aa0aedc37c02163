package integration

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
)

// servicesOf counts the processes that serve a home, by role.
func servicesOf(w *world) map[string]int {
	w.t.Helper()
	counts := map[string]int{}
	for _, line := range commandLines(w.t) {
		if words := strings.Fields(line); len(words) == 4 && words[1] == "service" && strings.HasPrefix(words[3], w.home) {
			counts[words[2]]++
		}
	}
	return counts
}

func TestTwentyFirstCommands(t *testing.T) {
	w := newWorld(t)
	var commands []*process
	for range 20 {
		commands = append(commands, w.spawn("start", "echo hi", "a first command"))
	}
	for _, c := range commands {
		equal(t, *decode[codec.StartReply](t, c.line()).OutputTail, "hi\n")
		equal(t, c.exitStatus(), 0)
	}
	equal(t, servicesOf(w), map[string]int{"broker": 1, "sidecar": 1, "keeper": 1})
	w.ok("down")
	equal(t, servicesOf(w), map[string]int{})
}

func TestBrokerIsPrivate(t *testing.T) {
	w := newWorld(t)
	url := reply[status](w, "up")["broker"].URL
	contains(t, url, "nats://127.0.0.1:")
	_, err := nats.Connect(url)
	equal(t, errors.Is(err, nats.ErrAuthorization), true)
	stat, err := os.Stat(w.home)
	check(t, err)
	equal(t, stat.Mode().Perm(), 0o700)
}

func TestServicesAndJobsInheritNothing(t *testing.T) {
	w := newWorld(t)
	reader, writer, err := os.Pipe()
	check(t, err)
	first := w.command(t.Context(), "/bin/sh", "-c", `trap '' INT HUP; exec jobcar up`)
	first.Stdout, first.Stderr, first.ExtraFiles = writer, writer, []*os.File{writer, writer, writer, writer}
	check(t, errors.Join(first.Run(), writer.Close()))
	_, err = io.ReadAll(reader) // returns only when nobody holds the pipe
	check(t, errors.Join(err, reader.Close()))

	open := reply[codec.StartReply](w, "start", `for fd in 3 4 5 6 7 8 9 10 11 12 13 14 15; do [ ! -e /dev/fd/$fd ] || echo $fd; done`, "x")
	equal(t, *open.OutputTail, "")
	for _, signal := range []string{"INT", "HUP", "PIPE"} {
		equal(t, reply[codec.StartReply](w, "start", "kill -"+signal+" $$", "x").Signal, new("SIG"+signal))
	}
	secret := w.operator()["NATS_PASSWORD"]
	lacks(t, *reply[codec.StartReply](w.with("NATS_PASSWORD="+secret), "start", "env", "x").OutputTail, secret, "JOBCAR_SERVICE")
}

func TestEnvironmentIsNeitherSentNorKept(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_JOBS=1")
	conn := w.bus()
	everything, err := conn.SubscribeSync(">")
	check(t, errors.Join(err, conn.Flush()))
	g := w.gate()
	caller := w.with("INHERITED=hush-one")
	caller.start(g.wait())
	queued := caller.start(`[ ${#INHERITED} = 8 ] && [ ${#GIVEN} = 8 ]`, "--env", "GIVEN=hush-two")
	g.open()
	equal(t, reply[codec.WaitReply](w, "wait", queued).Job.Status, codec.Completed)

	check(t, errors.Join(conn.Publish("end", nil), conn.Flush()))
	for m := (&nats.Msg{}); m.Subject != "end"; {
		m, err = everything.NextMsg(stepTimeout)
		check(t, err)
		lacks(t, string(m.Data), "hush-")
	}
	for _, text := range filesUnder(t, w.home) {
		lacks(t, string(text), "hush-")
	}
}

func TestIdleServicesLeave(t *testing.T) {
	w := newWorld(t, "JOBCAR_IDLE_AFTER=300ms")
	runner := w.as("runner")
	g := w.gate()
	runner.ok("up", "--allow", "alice")
	allowing := runner.service("sidecar")
	busy := w.as("busy").start(g.wait())
	working := w.as("busy").service("sidecar")
	id := w.finished("true")
	eventually(t, "the idle sidecar leaves", func() bool { return !w.service("sidecar").Alive() && !w.service("keeper").Alive() })
	equal(t, allowing.Alive() && working.Alive(), true)

	g.open()
	runner.ok("up", "--allow", "")
	eventually(t, "everything leaves", func() bool { return len(servicesOf(w)) == 0 })
	w.receives(id)
	w.as("busy").receives(busy)
}

func TestUpRemembersAndKeepsJobs(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	id := w.start(g.wait())
	before := w.service("sidecar")
	w.ok("up")
	equal(t, w.service("sidecar"), before)
	w.ok("up", "--max_jobs", "1")
	equal(t, before.Alive(), false)
	w.fails(codec.Unavailable, "cannot connect", "up", "--server", "nats://127.0.0.1:1", "--trusted_bus")
	g.open()
	equal(t, w.receives(id).Results[0].Status, codec.Completed)

	w.ok("down")
	w.start("sleep 600")
	equal(t, w.get(w.start("true")).Status, codec.Queued)
}

func TestServe(t *testing.T) {
	w := newWorld(t)
	server := w.spawn("serve")
	g := w.gate()
	equal(t, decode[status](t, server.line())["sidecar"].PID, server.cmd.Process.Pid)
	w.fails(codec.Unavailable, "held by pid", "serve")
	id := w.start(g.wait())
	check(t, server.cmd.Process.Signal(syscall.SIGTERM))
	equal(t, server.exitStatus(), 0)
	equal(t, reply[codec.Session](w, "session", "show").Running, 1)
	g.open()
	equal(t, w.receives(id).Results[0].Status, codec.Completed)
}

func TestDownKeepsResultsAndAnswersWaiters(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	other := w.as("bob").start("sleep 600")
	caller := w.spawn("start", g.wait(), "foreground")
	g.reached()
	w.as("bob").service("sidecar").Signal(syscall.SIGSTOP)
	w.ok("down")
	equal(t, decode[codec.StartReply](t, caller.line()).Status, codec.Cancelled)
	equal(t, caller.exitStatus(), 0)
	equal(t, servicesOf(w), map[string]int{})
	equal(t, w.as("bob").receives(other).Results[0].Cause, codec.Stopped)
	w.inboxIsEmpty()
}

func TestLongPathsAndNames(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	w := worldAt(t, dir, filepath.Join(dir, strings.Repeat("deep 'home' ", 12))).as(strings.Repeat("n", 128))
	w.receives(w.finished("true"))
	w.as(w.session+"n").fails(codec.InvalidArgument, "128", "list")
}
