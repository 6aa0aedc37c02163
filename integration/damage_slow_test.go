//go:build slow

package integration

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/jobcar/jobcar/subjects"
)

// After the loss, the ledger's stream reuses sequence numbers that the checkpoint already covers.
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
	ids := w.finishJobs(20)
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
	ids := w.finishJobs(20)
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
