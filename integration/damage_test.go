package integration

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// pileUp runs jobs to their end, and returns their ids once JetStream has every result.
func (w *world) pileUp(count int, change ...func(*codec.StartParams)) (ids []string) {
	w.t.Helper()
	c := w.client()
	for i := range count {
		p := codec.StartParams{Command: fmt.Sprint("echo ", i), Description: "one of many", Background: true}
		for _, apply := range change {
			apply(&p)
		}
		started, err := c.Start(w.t.Context(), p)
		check(w.t, err)
		ids = append(ids, started.JobID)
	}
	eventually(w.t, "the jobs end", func() bool {
		state, err := client.Call(w.t.Context(), c, codec.OpSessionShow, codec.None{})
		return err == nil && state.Running == 0
	})
	c.Close()
	slices.Sort(ids)
	return ids
}

// damageBlock changes one byte of a stream under dir, where it first mentions text.
func damageBlock(t *testing.T, dir string, stream subjects.Stream, text string) {
	t.Helper()
	for path, data := range filesUnder(t, dir) {
		at := bytes.Index(data, []byte(text))
		if at >= 0 && filepath.Ext(path) == ".blk" && filepath.Base(filepath.Dir(filepath.Dir(path))) == string(stream) {
			data[at] ^= 0xff
			check(t, os.WriteFile(path, data, 0o600))
			return
		}
	}
	t.Fatalf("no block of %s has %q", stream, text)
}

func (w *world) receivesEachOnce(ids []string) {
	w.t.Helper()
	equal(w.t, slices.Sorted(maps.Keys(w.collect(len(ids)))), ids)
	w.inboxIsEmpty()
}

func (w *world) doctorTellsOfDamage() {
	w.t.Helper()
	report, err := w.try("doctor")
	equal(w.t, err != nil, true)
	contains(w.t, report, "found damaged")
}

func TestDamagedResultsComeAgain(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*world){
		"killed":    func(w *world) { w.kill("keeper", "sidecar", "broker") },
		"shut down": func(w *world) { w.ok("down") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			ids := w.pileUp(200)
			stop(w)
			damageBlock(t, w.home, subjects.ResultStream, ids[10])
			w.receivesEachOnce(ids)
			w.doctorTellsOfDamage()
			w.receives(w.finished("true"))
		})
	}
}

func TestDamagedDeadLettersComeAgain(t *testing.T) {
	w := newWorld(t)
	w.ok("session", "new", "--conversation", "first")
	ids := w.pileUp(70)
	w.ok("session", "new", "--conversation", "second")
	js, err := jetstream.New(w.bus())
	check(t, err)
	results, err := js.Stream(t.Context(), string(subjects.ResultStream))
	check(t, err)
	check(t, results.Purge(t.Context())) // as the sidecar does sooner or later
	w.ok("down")
	damageBlock(t, w.home, subjects.DeadStream, ids[0])
	w.inboxIsEmpty()
	equal(t, slices.Sorted(maps.Keys(w.dead())), ids)
	w.ok("session", "new", "--conversation", "first")
	w.receivesEachOnce(ids)
	w.doctorTellsOfDamage()
}

func TestDamagedLedgerRepeatsNothingUnmarked(t *testing.T) {
	w := newWorld(t)
	consumed := w.finished("echo consumed")
	w.receives(consumed)
	w.finished("echo seen") // its start also syncs the note that the first was consumed
	seen := w.inbox("--manual_ack")
	w.kill("keeper", "sidecar", "broker")
	damageBlock(t, w.home, subjects.LedgerStream, consumed)

	again := w.inbox()
	equal(t, again.Redelivered, true)
	equal(t, slices.Contains(jobsOf(again), seen.Results[0].JobID), true)
	equal(t, w.receives(w.finished("echo later")).Redelivered, false)
	w.doctorTellsOfDamage()
}

// The checkpoint then names a sequence that the ledger's stream gives out again.
func TestLedgerGoesOnAfterLosingWhatItsCheckpointHas(t *testing.T) {
	w := newWorld(t)
	first := w.finished("true")
	w.receives(first)
	for range 5 {
		w.receives(w.finished("true"))
	}
	w.ok("session", "new") // which saves a checkpoint
	w.kill("keeper", "sidecar", "broker")
	damageBlock(t, w.home, subjects.LedgerStream, first)
	w.inboxIsEmpty()
	w.finished("true")
	offered := w.inbox("--manual_ack")
	w.kill("sidecar")
	equal(t, w.inbox().DeliveryID, offered.DeliveryID)
	w.doctorTellsOfDamage() // which only the broker has seen
}

func TestServerComesBackDamagedUnderALiveSidecar(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	w := s.machine("alice")
	ids := w.pileUp(20)
	w.ok("up", "--max_jobs", "9") // a new sidecar has scanned them all
	s.process.kill()
	damageBlock(t, s.w.dir, subjects.ResultStream, "jobcar.result.")
	s.restart()
	eventually(t, "the sidecar notices", func() bool {
		report, _ := w.try("doctor")
		return bytes.Contains([]byte(report), []byte("found damaged"))
	})
	w.kill("sidecar")
	w.receivesEachOnce(ids)
}

func TestRunnerSendsAgainWhatItsOwnerNeverGot(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	alice := s.machine("alice")
	runner := s.machine("runner")
	runner.ok("up", "--allow", "alice")
	g := alice.gate()
	id := alice.start(g.wait(), "--on", "runner")
	open := g.reached()
	alice.kill("keeper", "sidecar")
	conn := s.dial()
	open()
	eventually(t, "the result is stored", func() bool { return streamInfo(t, conn, subjects.ResultStream).State.Msgs == 1 })
	s.process.kill()
	damageBlock(t, s.w.dir, subjects.ResultStream, id)
	s.restart()
	alice.receives(id)
}

// A server that was shut down trusts its index, and finds the damage only as it reads.
func TestDamageThatAServerHasNotNoticed(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	w := s.machine("alice")
	w.receives(w.finished("true"))
	ids := w.pileUp(20)
	last := w.finished("true")
	ids = slices.Sorted(slices.Values(append(ids, last)))
	w.ok("down")
	check(t, s.process.cmd.Process.Signal(os.Interrupt))
	s.process.exitStatus()
	damageBlock(t, s.w.dir, subjects.ResultStream, ids[5])
	damageBlock(t, s.w.dir, subjects.ResultStream, last)
	damageBlock(t, s.w.dir, subjects.LedgerStream, "acked")
	damageBlock(t, s.w.dir, subjects.LedgerStream, "left") // its last record
	s.restart()
	w.receivesEachOnce(ids)
	w.doctorTellsOfDamage()
}
