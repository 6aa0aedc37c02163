package jobtable

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// recorder is an Outbox and an Events.
type recorder struct{ posted []delivery.Item }

func (r *recorder) Post(item delivery.Item)     { r.posted = append(r.posted, item) }
func (*recorder) Flush(context.Context, string) {}
func (*recorder) JobChanged(job.Record)         {}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTable(t *testing.T) (*Table, *recorder) {
	t.Helper()
	s, err := store.Open(home.Session(t.TempDir()), time.Second, slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	outbox := &recorder{}
	return New(s, outbox, outbox), outbox
}

func running(id string, keys ...string) job.Record {
	return job.Record{ID: id, Keys: keys, Ownership: job.Ownership{Owner: "a", Epoch: 1}, State: job.State{Status: codec.Running}}
}

func insert(t *testing.T, table *Table, rec job.Record) job.Record {
	t.Helper()
	stored, _, err := table.Insert(rec)
	check(t, err)
	return stored
}

func endOnce(rec *job.Record) bool {
	if rec.Ended() {
		return false
	}
	rec.End(codec.Outcome{Cause: codec.Stopped}, 1)
	return true
}

func TestConcurrentEndsPostOnceBeforeDone(t *testing.T) {
	table, outbox := newTable(t)
	insert(t, table, running("job"))
	done := table.Done("job")
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if _, _, err := table.End("job", job.Text{}, true, endOnce); err != nil {
				t.Error(err)
			}
		})
	}
	<-done
	if len(outbox.posted) != 1 {
		t.Errorf("%d results were posted when it was done", len(outbox.posted))
	}
	group.Wait()
	if len(outbox.posted) != 1 || len(table.Active("a")) != 0 {
		t.Errorf("posted %v, active %v", outbox.posted, table.Active("a"))
	}
}

func TestKeysAreUnique(t *testing.T) {
	table, _ := newTable(t)
	first := running("first", "key")
	first.AgentID = "name"
	insert(t, table, first)
	if got, repeat, err := table.Insert(running("second", "other", "key")); err != nil || !repeat || got.ID != "first" {
		t.Errorf("a repeat gives %s, %v, %v", got.ID, repeat, err)
	}
	namesake := running("third")
	namesake.AgentID = "name"
	if _, _, err := table.Insert(namesake); !codec.InvalidArgument.Is(err) {
		t.Errorf("a second job with the agent id gives %v", err)
	}
}

func TestOwnPoolJobKeepsItsWaitersAndKeys(t *testing.T) {
	table, _ := newTable(t)
	queued := running("job", "request")
	queued.Remote = true
	queued.AgentID = "name"
	insert(t, table, queued)
	done := table.Done("job")

	taken := running("job", "claim")
	taken.AgentID = "name"
	if got := insert(t, table, taken); !slices.Equal(got.Keys, []string{"claim", "request"}) || len(table.RemoteByRunner()) != 0 {
		t.Errorf("got %+v", got)
	}
	if table.Done("job") != done {
		t.Error("its waiters would never wake")
	}
}

func TestLoadOnOtherStreamsRepublishesWithEpochZero(t *testing.T) {
	table, outbox := newTable(t)
	_, err := table.Load("old")
	check(t, err)
	insert(t, table, running("running"))
	for id, consumedAt := range map[string]int64{"unconsumed": 0, "consumed": 1} {
		rec := running(id)
		endOnce(&rec)
		rec.Delivery = job.Delivery{Stage: job.HandedOver, ConsumedAt: consumedAt}
		insert(t, table, rec)
	}
	next := New(table.store, outbox, outbox)
	_, err = next.Load("new")
	check(t, err)
	if len(outbox.posted) != 1 || outbox.posted[0].JobID != "unconsumed" || outbox.posted[0].Epoch != 0 {
		t.Errorf("posted %+v", outbox.posted)
	}
	if active := next.Active(""); !slices.Equal(active, []string{"running"}) {
		t.Errorf("active: %v", active)
	}
}
