package retention

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/worktree"
)

// These give a real store jobs from the past, which the integration tests would
// have to wait minutes or days for.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const megabyte = 1 << 20

func ago(d time.Duration) int64 { return job.Now() - d.Milliseconds() }

func kept(id string, progress job.Delivery) job.Record { return job.Record{ID: id, Delivery: progress} }

// absent is a Keeper and Streams that have nothing to do.
type absent struct{}

func (absent) AwaitCollected(context.Context) {}
func (absent) Compact()                       {}

type fixture struct {
	Config
	expiry  *Expiry
	sweeper *Sweeper
	disk    *Disk
}

// stocked returns a session whose settled jobs each have a megabyte of output.
func stocked(t *testing.T, h home.Home, name string, recs ...job.Record) *fixture {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	cfg := Config{Home: h, Settings: &settings.Settings{}, Keeper: absent{}, Streams: absent{}, Tasks: background.NewGroup(log), Log: log}
	check(t, cfg.Settings.Complete())
	var err error
	cfg.Dir, err = h.Create(name)
	check(t, err)
	cfg.Bases = worktree.OpenBases(cfg.Dir)
	cfg.Store, err = store.Open(cfg.Dir, time.Second, log)
	check(t, err)
	for _, rec := range recs {
		rec.Owner = name
		rec.Status = codec.Failed
		rec.Outcome = &codec.Outcome{}
		rec.Stage = job.HandedOver
		rec.FileBytes = megabyte
		check(t, cfg.Store.Add(&rec, nil))
		check(t, os.WriteFile(cfg.Dir.Job(rec.ID).Ring(), make([]byte, megabyte), 0o600))
	}
	f := &fixture{Config: cfg, expiry: NewExpiry(cfg.Store, cfg.Settings, log), disk: NewDisk(cfg)}
	f.sweeper = NewSweeper(cfg, f.expiry)
	f.disk.remeasureAt.Store(never) // a measurement in the background would race with the test's own
	return f
}

func (f *fixture) close(t *testing.T) {
	t.Helper()
	f.Tasks.Stop()
	check(t, f.Store.Close())
}

func (f *fixture) wantFiles(t *testing.T, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(f.Dir.Jobs())
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v (%v)", got, want, err)
	}
}

func TestRetentionRunsFromConsumption(t *testing.T) {
	f := stocked(t, home.Home(t.TempDir()), "a", job.Record{ID: "long"}, job.Record{ID: "short"}, job.Record{ID: "unconsumed"})
	defer f.close(t)
	f.expiry.Handed("unconsumed")
	f.expiry.MarkConsumed("unconsumed", "another session")
	f.expiry.MarkConsumed("long", "a")
	f.Settings.Retention = time.Millisecond
	f.expiry.MarkConsumed("short", "a")
	for id, want := range map[string]time.Duration{"long": 24 * time.Hour, "short": time.Minute, "unconsumed": 168 * time.Hour} {
		rec, _ := f.Store.Get(id)
		if left := protocol.Millis(rec.ExpiresAt - job.Now()); left.Round(time.Minute) != want {
			t.Errorf("%s expires in %s, want %s", id, left, want)
		}
	}
}

func TestSweepAlsoClearsSessionsThatNeverReturn(t *testing.T) {
	h := home.Home(t.TempDir())
	later := ago(-time.Hour)
	recs := []job.Record{kept("due", job.Delivery{ExpiresAt: ago(time.Second)}), kept("kept", job.Delivery{ExpiresAt: later})}
	gone := stocked(t, h, "gone", recs...)
	gone.close(t)
	f := stocked(t, h, "a", recs...)
	defer f.close(t)
	for _, name := range []string{"kept.out", "old.upload", "recent.upload"} {
		check(t, os.WriteFile(f.Dir.Jobs()+"/"+name, nil, 0o600))
		if name != "recent.upload" {
			check(t, os.Chtimes(f.Dir.Jobs()+"/"+name, time.Time{}, time.Now().Add(-2*time.Hour)))
		}
	}

	if next, _ := f.sweeper.sweep(f.own()); next != later {
		t.Errorf("the next sweep is at %d, want %d", next, later)
	}
	check(t, f.own().removeOrphans())
	f.sweeper.sweepInactive()
	f.wantFiles(t, "kept.out", "recent.upload")
	gone.wantFiles(t, "kept.out")
}

func TestOnlyAnAbandonedSessionLosesItsDirectory(t *testing.T) {
	h := home.Home(t.TempDir())
	longAgo := time.Now().Add(-8 * 24 * time.Hour)
	expired := kept("job", job.Delivery{ExpiresAt: ago(time.Second)})
	unexpired := kept("job", job.Delivery{ExpiresAt: ago(-time.Hour)})
	for name, rec := range map[string]job.Record{
		"abandoned": expired, "has-a-job": unexpired, "has-settings": expired, "has-work": expired, "recent": expired, "starting": expired,
	} {
		stocked(t, h, name, rec).close(t)
		lock := h.Session(name).Sidecar().Path("lock")
		check(t, os.WriteFile(lock, nil, 0o600))
		if name != "recent" {
			check(t, os.Chtimes(lock, longAgo, longAgo))
		}
	}
	check(t, settings.Given{"max_jobs": {"1"}}.Save(h.Session("has-settings")))
	check(t, os.MkdirAll(h.Session("has-work").File(home.WorkspaceDir)+"/checkout", 0o700))
	launching, err := service.Lock(t.Context(), h.Session("starting").Sidecar().Path("launch"))
	check(t, err)

	f := stocked(t, h, "visitor")
	f.sweeper.sweepInactive()
	check(t, launching.Close())
	f.close(t)
	var left []string
	for _, dir := range h.Sessions() {
		left = append(left, dir.Name())
	}
	if want := []string{"has-a-job", "has-settings", "has-work", "recent", "starting", "visitor"}; !slices.Equal(left, want) {
		t.Errorf("left: %v, want %v", left, want)
	}
}

func TestEvictedJobLeavesNoTrace(t *testing.T) {
	old := kept("old", job.Delivery{ConsumedAt: ago(time.Hour)})
	old.Command = "hush"
	f := stocked(t, home.Home(t.TempDir()), "a", old)
	defer f.close(t)
	f.Settings.MaxDisk = megabyte
	f.disk.makeRoom(t.Context(), true)
	for _, name := range []string{store.ArchiveFile, store.JournalFile} {
		if data, err := os.ReadFile(f.Dir.File(name)); err != nil || bytes.Contains(data, []byte("hush")) {
			t.Errorf("%s still has it (%v)", name, err)
		}
	}
}

func TestEvictionOrder(t *testing.T) {
	f := stocked(t, home.Home(t.TempDir()), "a",
		kept("dead", job.Delivery{Dead: true}),
		kept("just-consumed", job.Delivery{ConsumedAt: job.Now()}),
		kept("old", job.Delivery{ConsumedAt: ago(time.Hour)}),
		kept("older", job.Delivery{ConsumedAt: ago(2 * time.Hour)}),
		kept("pending", job.Delivery{}))
	defer f.close(t)
	left := []string{"dead.out", "just-consumed.out", "old.out", "older.out", "pending.out"}
	for _, next := range []string{"older.out", "old.out", "dead.out", ""} {
		f.Settings.MaxDisk = settings.Bytes(len(left) * megabyte)
		f.disk.makeRoom(t.Context(), true)
		left = slices.DeleteFunc(left, func(name string) bool { return name == next })
		f.wantFiles(t, left...)
		if err := f.disk.Check(t.Context()); codec.ResourceExhausted.Is(err) != (next == "") {
			t.Fatalf("after %q: %v", next, err)
		}
	}
	if _, err := f.Store.Result("dead"); err != nil {
		t.Errorf("the dead letter's result went with its output: %v", err)
	}
}

// measuredSlowly has a sidecar measure the home as if that had many files, which keeps the figure valid for the rest of the test.
func measuredSlowly(t *testing.T, h home.Home) int64 {
	t.Helper()
	total := h.Size(t.Context())
	body := marshal.Pack(map[string]any{"v": 1, "bytes": total, "valid_until": time.Now().Add(5 * time.Minute).UnixMilli()})
	check(t, os.WriteFile(filepath.Join(string(h), "size.cache"), body, 0o600))
	return total
}

func TestSidecarsShareAMeasurement(t *testing.T) {
	h := home.Home(t.TempDir())
	f := stocked(t, h, "a", kept("pending", job.Delivery{}))
	defer f.close(t)
	before := measuredSlowly(t, h)
	check(t, os.WriteFile(f.Dir.Job("later").Ring(), make([]byte, megabyte), 0o600))
	f.disk.remeasure()
	if got := f.disk.estimate(); got != before {
		t.Fatalf("the estimate is %d, and the shared measurement %d", got, before)
	}

	f.disk.AddJob(int64(f.Settings.MaxDisk) / 10)
	f.disk.remeasure()
	if got := f.disk.estimate(); got != before+megabyte {
		t.Fatalf("after much growth the estimate is %d, want %d", got, before+megabyte)
	}
}

func TestOutdatedMeasurementRefusesNothing(t *testing.T) {
	h := home.Home(t.TempDir())
	f := stocked(t, h, "a", kept("pending", job.Delivery{}))
	defer f.close(t)
	f.Settings.MaxDisk = settings.Bytes(measuredSlowly(t, h) - 1)
	check(t, os.Remove(f.Dir.Job("pending").Ring()))
	f.disk.remeasure()
	if got := f.disk.estimate(); got > int64(f.Settings.MaxDisk) {
		t.Fatalf("the estimate is %d, over the limit of %d", got, f.Settings.MaxDisk)
	}
}
