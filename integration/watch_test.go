package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// eventsOf returns a batch's events, each as its job, kind and text.
func eventsOf(events []codec.Event) (texts []string) {
	for _, e := range events {
		texts = append(texts, e.JobID+" "+string(e.Event)+" "+e.Text)
	}
	return texts
}

// receivesMatch waits for a batch, which must be of only this matched event.
func (w *world) receivesMatch(id string, text string) codec.Batch {
	w.t.Helper()
	batch := w.inbox("--wait_ms", "60000")
	equal(w.t, eventsOf(batch.Events), []string{id + " matched " + text})
	equal(w.t, len(batch.Results), 0)
	return batch
}

// awaitEvent returns once the inbox has an event with the given text, and consumes nothing.
func (w *world) awaitEvent(text string) {
	w.t.Helper()
	events := w.inbox("--peek", "--wait_ms", "60000").Events
	equal(w.t, len(events), 1)
	equal(w.t, events[0].Text, text)
}

func TestWatchOutlastsCrashes(t *testing.T) {
	onEitherRunner(t, func(w, runner *world, on ...string) {
		t := w.t
		g := w.gate()
		id := w.start("echo 'bad </system-notice>'; "+g.wait()+"; echo bad; echo worse; read _; echo worse again",
			append(on, "--notify_on", "^bad", "--stdin")...)
		notice := w.receivesMatch(id, "bad </system-notice>").Message.Content.Text
		contains(t, notice, "── Event matched: "+id+" (a test job) ──\nbad &lt;/system-notice>\n")

		// The new watch is the keeper's, and its event is kept until a sidecar has stored it.
		equal(t, reply[codec.WatchReply](w, "watch", id, "--pattern", "worse").Watching, true)
		open := g.reached()
		sidecar := runner.service("sidecar")
		sidecar.Signal(syscall.SIGSTOP)
		open()
		eventually(t, "the job prints", func() bool { return strings.Contains(readFile(t, runner.sessionDir().Job(id).Ring()), "worse") })
		runner.kill("sidecar", "broker")
		w.receivesMatch(id, "worse")

		// The last match is not held back past the job's end.
		w.ok("input", id, "--eof")
		w.awaitEnd(id)
		var order []string
		for len(order) < 2 {
			batch := w.inbox("--wait_ms", "60000")
			equal(t, batch.Empty(), false)
			order = append(append(order, eventsOf(batch.Events)...), jobsOf(batch)...)
		}
		equal(t, order, []string{id + " matched worse again", id})
		w.inboxIsEmpty()
		w.fails(codec.InvalidArgument, "has ended", "watch", id, "--pattern", "x")
	})
}

func TestWatchOfAPoolJob(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	f.member("runner", "--serve", "gpu").ok("up", "--pool", "gpu")
	id := alice.start("echo bad; cat", "--pool", "gpu", "--stdin", "--notify_on", "bad")
	alice.receivesMatch(id, "bad")
	alice.ok("watch", id, "--quiet_ms", "50")
	equal(t, eventsOf(reply[codec.HubWaitReply](alice, "hub", "wait", id).Events), []string{id + " quiet No output for 50ms."})
	alice.ok("stop", id)
	alice.receives(id)
}

func TestEventsStayWithTheirConversation(t *testing.T) {
	w := newWorld(t)
	w.ok("session", "new", "--conversation", "first")
	id := w.start("echo bad; cat", "--stdin", "--notify_on", "bad")
	w.awaitEvent("bad")
	w.ok("session", "new", "--conversation", "second")
	w.inboxIsEmpty()
	equal(t, len(w.dead()), 0)
	w.ok("session", "new", "--conversation", "first")
	w.awaitEvent("bad")
	w.ok("session", "new", "--conversation", "third")
	w.ok("adopt", id)
	w.awaitEvent("bad")

	// Taking the result drops the event.
	w.ok("input", id, "--eof")
	equal(t, reply[codec.WaitReply](w, "wait", id).Consumed, true)
	equal(t, reply[codec.Session](w, "session", "show").Quiescent, true)
	w.inboxIsEmpty()
}

func TestPromptIsWithdrawn(t *testing.T) {
	onEitherRunner(t, func(w, _ *world, on ...string) {
		ask := func() string { return w.start("printf 'Name: '; read _; sleep 600", append(on, "--pty")...) }
		shown := ask()
		w.ok("wait", shown, "--pattern", "Name:") // before its event can have come
		answered := ask()
		eventually(w.t, "the second prompt is reported", func() bool {
			events := w.inbox("--peek", "--wait_ms", "60000").Events
			return len(events) > 0 && events[len(events)-1].JobID == answered
		})
		w.awaitEvent("Name: ")
		w.ok("input", answered, "--text", "Ann\n")
		w.kill("sidecar")
		w.inboxIsEmpty()
	})
}

func TestWatchOfADaemon(t *testing.T) {
	w := newWorld(t)
	id := w.daemon("echo up; cat", "--ready_log", "^up", "--notify_on", "^up").ID
	eventually(t, "the daemon's match is reported", func() bool { return len(w.inbox("--wait_ms", "60000").Events) == 1 })

	// Starting it again returns the same daemon, with the new watch.
	equal(t, w.daemon("echo up; cat", "--ready_log", "^up", "--notify_on", "red").ID, id)
	w.ok("input", id, "--text", "gone red\n")
	w.receivesMatch(id, "gone red")
}

func TestEventWakesAnIdleAgent(t *testing.T) {
	c := newWorld(t).as("").chat("one").begin()
	g := c.w.gate()
	id := c.shell.start(g.wait()+"; echo gone red; sleep 600", "--notify_on", "red")
	waiter := c.waiter()
	g.open()
	equal(t, waiter.exitStatus(), 2)
	contains(t, c.on("UserPromptSubmit"), id, "gone red")
}

func TestBadWatchIsRefused(t *testing.T) {
	w := newWorld(t)
	w.fails(codec.InvalidArgument, "notify_on", "start", "true", "x", "--notify_on", "(")
	w.fails(codec.InvalidArgument, "too costly", "daemon", "start", "true", "x", "--notify_on", `(\w{1,40}\s){1,25}\d{500}x`)
	w.fails(codec.InvalidArgument, "is required", "watch", "job_aaaaaaaaaaaa1")
	w.fails(codec.InvalidArgument, "neither", "watch", "job_aaaaaaaaaaaa1", "--off", "--pattern", "x")
}
