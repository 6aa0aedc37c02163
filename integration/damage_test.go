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

// finishJobs runs jobs to their end, and returns their ids once JetStream has every result.
func (w *world) finishJobs(count int) (ids []string) {
	w.t.Helper()
	c := w.client()
	for i := range count {
		p := codec.StartParams{Command: fmt.Sprint("echo ", i), Description: "one of many", Background: true}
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
			ids := w.finishJobs(200)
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
	ids := w.finishJobs(70)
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
