package integration

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

func TestResultNamesTheWorkThatASubagentLeft(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	parent := w.start(`
		jobcar start --background 'sleep 600' 'the slow tests' >/dev/null
		jobcar start 'true' 'read in time' >/dev/null
		jobcar start --manual_ack 'exit 3' 'the linter' >/dev/null
		`+g.wait(), "--type", "task")
	open := g.reached()
	w.ok("hub", "send", "--to", parent, "--message", "one more thing")
	open()
	batch := w.receives(parent)
	equal(t, batch.Results[0].Status, codec.Completed)
	for _, text := range []string{*batch.Results[0].Detail, batch.Message.Content.Text} {
		contains(t, text, "cancelled: job_", "(the slow tests)", "unread: job_", "(the linter, failed)", "messages unread: 1")
		lacks(t, text, "read in time")
	}

	tidy := w.start(`jobcar start 'true' 'read in time' >/dev/null`, "--type", "task")
	equal(t, w.receives(tidy).Results[0].Detail, nil)
}

func TestNoticeSaysThatProcessesAreLeft(t *testing.T) {
	w := newWorld(t)
	for _, ending := range []string{"exit 0", "exit 1"} {
		g := w.gate()
		id := w.start("nohup " + g.wait() + " >/dev/null 2>&1 & " + ending)
		contains(t, w.receives(id).Message.Content.Text, "still running")
		g.open()
	}
}

func TestForgetErasesWhatAJobStarted(t *testing.T) {
	w := newWorld(t)
	w.write("grandchild", []byte(`echo SECRET-grandchild`))
	w.write("child", []byte(`echo SECRET-child; jobcar start --manual_ack 'sh grandchild' 'unread' >/dev/null`))
	g := w.gate()
	parent := w.start(`
		jobcar start 'sh child' 'consumed' >/dev/null
		jobcar daemon start --ready_log SECRET 'sh grandchild; sleep 600' 'a daemon' >/dev/null
		jobcar start --background 'sh grandchild; sleep 600' 'cancelled' >/dev/null
		` + g.wait())
	open := g.reached()
	w.ok("hub", "send", "--to", parent, "--message", "SECRET-message")
	open()
	w.receives(parent)
	kept := w.finished("echo another job")

	w.ok("forget", parent)
	equal(t, len(w.dead("--all")), 0)
	w.receives(kept)
	w.ok("down")
	for path, content := range filesUnder(t, w.home) {
		if at := bytes.Index(content, []byte("SECRET-")); at >= 0 {
			t.Errorf("%s still has %.20q", path, content[at:])
		}
	}
}

func TestJobCanBeForgottenWhileItsSessionCloses(t *testing.T) {
	w := newWorld(t)
	c := w.client()
	for range 10 {
		g := w.gate()
		id := w.start("jobcar start true >/dev/null; " + g.wait())
		g.open()
		// Many calls at short intervals, so that some meet each step of the closing.
		var calls errgroup.Group
		for n := range 40 {
			calls.Go(func() error {
				_, err := client.Call(t.Context(), c, codec.OpWait, codec.WaitParams{JobRef: codec.JobRef{JobID: id}, Peek: true})
				if err == nil {
					think(t.Context(), time.Duration(n)*250*time.Microsecond)
					_, err = client.Call(t.Context(), c, codec.OpForget, codec.JobRef{JobID: id})
				}
				if codec.NotFound.Is(err) { // another call was first
					return nil
				}
				return err
			})
		}
		check(t, calls.Wait())
	}
}

func TestOwnerIsToldThatItsJobWasAdopted(t *testing.T) {
	alice := newWorld(t)
	bob := alice.as("bob")
	alice.as("runner").ok("up", "--allow", "alice", "--workspace", alice.dir)
	for _, where := range [][]string{nil, {"--on", "runner"}} {
		g := alice.gate()
		id := alice.start(g.wait(), where...)
		bob.ok("adopt", id, "--from", "alice")
		bob.ok("adopt", id, "--from", "bob")
		messages := alice.inbox("--wait_ms", "60000").Messages
		equal(t, len(messages), 1)
		equal(t, strings.Contains(messages[0].Text, id) && strings.Contains(messages[0].Text, "session bob"), true)
		g.open()
		bob.receives(id)
		alice.inboxIsEmpty()
	}
}
