package integration

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/proc"
)

// transcriptOf returns every result in a transcript.
func transcriptOf(t *testing.T, path string) (results []codec.Result) {
	t.Helper()
	for line := range strings.Lines(readFile(t, path)) {
		results = append(results, decode[codec.Batch](t, line).Results...)
	}
	return results
}

// drain fills the transcript "t" until the session is quiescent, through any kill.
func (w *world) drain() []codec.Result {
	w.t.Helper()
	eventually(w.t, "the session is quiescent", func() bool {
		_, _ = w.try("inbox", "--transcript", "t", "--wait_ms", "100")
		shown, err := w.try("session", "show")
		return err == nil && strings.Contains(shown, `"quiescent":true`) && strings.Contains(shown, `"live":true`)
	})
	return transcriptOf(w.t, w.path("t"))
}

// The fault points on a result's way, in order.
var (
	runPoints = []fault.Point{
		fault.StartReceived, fault.StartRecorded, fault.SpawnSent, fault.KeeperSpawned, fault.SpawnRecorded,
		fault.KeeperReaped, fault.KeeperRecorded, fault.EndReceived, fault.EndRecorded,
	}
	deliveryPoints = []fault.Point{
		fault.BatchPublished, fault.OfferDecided, fault.OfferRecorded, fault.ClientReceived, fault.SinkHalfWritten,
		fault.SinkWritten, fault.AckReceived, fault.AckRecorded, fault.StoreCommitted,
	}
)

// TestDeathAtEveryStep kills whichever process reaches each point of a result's way.
// TestDeathAtEveryStepInOtherWays has the combinations that it leaves out.
func TestDeathAtEveryStep(t *testing.T) {
	t.Parallel()
	dieAt(t, "waiting", runPoints, deliveryPoints)
	dieAt(t, "later", deliveryPoints)
}

// dieAt runs a subtest for each point. The way is one of:
//   - "waiting": a sink is already waiting, so the result is offered to it as it is published;
//   - "later": the sink comes after the result, so the offer goes through the ledger;
//   - "queued": as "later", and the job first waits for a slot.
func dieAt(t *testing.T, way string, points ...[]fault.Point) {
	for _, point := range slices.Concat(points...) {
		t.Run(string(point)+"/"+way, func(t *testing.T) {
			w := newWorld(t, "JOBCAR_MAX_JOBS=1")
			g := w.gate()
			before := w.start("true")
			if way == "waiting" {
				w.spawn("inbox", "--follow", "--transcript", "t")
			}
			w.drain()
			if way == "queued" {
				before = w.start(g.wait(), "--request_id", "blocker")
			} else {
				w.arm(point)
			}
			id := w.start("echo x >>ran; echo output; exit 7")
			if way == "queued" {
				open := g.reached()
				w.arm(point)
				open()
			}
			w.drain()
			if point == fault.StoreCommitted { // forgetting a job moves the journal to the archive
				spare := reply[codec.StartReply](w, "start", "true", "spare").ID
				_, _ = w.try("forget", spare) // its retry may find the job gone
				w.fails(codec.NotFound, spare, "get", spare)
			}
			if point != fault.StartReceived || way != "queued" {
				equal(t, w.fired(point), true)
			}

			w.ok("down")
			seen := map[string]int{}
			for _, r := range w.drain() {
				seen[r.JobID]++
				// Only at these points can the exit status be lost with the keeper.
				if lost := r.Cause == codec.Lost && (point == fault.KeeperSpawned || point == fault.KeeperReaped || point == fault.KeeperRecorded && way == "queued"); r.JobID == id && !lost {
					equal(t, []any{r.Cause, *r.ExitCode, r.Result, readFile(t, w.path("ran"))}, []any{codec.Exited, 7, "output\n", "x\n"})
				}
			}
			ran, _ := os.ReadFile(w.path("ran"))
			equal(t, []any{seen[before], seen[id], len(seen), len(ran) <= 2}, []any{1, 1, reply[codec.JobList](w, "list").Total, true})
		})
	}
}

func TestDeathAroundDeadLetters(t *testing.T) {
	for _, point := range []fault.Point{fault.EpochRecorded, fault.DeadLetterWritten, fault.AdoptRecorded, fault.DeadLetterRequeued} {
		t.Run(string(point), func(t *testing.T) {
			w := newWorld(t)
			id := w.finished("echo kept")
			w.arm(point)
			equal(t, reply[codec.EpochReply](w, "session", "new").Epoch, 2)
			w.inboxIsEmpty()
			equal(t, w.dead(), map[string]codec.Reason{id: codec.StaleEpoch})
			w.ok("adopt", id)
			equal(t, w.fired(point), true)
			equal(t, w.receives(id).Results[0].Result, "kept\n")
			w.inboxIsEmpty()
			equal(t, w.dead(), map[string]codec.Reason{})
		})
	}
}

func TestJobOutlivesItsSidecarAndBroker(t *testing.T) {
	for _, victims := range [][]string{{"sidecar"}, {"broker"}, {"sidecar", "broker"}} {
		t.Run(strings.Join(victims, "+"), func(t *testing.T) {
			w := newWorld(t)
			g := w.gate()
			caller := w.spawn("start", "echo before; "+g.wait()+"; echo after; exit 7", "foreground")
			open := g.reached()
			w.kill(victims...)
			open()
			job := decode[codec.StartReply](t, caller.line())
			equal(t, []any{job.Status, *job.ExitCode, *job.OutputTail, job.Consumed, caller.exitStatus()}, []any{codec.Failed, 7, "before\nafter\n", true, 0})
			w.inboxIsEmpty()
			equal(t, reply[codec.JobList](w, "list").Total, 1)
		})
	}
}

func TestWhatWasKilledComesBackUnasked(t *testing.T) {
	w := newWorld(t)
	w.ok("up")
	for _, role := range []string{"sidecar", "broker", "keeper", "sidecar"} {
		w.kill(role)
		eventually(t, "the "+role+" is back", func() bool { return w.service(role).Alive() })
		w.ok("run", "true")
	}
	equal(t, servicesOf(w), map[string]int{"broker": 1, "sidecar": 1, "keeper": 1})
}

func TestDeadlineHoldsWithoutASidecar(t *testing.T) {
	w := newWorld(t)
	id := w.start("sleep 600", "--max_duration_ms", "1500")
	job := proc.Identify(*w.get(id).PID)
	sidecar := w.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	eventually(t, "the job is ended", func() bool { return !job.Alive() })
	sidecar.Signal(syscall.SIGKILL)
	equal(t, w.receives(id).Results[0].Cause, codec.Timeout)
}

func TestReplacingTheBinaryKeepsJobs(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	installed := w.path("jobcar")
	install := func() {
		equal(t, w.spawnProgram("/bin/sh", "-c", `cp "$0" jobcar.new && mv jobcar.new jobcar && exec ./jobcar up`, binary()).exitStatus(), 0)
	}
	install()
	id := w.start(g.wait() + "; echo whole; exit 7")
	waiter := w.spawnProgram(installed, "wait", id)
	sidecar := w.service("sidecar")
	keeper := w.service("keeper")
	install()
	equal(t, []bool{sidecar.Alive(), keeper.Alive()}, []bool{false, true})
	g.open()
	r := decode[codec.WaitReply](t, waiter.line()).Result
	equal(t, []any{*r.ExitCode, r.Result}, []any{7, "whole\n"})
}

func TestJobsGoOnWhileTheServerIsAway(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	w := s.machine("alice")
	first := w.gate()
	second := w.gate()
	before := w.start(first.wait())
	across := w.start(second.wait() + "; exit 7")
	s.process.kill()

	first.open()
	w.awaitEnd(before)
	during := w.finished("echo started meanwhile")
	equal(t, reply[codec.Session](w, "session", "show").Quiescent, false)
	// A sidecar cannot start without its server, so its keeper goes on trying.
	job := proc.Identify(*w.get(across).PID)
	w.kill("sidecar")
	second.open()
	eventually(t, "the job ends", func() bool { return !job.Alive() })
	w.fails(codec.Unavailable, "cannot connect", "inbox")

	s.restart()
	eventually(t, "the sidecar is back", func() bool { return reply[codec.Session](w, "session", "show").Pending == 3 })
	equal(t, *w.receives(before, during, across).Results[2].ExitCode, 7)
}

func TestServerThatLostItsStore(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	w := s.machine("alice")
	w.ok("run", "true")
	id := w.finished("echo kept")
	w.ok("up", "--max_jobs", "9")
	sidecar := w.service("sidecar")
	s.process.kill()
	s.wipe()
	s.restart()
	eventually(t, "the sidecar notices", func() bool { return !sidecar.Alive() })
	w.inboxIsEmpty()
	equal(t, w.dead(), map[string]codec.Reason{id: codec.StaleEpoch})
	w.ok("adopt", id)
	equal(t, w.receives(id).Results[0].Result, "kept\n")
}

// A waiting caller's offer is stored only in the result's own message.
func TestInlineOfferKeepsItsID(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	caller := w.spawn("start", g.wait(), "foreground", "--manual_ack")
	g.open()
	job := decode[codec.StartReply](t, caller.line())
	equal(t, caller.exitStatus(), 0)
	w.kill("sidecar", "broker")
	again := w.receives(job.ID)
	equal(t, []any{again.DeliveryID, again.Redelivered}, []any{job.DeliveryID, true})
}
