package runner

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
)

// These run real jobs under a real keeper, which is this test program run again.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// noBus stands in for everything of a sidecar's that needs NATS.
type noBus struct{}

func (noBus) Post(delivery.Item)            {}
func (noBus) Flush(context.Context, string) {}
func (noBus) JobChanged(job.Record)         {}
func (noBus) UnreadMessages(string) int     { return 0 }
func (noBus) Compact()                      {}

type fixture struct {
	*Runner
	t      *testing.T
	series *ids.Series
	close  func(keeper.CloseMode)
}

// open starts a runner with one slot, as a new sidecar would.
func open(t *testing.T, h home.Home) *fixture {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	set := &settings.Settings{MaxJobs: 1}
	check(t, set.Complete())
	dir, err := h.Create("a")
	check(t, err)
	records, err := store.Open(dir, time.Second, log)
	check(t, err)
	table := jobtable.New(records, noBus{}, noBus{})
	tasks := background.NewGroup(log)
	keeperClient := NewKeeperClient(dir, nil)
	r := New(Config{
		Name: "a", Home: h, Settings: set, Table: table, Keeper: keeperClient, Expiry: retention.NewExpiry(records, set, log),
		Disk:    retention.NewDisk(retention.Config{Home: h, Dir: dir, Store: records, Settings: set, Keeper: keeperClient, Streams: noBus{}, Tasks: tasks, Log: log}),
		Inboxes: noBus{}, Busy: background.NewActivity(), Log: log,
	})
	var once sync.Once
	f := &fixture{Runner: r, t: t, series: ids.NewSeries(ids.JobPrefix)}
	f.close = func(mode keeper.CloseMode) {
		once.Do(func() {
			if mode == keeper.Shutdown {
				check(t, r.StopAll(context.Background()))
			}
			tasks.Stop()
			r.Close(mode)
			check(t, records.Close())
		})
	}
	t.Cleanup(func() { f.close(keeper.Shutdown) })
	unsettled, err := table.Load("streams")
	check(t, err)
	check(t, r.Resume(t.Context(), unsettled))
	return f
}

// newHome is removed only as far as it can be, since the keeper leaves in its own time.
func newHome(t *testing.T) home.Home {
	t.Helper()
	dir, err := os.MkdirTemp("", "jobcar-runner") //nolint:usetesting // see above
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return home.Home(dir)
}

func (f *fixture) start(owner, command string, keys ...string) job.Record {
	f.t.Helper()
	rec, err := f.Start(f.t.Context(), job.Record{
		ID:        f.series.Next(),
		Keys:      keys,
		Spec:      job.Spec{Command: command, Type: "bash", Shell: "/bin/sh", Dir: "/", OpenStdin: true},
		Ownership: job.Ownership{Owner: owner, Epoch: 1},
	}, Input{Inherited: Inherited{Env: "PATH=" + os.Getenv("PATH")}})
	check(f.t, err)
	return rec
}

func (f *fixture) result(id string) codec.Result {
	f.t.Helper()
	<-f.table.Done(id)
	result, err := f.table.Result(id)
	check(f.t, err)
	return result
}

func TestQueueRepeatAndBorrowedSlot(t *testing.T) {
	f := open(t, newHome(t))
	first := f.start("a", "read line", "key")
	second := f.start("a", "echo second")
	if first.Status != codec.Running || second.Status != codec.Queued {
		t.Fatalf("with one slot they are %s and %s", first.Status, second.Status)
	}
	if repeat := f.start("a", "echo again", "key"); repeat.ID != first.ID {
		t.Errorf("a repeat started %s", repeat.ID)
	}
	child := f.start(first.ID, "echo child")
	if got := f.result(child.ID).Result; strings.TrimSpace(got) != "child" {
		t.Errorf("the running job's own job printed %q", got)
	}
	f.Stop(first.ID)
	if got := f.result(first.ID).Status; got != codec.Cancelled {
		t.Errorf("the stopped job is %s", got)
	}
	if got := f.result(second.ID).Result; strings.TrimSpace(got) != "second" {
		t.Errorf("the queued job printed %q", got)
	}
	if load, _ := f.Load(); load != (Load{}) {
		t.Errorf("left over: %+v", load)
	}
}

func TestJobsOutliveTheirRunner(t *testing.T) {
	h := newHome(t)
	before := open(t, h)
	running := before.start("a", `read line; echo "$line"; exit 7`)
	queued := before.start("a", "echo queued")
	before.close(keeper.Detach)

	after := open(t, h)
	_, err := after.Input(t.Context(), keeper.Input{ID: running.ID, Data: []byte("typed\n")})
	check(t, err)
	if got := after.result(running.ID); codec.OrZero(got.ExitCode) != 7 || strings.TrimSpace(got.Result) != "typed" {
		t.Errorf("got %+v", got)
	}
	if got := after.result(queued.ID); got.Status != codec.Completed {
		t.Errorf("got %+v", got)
	}
}
