//go:build tools

package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/subjects"
)

// topWindow is `jobcar top` in a tmux server of its own, at 80 by 24.
type topWindow struct{ *world }

// top records all that it writes in the file "drawn". When it ends, the window shows how.
func (w *world) top() topWindow {
	w.t.Helper()
	win := topWindow{w.with("LC_ALL=C.UTF-8", "SHELL=/bin/sh")}
	win.tmux("new-session", "-d", "-x", "80", "-y", "24",
		`read go; before=$(stty -g); jobcar top; echo "status $?"; [ "$before" = "$(stty -g)" ] && echo restored; exec cat`,
		";", "set", "status", "off", ";", "set", "escape-time", "0", ";", "pipe-pane", "cat >'"+w.path("drawn")+"'", ";", "send-keys", "Enter")
	w.t.Cleanup(func() { win.tmux("kill-server") })
	return win
}

func (w topWindow) tmux(args ...string) string {
	w.t.Helper()
	// The socket's path is relative, as a whole one could be too long.
	out, err := w.command(context.Background(), "tmux", append([]string{"-S", "tmux.socket", "-f", "/dev/null"}, args...)...).CombinedOutput()
	if err != nil {
		w.t.Fatalf("tmux %q: %v: %s", args, err, out)
	}
	return string(out)
}

func (w topWindow) press(keys ...string) {
	w.t.Helper()
	w.tmux(append([]string{"send-keys"}, keys...)...)
}

// shows waits for a screen that matches every pattern, and none that starts with "!".
func (w topWindow) shows(patterns ...string) (screen string) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	var failing string
	if proc.Until(ctx, func() bool {
		screen = w.tmux("capture-pane", "-p")
		for _, failing = range patterns {
			pattern, absent := strings.CutPrefix(failing, "!")
			if regexp.MustCompile("(?m)"+pattern).MatchString(screen) == absent {
				return false
			}
		}
		return true
	}) != nil {
		w.t.Fatalf("the screen never met %q:\n%s", failing, screen)
	}
	return screen
}

func (w *world) startAs(description, command string, flags ...string) string {
	w.t.Helper()
	return reply[codec.StartReply](w, append([]string{"start", "--background", command, description}, flags...)...).JobID
}

func TestTopShowsAndFollows(t *testing.T) {
	w := newWorld(t)
	bob := w.as("bob")
	second := w.gate()
	letter := bob.startAs("too late", "echo from before")
	bob.awaitEnd(letter)
	bob.ok("session", "close")
	w.startAs("review", "jobcar start --background 'sleep 1000' first; echo begun; "+second.wait()+"; jobcar start 'sleep 1000' second", "--type", "task", "--agent_id", "critic")
	startSecond := second.reached()
	w.ok("daemon", "start", "echo up; sleep 1000", "watch files", "--ready_log", "up")
	failed := w.startAs("lint", "exit 7")
	w.awaitEnd(failed)

	win := w.top()
	win.shows(`^alice +live · epoch 1 · 1 running · 1 daemon · 1 pending`, `^├ \[critic\] review +running .*\n│ └ first +running`, `watch files +running .* dmn_`,
		`lint +failed .* pending, exit 7 +`+failed, `^bob +closed.*\n└ too late +completed .* dead owner_closed +`+letter, `pending \(1\) +5 dead \(1\)`)
	startSecond()
	win.shows(`^│ ├ second +running .*\n│ └ first`)
	win.press("3")
	win.shows("watch files", "!review", "!lint")
	win.press("4", "Down", "Enter")
	win.shows("lint", "!review", `^\$ exit 7`, `published`)
	equal(t, w.history(failed), []string{"started", "ended", "published"})
	w.receives(failed)
	win.shows(`pending \(0\)`, "!lint")
	win.press("5", "Down")
	win.shows(`^from before$`, `dead +owner_closed`)

	win.press("q")
	win.shows("status 0", "restored", "!jobcar top")
	equal(t, bob.service("sidecar").Alive(), false)
	equal(t, reply[codec.Session](bob, "session", "show"), codec.Session{Session: "bob", Epoch: 1, Closed: true, Quiescent: true})
}

func TestTopShowsASessionWithNoSidecar(t *testing.T) {
	w := newWorld(t)
	id := w.in("shop").startAs("overnight", "exit 0")
	w.awaitEnd(id)
	w.ok("down")
	win := w.top()
	win.shows(`^alice +no sidecar .*/shop\n└ overnight +completed .* pending +` + id)
	win.press("Down", "Enter")
	win.shows(`^in .*/shop$`)
	equal(t, w.service("sidecar").Alive(), false)
}

func TestTopStopsAndAdopts(t *testing.T) {
	w := newWorld(t)
	old := w.startAs("old", "echo old")
	w.awaitEnd(old)
	more := w.gate()
	job := w.startAs("slow", "echo one; "+more.wait()+"; echo two; sleep 1000")
	win := w.top()
	win.shows("slow +running", "old +completed .* pending")
	win.press("Down", "Enter")
	win.shows(`^one$`, `started +on alice`, "!^two")
	more.open()
	win.shows(`^one\ntwo$`)

	w.ok("session", "new")
	win.shows(`slow +running .* of epoch 1`, `old +completed .* dead stale_epoch`)
	w.ok("adopt", job)
	win.shows("slow +running", "!of epoch")

	win.tmux("set-buffer", "sy", ";", "paste-buffer", "-p")
	win.press("s")
	win.shows(`y/n +stop ` + job)
	win.press("n", "Down", "a")
	win.shows(`y/n +adopt ` + old + ` into alice`)
	win.press("y")
	win.shows("now belongs to epoch 2", `dead \(0\)`, `^\S+ adopted`)
	w.receives(old)
	win.shows(`^\S+ consumed`)
	equal(t, w.get(job).Status, codec.Running)

	win.press("Up", "s", "y")
	win.shows(job+" is cancelled", `slow +cancelled`)
	w.receives(job)

	bob := w.as("bob")
	orphan := bob.startAs("orphan", "sleep 1000")
	bob.ok("session", "close")
	win.press("5")
	win.shows(`orphan +cancelled .* dead owner_closed`)
	win.press("End", "a", "y")
	win.shows("no sidecar serves bob")
	win.press("A", "y")
	win.shows(orphan+" now belongs to epoch 2 of alice", `dead \(0\)`)
	w.receives(orphan)
}

func TestTopLetsNoControlThrough(t *testing.T) {
	w := newWorld(t)
	const hostile = "\x1b]2;seized\a\x1b]52;c;eA==\a\x1b[41m\x1b[2J\u009b6n\u202e\a"
	check(t, os.WriteFile(w.path("hostile"), []byte("a"+hostile+"\xff\x9b\tz\n"+strings.Repeat("漢", 50)+"end\n"), 0o600))
	job := w.startAs("left"+hostile+"\nright "+strings.Repeat("漢", 40), "cat hostile # "+hostile)
	w.awaitEnd(job)
	win := w.top()
	win.shows(`^└ left.* right 漢+… +completed .* ` + job + `$`)
	win.press("Down", "Enter")
	win.shows(`^a.*z\n漢{40}\n漢{10}end$`)

	win.tmux("resize-window", "-x", "120", "-y", "40")
	screen := win.shows(`^漢{50}end$`, `q quit\n\z`)
	equal(t, strings.Count(screen, "\n"), 40)
	win.tmux("resize-window", "-x", "5", "-y", "2", ";", "send-keys", "Enter", "PageUp")
	win.shows(`…\n\z`)
	win.tmux("resize-window", "-x", "80", "-y", "24", ";", "send-keys", "C-c")
	win.shows("status 0", "restored")

	var drawn string
	eventually(t, "all is recorded", func() bool {
		drawn = readFile(t, w.path("drawn"))
		return strings.Contains(drawn, "restored")
	})
	lacks(t, drawn, "seized", "eA==", "\x1b]", "\x1b[41m", "\a", "\u009b", "\u202e", "\xff")
}

func TestTopShowsATerminalJobsScreen(t *testing.T) {
	w := newWorld(t)
	w.startAs("counter", `printf '\033[?1049hpassed: 0\033[2;1Hfailed: 0\033[1;9H15'; sleep 1000`, "--pty")
	win := w.top()
	win.shows("counter +running")
	win.press("Down", "Enter")
	win.shows(`^passed: 15\nfailed: 0$`)
	win.press("Escape")
	win.shows("!passed")
}

func TestTopOutlastsTheBrokerAndStartsNothing(t *testing.T) {
	w := newWorld(t)
	win := w.as("viewer").top()
	win.shows("0 sessions")
	gate := w.gate()
	job := w.startAs("across", gate.wait())
	win.shows("across +running")
	w.kill("broker")
	gate.open()
	win.shows("across +completed .* pending", "^alice +live")

	w.ok("down")
	win.shows("the broker is not running")
	equal(t, w.service("broker").Alive(), false)
	w.as("viewer").ok("session", "list")
	win.shows(`^alice +no sidecar · epoch 1 · 1 pending`, "1 session")
	w.receives(job)
	win.shows(`^alice +live · epoch 1 +~$`, "!viewer")
}

func TestTopWithManyJobsAsksNothingWhenIdle(t *testing.T) {
	w := newWorld(t)
	// Together they are too large for one reply.
	for i := range 6 {
		w.ok("start", "true # "+strings.Repeat("x", 100_000), fmt.Sprint("large ", i))
	}
	conn := w.bus()
	win := w.top()
	win.shows(`all \(6\)`, "large 5", "3 more have ended")

	series := ids.NewSeries(ids.JobPrefix)
	for i := range 10_000 {
		job := codec.Job{ID: series.Next(), SessionID: new("alice"), Runner: new("alice"), Status: codec.Queued, Epoch: 1, Seq: new(uint64(i)), Description: fmt.Sprint("many ", i)}
		check(t, conn.Publish(subjects.Event("alice", job.ID, "queued", "alice"), marshal.Pack(job)))
	}
	win.shows(`all \(10006\)`, "10000 queued", "many 9999 ")
	win.press("2", "End")
	win.shows("many 0 ", "large 0")
	win.press("Home", "Left")
	win.shows(`^\+ alice`, "!many")

	// Wait for a period with no requests. If top polled, there would never be one.
	traffic := make(chan *nats.Msg, 1024)
	_, err := conn.ChanSubscribe(">", traffic)
	check(t, err)
	eventually(t, "the bus is silent", func() bool {
		select {
		case <-traffic:
			return false
		case <-time.After(2500 * time.Millisecond):
			return true
		}
	})
}

func TestTopWithOneSessionsCredentials(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	f.member("bob").startAs("private", "sleep 1000")
	before := alice.startAs("before", "echo mine")
	alice.awaitEnd(before)

	win := f.member("alice").top()
	win.shows("this session only", "before +completed .* pending")
	alice.ok("session", "new")
	win.press("Down", "Enter")
	win.shows(`dead stale_epoch`, `^mine$`, `^\S+ dead`)
	win.press("a", "y")
	alice.receives(before)

	f.nodes[0].process.kill()
	win.shows("waiting to connect")
	f.nodes[0].run()
	win.shows("this session only")
	alice.startAs("after", "sleep 1000")
	win.shows("after +running", "^alice +live", "!bob", "!private", "![Vv]iolation")

	f.member("alice").as("bob").top().shows("status 1", `pass\s+--session\s+alice`, "!private")
}

func TestTopSaysWhenItMayWatchNothing(t *testing.T) {
	config := filepath.Join(t.TempDir(), "server.conf")
	check(t, os.WriteFile(config, []byte(`authorization {users: [{user: u, password: p, permissions: {subscribe: "_INBOX.>"}}]}`), 0o600))
	url := strings.Replace(newServer(t, "-c", config).url, "//", "//u:p@", 1)
	newWorld(t, "JOBCAR_SERVER="+url).top().shows("status 1", "may not watch session alice")
}

func TestTopEndsOnASignalAndNeedsATerminal(t *testing.T) {
	w := newWorld(t)
	w.fails(codec.InvalidArgument, "needs a terminal", "top")
	equal(t, w.service("broker").Alive(), false)

	win := w.top()
	win.shows("0 sessions")
	shell := strings.TrimSpace(win.tmux("display-message", "-p", "#{pane_pid}"))
	child, err := w.command(context.Background(), "pgrep", "-P", shell).Output()
	check(t, err)
	proc.Identify(decode[int](t, string(child))).Signal(syscall.SIGTERM)
	win.shows("status 0", "restored", "!jobcar top")
}

func TestTopOnAFleetShowsOnlyItsMembersSession(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	bob := f.member("bob")
	alice.finished("echo one")
	bob.finished("echo two")
	alice.ok("session", "new")
	bob.ok("session", "close")
	win := alice.top()
	win.shows("alice +live", "!bob")
	win.press("q")
	win.shows("status 0")
}
