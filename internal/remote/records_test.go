package remote

import (
	"context"
	"log/slog"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// outbox counts what is posted to it. It is also an Events.
type outbox struct{ posted atomic.Int64 }

func (o *outbox) Post(delivery.Item)          { o.posted.Add(1) }
func (*outbox) Flush(context.Context, string) {}
func (*outbox) JobChanged(job.Record)         {}

func newTestRecords(t *testing.T) (*Records, *outbox) {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	set := &settings.Settings{}
	check(t, set.Complete())
	dir := home.Session(t.TempDir())
	s, err := store.Open(dir, time.Second, log)
	check(t, err)
	tasks := background.NewGroup(log)
	t.Cleanup(func() {
		tasks.Stop()
		check(t, s.Close())
	})
	out := &outbox{}
	return newRecords(Config{
		Dir: dir, Sessions: session.NewRegistry("owner", nil), Table: jobtable.New(s, out, out),
		Expiry: retention.NewExpiry(s, set, log), Tasks: tasks, Log: log,
	}), out
}

func runningOn(t *testing.T, r *Records, id, runner string) job.Record {
	t.Helper()
	rec, err := r.recordView("owner", codec.Job{ID: id, Runner: &runner, Status: codec.Running, Epoch: 1}, nil, false)
	check(t, err)
	return rec
}

func resultFrom(id, runner string) codec.Result {
	return codec.Result{JobID: id, Runner: runner, Cause: codec.Exited, ExitCode: new(0), FinishedAt: 5, Result: "done"}
}

func TestJobEndsByItsResultOrItsOwnerNeverBoth(t *testing.T) {
	r, out := newTestRecords(t)
	var concluded int64
	for i := range 60 {
		id := strconv.Itoa(i)
		runningOn(t, r, id, "runner")
		var delivered bool
		arrive := func() { delivered = r.RecordResult("owner", resultFrom(id, "runner")) }
		giveUp := func() {
			if err := r.conclude(id, codec.Outcome{Cause: codec.Lost}); err != nil {
				t.Error(err)
			}
		}
		switch i % 3 {
		case 0:
			arrive()
			giveUp()
		case 1:
			giveUp()
			arrive()
		default:
			var group sync.WaitGroup
			group.Go(giveUp)
			group.Go(arrive)
			group.Wait()
		}
		rec, err := r.table.Get(id)
		check(t, err)
		lost := rec.Outcome.Cause == codec.Lost
		if lost {
			concluded++
		}
		if delivered == lost || (rec.LateResult != nil) != lost || out.posted.Load() != concluded {
			t.Fatalf("job %s: delivered %v, %d posted, %+v", id, delivered, out.posted.Load(), rec)
		}
	}
}

func TestOwnersOwnResultIsDelivered(t *testing.T) {
	r, _ := newTestRecords(t)
	runningOn(t, r, "job", "runner")
	check(t, r.conclude("job", codec.Outcome{Cause: codec.Lost}))
	own, err := r.table.Result("job")
	check(t, err)
	if !r.RecordResult("owner", own) {
		t.Error("it was taken for a late result")
	}
}

func TestOnlyItsRunnerChangesAJob(t *testing.T) {
	r, _ := newTestRecords(t)
	runningOn(t, r, "job", "runner")
	runningOn(t, r, "job", "stranger")
	r.RecordResult("owner", resultFrom("job", "stranger"))
	rec, err := r.RecordAnswer(runningOn(t, r, "job", "runner"), codec.Job{ID: "job", Runner: new("runner"), Status: codec.Completed, AgentID: new("../x")})
	check(t, err)
	if rec.Runner != "runner" || rec.Ended() || rec.AgentID != "" {
		t.Errorf("got %+v", rec)
	}
}

func TestLedgerRestoresOnlyWhatHasNotArrived(t *testing.T) {
	r, _ := newTestRecords(t)
	for id, arrived := range map[string]bool{"waiting": false, "arrived": true} {
		entry := delivery.RemoteJob{ID: id, Keys: []string{id}, Assignee: delivery.Assignee{Pool: "gpu"}, Epoch: 2, QueuePosition: "7"}
		added, err := r.restore(recordFromLedger("owner", entry), arrived)
		check(t, err)
		rec, found, _ := r.table.ByKey([]string{id})
		if added == arrived || found == arrived || (found && !reflect.DeepEqual(ledgerEntry(rec), entry)) {
			t.Errorf("%s: added %v, %+v", id, added, rec)
		}
	}
}
