package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
)

// TestWaitRacesInbox has four sessions run 500 jobs each. Every job is waited
// for while Go clients and the CLI drain the same inbox.
func TestWaitRacesInbox(t *testing.T) {
	w := newWorld(t, "JOBCAR_SHELL=sh")
	var mu sync.Mutex
	takers := map[string][]string{}
	ways := map[string]int{}
	took := func(session, way string, results ...codec.Result) {
		mu.Lock()
		defer mu.Unlock()
		for _, r := range results {
			takers[r.JobID] = append(takers[r.JobID], session+" got "+r.Result)
			ways[way]++
		}
	}
	want := map[string][]string{}
	var sessions errgroup.Group
	for _, name := range []string{"alice", "Alice", "bob", "carol"} {
		s := w.as(name)
		c := s.client()
		var jobs, drains errgroup.Group
		draining, stop := context.WithCancel(t.Context())
		drain := func(once func() error) {
			drains.Go(func() (err error) {
				for err == nil && draining.Err() == nil {
					err = once()
				}
				return err
			})
		}
		for range 2 {
			drain(func() error {
				_, err := c.Inbox(t.Context(), codec.InboxParams{WaitMS: 200}, client.SinkFunc(func(_ context.Context, b *codec.Batch) error {
					took(name, "inbox", b.Results...)
					return nil
				}))
				return err
			})
		}
		drain(func() error {
			var b codec.Batch
			out, err := s.try("inbox", "--wait_ms", "200")
			if err == nil {
				err = json.Unmarshal([]byte(out), &b)
			}
			took(name, "inbox", b.Results...)
			return err
		})
		sessions.Go(func() error {
			jobs.SetLimit(8)
			for i := range 500 {
				jobs.Go(func() error {
					text := name + strconv.Itoa(i)
					job, err := c.Start(t.Context(), codec.StartParams{Command: "printf " + text, Description: "race", Background: true})
					if err != nil {
						return err
					}
					mu.Lock()
					want[job.ID] = []string{name + " got " + text}
					mu.Unlock()
					if i%2 == 0 { // comes late, so that the inbox has a chance
						_, _ = c.Logs(t.Context(), job.ID, 0, true, func([]byte, int64) error { return nil })
					}
					waited, err := c.Wait(t.Context(), job.ID, stepTimeout)
					if err == nil && waited.Consumed {
						took(name, "wait", *waited.Result)
					} else if err == nil && waited.Job.Status != codec.Completed {
						err = fmt.Errorf("wait shows %s as %s", job.ID, waited.Job.Status)
					}
					return err
				})
			}
			err := jobs.Wait()
			stop()
			return errors.Join(err, drains.Wait())
		})
	}
	check(t, sessions.Wait())
	equal(t, len(want), 2000)
	equal(t, takers, want)
	if ways["wait"] == 0 || ways["inbox"] == 0 {
		t.Errorf("there was no race: %v", ways)
	}
	w.inboxIsEmpty()
	equal(t, w.dead("--all"), map[string]codec.Reason{})
}

func TestBatchPublishedAgainIsNotRepeated(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	batches, err := conn.SubscribeSync("jobcar.result.alice.>")
	check(t, errors.Join(err, conn.Flush()))
	id := w.finished("echo once")
	original, err := batches.NextMsg(stepTimeout)
	check(t, errors.Join(err, batches.Unsubscribe()))
	equal(t, original.Header.Get("Jobcar-Epoch"), "1")
	w.receives(id)

	w.kill("sidecar", "keeper", "broker")
	w.ok("down")
	// Without its message id, the server takes it as it would after the duplicate window.
	stored, err := w.bus().RequestMsg(&nats.Msg{Subject: original.Subject, Data: original.Data}, stepTimeout)
	check(t, err)
	lacks(t, string(stored.Data), "duplicate", "error")
	w.receives(w.finished("echo next"))
	w.ok("down")
	w.inboxIsEmpty()
}

func TestKilledWaiterLeavesTheResult(t *testing.T) {
	w := newWorld(t)
	id := w.finished("echo kept")
	w.arm(fault.ClientReceived)
	equal(t, w.spawn("wait", id).exitStatus(), -1)
	equal(t, w.receives(id).Redelivered, true)
	w.inboxIsEmpty()
}

func TestStdoutThatFailsConsumesNothing(t *testing.T) {
	w := newWorld(t)
	id := w.finished("echo kept")
	reader, writer, err := os.Pipe()
	check(t, errors.Join(err, reader.Close()))
	cmd := w.command(t.Context(), binary(), "inbox")
	cmd.Stdout = writer
	if cmd.Run() == nil {
		t.Error("inbox succeeded with nobody reading")
	}
	check(t, writer.Close())
	w.receives(id)
}

func TestForegroundCallerDies(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	caller := w.spawn("start", "--command", g.wait()+"; echo went on", "--description", "foreground")
	open := g.reached()
	caller.kill()
	open()
	equal(t, w.inbox("--wait_ms", "60000").Results[0].Result, "went on\n")
}

func TestCtrlCStopsForegroundJobs(t *testing.T) {
	w := newWorld(t)
	for _, args := range [][]string{{"start", "--description", "foreground", "--command"}, {"run"}} {
		g := w.gate()
		caller := w.spawn(append(args, g.wait())...)
		g.reached()
		check(t, caller.cmd.Process.Signal(syscall.SIGINT))
		caller.until("cancelled")
		equal(t, caller.exitStatus(), 130)
	}
	w.inboxIsEmpty()
}

func TestFollowerDoesNotTakeAForegroundResult(t *testing.T) {
	w := newWorld(t)
	follower := w.spawn("inbox", "--follow")
	follower.until(w.start("true"))
	for range 10 {
		equal(t, reply[codec.StartReply](w, "start", "true", "foreground").Consumed, true)
	}
	last := w.start("true")
	equal(t, jobsOf(decode[codec.Batch](t, follower.line())), []string{last})
}

func TestNewestFollowerWins(t *testing.T) {
	w := newWorld(t)
	// A follower is known to have arrived once it has been given something.
	arrive := func() *process {
		follower := w.spawn("inbox", "--follow")
		eventually(t, "the follower is served", func() bool {
			w.finished("true")
			return len(follower.lines) > 0
		})
		return follower
	}
	oldest := arrive()
	older := arrive()
	newest := arrive()
	older.kill()
	for range 5 {
		newest.until(w.start("true"))
	}
	eventually(t, "the batch is acknowledged", func() bool { return reply[codec.Session](w, "session", "show").Quiescent })
	newest.kill()
	oldest.until(w.start("true"))
}

func TestFollowerWithManualAckWaitsForIt(t *testing.T) {
	w := newWorld(t)
	follower := w.spawn("inbox", "--follow", "--manual_ack")
	first := decode[codec.Batch](t, follower.until(w.start("true")))
	second := w.finished("true")
	third := w.finished("true")
	w.ok("ack", first.DeliveryID)
	equal(t, jobsOf(decode[codec.Batch](t, follower.line())), []string{second, third})
}

func TestWaitingInboxEndsWithItsConversation(t *testing.T) {
	w := newWorld(t)
	follower := w.spawn("inbox", "--follow", "--epoch", "1")
	follower.until(w.start("true"))
	w.ok("session", "new")
	equal(t, follower.exitStatus(), 0)
	w.receives(w.finished("true"))
}

func TestExecSinkIsRetried(t *testing.T) {
	w := newWorld(t)
	id := w.finished("echo payload")
	w.ok("inbox", "--exec", `cat >>tries; [ "$(wc -l <tries)" -ge 4 ]`)
	var tries []codec.Batch
	for line := range strings.Lines(readFile(t, w.path("tries"))) {
		tries = append(tries, decode[codec.Batch](t, line))
	}
	equal(t, len(tries), 4)
	for i, try := range tries {
		want := tries[0]
		want.Redelivered = i > 0
		equal(t, try, want)
	}
	equal(t, w.history(id), []string{"started", "ended", "published", "offered", "retried", "retried", "retried", "consumed"})
	steps := reply[codec.History](w, "why", id).Events[3:7]
	for i, least := range []time.Duration{500 * time.Millisecond, time.Second, 2 * time.Second} {
		if gap := protocol.Millis(steps[i+1].At - steps[i].At); gap < least-time.Millisecond {
			t.Errorf("retry %d came after %s", i+1, gap)
		}
	}
	contains(t, steps[1].Detail, "exit status 1")
	w.inboxIsEmpty()
}

func TestHungSinkHoldsUpNobody(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	stuck := w.finished("true")
	sink := w.spawn("inbox", "--follow", "--exec", "exec "+g.wait())
	g.reached()
	w.as("bob").ok("run", "true")
	w.receives(w.finished("true"))
	w.ok("down")
	equal(t, sink.exitStatus(), 1)
	equal(t, w.service("sidecar").Alive(), false)
	equal(t, w.receives(stuck).Redelivered, true)
}

func TestBatchLimits(t *testing.T) {
	w := newWorld(t)
	c := w.client()
	run := func(n int, command string) (ids []string) {
		for range n {
			job, err := c.Start(t.Context(), codec.StartParams{Command: command, Description: "fill", Background: true})
			check(t, err)
			_, err = c.Logs(t.Context(), job.ID, 0, true, func([]byte, int64) error { return nil })
			check(t, err)
			ids = append(ids, job.ID)
		}
		return ids
	}
	ids := run(70, "true")
	equal(t, w.receives(ids[:64]...).More, true)
	equal(t, w.receives(ids[64:]...).More, false)

	drain := func(ids []string, size func(line string) int, limit int, flags ...string) {
		var got []string
		for more := true; more; {
			line := w.ok(append([]string{"inbox"}, flags...)...)
			batch := decode[codec.Batch](t, line)
			got = append(got, jobsOf(batch)...)
			more = batch.More
			if size(line) > limit || len(batch.Results) == len(ids) {
				t.Fatalf("a batch of %d results has size %d", len(batch.Results), size(line))
			}
		}
		equal(t, got, ids)
	}
	quotes := `head -c 11000 /dev/zero | tr '\0' '"'`
	drain(run(20, quotes), func(line string) int { return len(line) }, 512<<10)
	drain(run(8, quotes), func(line string) int { return len([]rune(decode[codec.Batch](t, line).Message.Content.Text + "\n")) }, 1000, "--max_chars", "1000")
}

func TestTranscriptSink(t *testing.T) {
	w := newWorld(t)
	check(t, os.WriteFile(w.path("t.jsonl"), []byte("\ufeffnotes\r\n\r\nwith no newline"), 0o600))
	var ids []string
	for _, point := range []fault.Point{fault.ClientReceived, fault.SinkHalfWritten, fault.SinkWritten} {
		ids = append(ids, w.finished("echo "+string(point)))
		w.arm(point)
		equal(t, w.spawn("inbox", "--transcript", "t.jsonl").exitStatus(), -1)
		w.ok("inbox", "--transcript", "t.jsonl", "--wait_ms", "60000")
	}
	lines := slices.Collect(strings.Lines(readFile(t, w.path("t.jsonl"))))
	equal(t, lines[:3], []string{"\ufeffnotes\r\n", "\r\n", "with no newline\n"})
	var got []string
	for _, line := range lines[3:] {
		got = append(got, jobsOf(decode[codec.Batch](t, line))...)
	}
	equal(t, got, ids)
	w.inboxIsEmpty()
}

func TestBatchKeepsItsIDWhenItsConversationReturns(t *testing.T) {
	w := newWorld(t)
	w.ok("session", "new", "--conversation", "A")
	w.finished("true")
	w.arm(fault.SinkWritten)
	w.spawn("inbox", "--transcript", "a.jsonl").exitStatus()
	w.ok("session", "new", "--conversation", "B")
	w.inboxIsEmpty()
	w.ok("session", "new", "--conversation", "A")
	equal(t, w.inbox("--transcript", "a.jsonl").Redelivered, true)
	equal(t, strings.Count(readFile(t, w.path("a.jsonl")), "\n"), 1)
	w.inboxIsEmpty()
}

func TestAdoptFromAnotherSession(t *testing.T) {
	alice := newWorld(t)
	bob := alice.as("bob")
	carol := alice.as("carol")
	g := alice.gate()
	running := alice.start(g.wait() + "; echo moved")
	pending := alice.finished("seq 20000")
	bob.fails(codec.InvalidArgument, "not a dead letter", "adopt", pending, "--from", "alice")

	bob.ok("adopt", running, "--from", "alice")
	g.open()
	equal(t, bob.receives(running).Results[0].Result, "moved\n")
	alice.fails(codec.NotFound, running, "get", running)

	alice.ok("session", "close")
	bob.ok("adopt", pending, "--from", "alice")
	carol.fails(codec.NotFound, pending, "adopt", pending, "--from", "alice")
	bob.receives(pending)
	contains(t, bob.ok("read", "agent://"+pending), "\n10000\n")
	alice.fails(codec.InvalidArgument, "consumed", "adopt", pending)
	alice.inboxIsEmpty()
	for id := range bob.dead("--all") { // only the message that a job was adopted is left
		equal(t, ids.IsMessage(id), true)
	}
}
