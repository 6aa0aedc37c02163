//go:build slow

package integration

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/sidecar/client"
)

func TestTimeoutsHoldWhileTheSidecarIsSuspended(t *testing.T) {
	w := newWorld(t)
	id := w.finished("echo kept")
	c, err := client.Connect(t.Context(), client.Options{Session: w.session, Home: w.home})
	check(t, err)
	defer c.Close()
	sidecar := w.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	defer sidecar.Signal(syscall.SIGCONT)

	var commands []*process
	for _, args := range [][]string{
		{"inbox"}, {"inbox", "--wait_ms", "100"}, {"wait", id, "--timeout_ms", "100"}, {"hub", "wait", "--timeout_ms", "100"},
		{"hub", "send", "--to", "bob", "--message", "x", "--await", "--timeout_ms", "100"}, {"daemon", "wait", "dmn_k3v7q2mxw5ta1", "x", "--timeout_ms", "100"},
	} {
		commands = append(commands, w.spawn(args...))
	}
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	defer cancel()
	_, err = c.Wait(ctx, id, 100*time.Millisecond)
	contains(t, err.Error(), "suspended")
	for _, command := range commands {
		wantFailure(t, command.line(), codec.Unavailable, "suspended")
	}

	// A request that is too large for the socket's buffer blocks as it is written.
	failed := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		_, err := c.Get(ctx, strings.Repeat("x", 4<<20))
		failed <- err
	}()
	select {
	case err := <-failed:
		equal(t, errors.Is(err, context.DeadlineExceeded), true)
	case <-ctx.Done():
		t.Fatal("the call outlasted its context")
	}
	sidecar.Signal(syscall.SIGCONT)
	w.receives(id)
}

func TestDaemonThatStaysUpLeavesItsCrashLoop(t *testing.T) {
	w := newWorld(t)
	w.arm(fault.ShortWaits)
	d := w.daemon(`echo >>starts; [ $(wc -l <starts) -gt 3 ] || exit 3; echo up; read line`, "--restart", "always", "--ready_log", "up")
	ready := w.receivesNotices(d.ID, codec.DaemonRestarting, codec.DaemonRestarting, codec.DaemonRestarting, codec.DaemonReady)[3]
	if ready.DurationMS < 4900 { // five minutes as fault.ShortWaits shortens them, less the rounding of two clocks
		t.Errorf("it was reported after only %d ms", ready.DurationMS)
	}
	w.ok("input", d.ID, "--keys", "Enter")
	w.receivesNotices(d.ID, codec.DaemonRestarting)
}

func TestMCPRepliesBeforeTheClientGivesUp(t *testing.T) {
	w := newWorld(t, "JOBCAR_STOP_GRACE=10m")
	w.ok("up")
	w.as("bob").ok("up")
	p := w.mcp("--max_wait_ms", "500")
	g := w.gate()
	job := p.run(g.wait()+"; echo late-$((6*7))", nil)
	contains(t, job.text, `"status":"running"`, "background")
	daemon := w.daemon("echo up; exec sleep 600", "--ready_log", "up").ID
	const hour = 3_600_000
	for _, call := range []struct {
		tool string
		args object
	}{
		{"job_wait", object{"job_id": job.JobID}},
		{"job_wait", object{"job_id": job.JobID, "timeout_ms": hour}},
		{"job_wait", object{"job_id": daemon, "pattern": "never"}},
		{"hub", object{"op": "wait", "timeout_ms": hour}},
		{"hub", object{"op": "send", "to": "bob", "message": "well?", "await": true, "timeout_ms": hour}},
	} {
		contains(t, p.call(call.tool, call.args), `"timed_out":true`)
	}
	lacks(t, p.call("inbox", object{"wait_ms": hour}), "late-42")

	stubborn := w.start("trap '' TERM; echo ready; while :; do sleep 1; done")
	w.ok("wait", stubborn, "--pattern", "ready")
	p.fails(codec.Unavailable, "may still take effect", "job_stop", object{"job_id": stubborn})
	check(t, syscall.Kill(-*w.get(stubborn).PGID, syscall.SIGKILL))

	g.open()
	w.awaitEnd(job.JobID)
	contains(t, p.call("inbox", nil), "late-42")
}

// A client of the 2026 protocol that fails to list its roots drops the call, and never says why.
func TestMCPRootsThatNeverCome(t *testing.T) {
	w := newWorld(t)
	server := w.dialogue(binary(), "mcp")
	for id, want := range []string{"roots/list", "in " + w.dir + "."} {
		server.send(object{"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": object{
			"name": "job_start", "arguments": object{"command": `echo "in $PWD."`, "description": "a test job"},
			"_meta": object{"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": object{"roots": object{}}},
		}})
		contains(t, server.line(), want)
	}
}

func TestHookStopsWakingForWhatIsNeverRecorded(t *testing.T) {
	c := newWorld(t).as("").chat("one").begin()
	id := c.shell.finished("true")
	for range 4 {
		contains(t, c.on("UserPromptSubmit"), id)
	}
	equal(t, c.waiter().exitStatus(), 2)
	contains(t, c.on("UserPromptSubmit"), id)
	equal(t, c.waiter().exitStatus(), 0)
	contains(t, c.w.mcp("--harness", "claude").call("inbox", object{"_jobcar": object{"session_id": c.id}}), id)
}

func TestServicesOfARemovedHomeLeaveUnasked(t *testing.T) {
	w := newWorld(t)
	follower := w.spawn("inbox", "--follow")
	w.start("echo the follower is there")
	follower.line()
	running := w.everything()
	check(t, os.Rename(w.home, w.path("doomed")))
	check(t, os.RemoveAll(w.path("doomed")))
	eventually(t, "everything leaves", func() bool { return !slices.ContainsFunc(running, proc.ID.Alive) })
	follower.exitStatus()
	_, err := os.Stat(w.home)
	equal(t, errors.Is(err, os.ErrNotExist), true)
}

func TestRemovedSocketsAndLocksComeBack(t *testing.T) {
	w := newWorld(t)
	running := w.everything()
	remove := func(extension string) {
		inBroker, _ := filepath.Glob(w.home + "/broker/*." + extension)
		inSession, _ := filepath.Glob(w.home + "/sessions/*/*." + extension)
		equal(t, len(inBroker)+len(inSession) >= 3, true)
		for _, path := range slices.Concat(inBroker, inSession) {
			check(t, os.Remove(path))
		}
	}
	remove("sock")
	w.receives(w.finished("true"))
	w.operator()
	remove("lock")
	eventually(t, "each has its lock again", func() bool {
		return w.service("broker").Alive() && w.service("sidecar").Alive() && w.service("keeper").Alive()
	})
	equal(t, allAlive(running), true)
	remove("sock")
	w.ok("down")
	equal(t, slices.ContainsFunc(running, proc.ID.Alive), false)
}
