package retention

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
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

func ago(d time.Duration) int64 { return now() - d.Milliseconds() }

// stocked returns a runner whose settled jobs each have a megabyte of output.
func stocked(t *testing.T, h home.Home, name string, recs ...store.Record) *Runner {
	t.Helper()
	cfg := Config{Name: name, Home: h, Log: slog.New(slog.DiscardHandler), Swept: func() {}, Crowded: func(context.Context, home.Session) {}}
	check(t, cfg.Settings.Complete())
	dir, err := h.Create(name)
	check(t, err)
	r, err := Open(cfg)
	check(t, err)
	for _, rec := range recs {
		rec.Owner = name
		rec.Status = codec.Failed
		rec.Outcome = &codec.Outcome{}
		rec.Stage = store.Handed
		rec.FileBytes = megabyte
		check(t, r.store.Add(&rec, nil))
		check(t, os.WriteFile(dir.Job(rec.ID).Ring(), make([]byte, megabyte), 0o600))
	}
	return r
}

func (r *Runner) wantFiles(t *testing.T, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(r.dir.Jobs())
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v (%v)", got, want, err)
	}
}

func TestRetentionRunsFromConsumption(t *testing.T) {
	r := stocked(t, home.Home(t.TempDir()), "a", store.Record{ID: "long"}, store.Record{ID: "short"}, store.Record{ID: "unconsumed"})
	defer func() { check(t, r.Close(keeper.Detach)) }()
	r.Handed("unconsumed")
	r.MarkConsumed("unconsumed", "another session")
	r.MarkConsumed("long", "a")
	r.cfg.Settings.Retention = time.Millisecond
	r.MarkConsumed("short", "a")
	for id, want := range map[string]time.Duration{"long": 24 * time.Hour, "short": time.Minute, "unconsumed": 168 * time.Hour} {
		if rec, _ := r.Get(id); protocol.Millis(rec.ExpiresAt-now()).Round(time.Minute) != want {
			t.Errorf("%s expires in %s, want %s", id, protocol.Millis(rec.ExpiresAt-now()), want)
		}
	}
}

func TestSweepAlsoClearsSessionsThatNeverReturn(t *testing.T) {
	h := home.Home(t.TempDir())
	later := ago(-time.Hour)
	recs := []store.Record{{ID: "due", ExpiresAt: ago(time.Second)}, {ID: "kept", ExpiresAt: later}}
	gone := stocked(t, h, "gone", recs...)
	check(t, gone.Close(keeper.Detach))
	r := stocked(t, h, "a", recs...)
	defer func() { check(t, r.Close(keeper.Detach)) }()
	for _, name := range []string{"kept.out", "old.upload", "recent.upload"} {
		check(t, os.WriteFile(r.dir.Jobs()+"/"+name, nil, 0o600))
		if name != "recent.upload" {
			check(t, os.Chtimes(r.dir.Jobs()+"/"+name, time.Time{}, time.Now().Add(-2*time.Hour)))
		}
	}

	if next, _ := r.sweep(shelf{r.dir, r.store}); next != later {
		t.Errorf("the next sweep is at %d, want %d", next, later)
	}
	check(t, shelf{r.dir, r.store}.removeStrays())
	r.tidyDormant()
	r.wantFiles(t, "kept.out", "recent.upload")
	gone.wantFiles(t, "kept.out")
}

func TestOnlyAnAbandonedSessionLosesItsDirectory(t *testing.T) {
	h := home.Home(t.TempDir())
	longAgo := time.Now().Add(-8 * 24 * time.Hour)
	expired := store.Record{ID: "job", ExpiresAt: ago(time.Second)}
	unexpired := store.Record{ID: "job", ExpiresAt: ago(-time.Hour)}
	for name, rec := range map[string]store.Record{
		"abandoned": expired, "has-a-job": unexpired, "has-settings": expired, "has-work": expired, "recent": expired, "starting": expired,
	} {
		check(t, stocked(t, h, name, rec).Close(keeper.Detach))
		lock := h.Session(name).Sidecar().Path("lock")
		check(t, os.WriteFile(lock, nil, 0o600))
		if name != "recent" {
			check(t, os.Chtimes(lock, longAgo, longAgo))
		}
	}
	check(t, settings.Given{"max_jobs": {"1"}}.Remember(h.Session("has-settings")))
	check(t, os.MkdirAll(h.Session("has-work").File(home.WorkspaceDir)+"/checkout", 0o700))
	turn, err := service.Lock(t.Context(), h.Session("starting").Sidecar().Path("launch"))
	check(t, err)

	r := stocked(t, h, "visitor")
	r.tidyDormant()
	check(t, errors.Join(turn.Close(), r.Close(keeper.Detach)))
	var left []string
	for _, dir := range h.Sessions() {
		left = append(left, dir.Name())
	}
	if want := []string{"has-a-job", "has-settings", "has-work", "recent", "starting", "visitor"}; !slices.Equal(left, want) {
		t.Errorf("left: %v, want %v", left, want)
	}
}

func TestEvictedJobLeavesNoTrace(t *testing.T) {
	r := stocked(t, home.Home(t.TempDir()), "a", store.Record{ID: "old", Command: "hush", ConsumedAt: ago(time.Hour)})
	defer func() { check(t, r.Close(keeper.Detach)) }()
	r.cfg.Settings.MaxDisk = megabyte
	r.makeRoom(t.Context(), true)
	for _, name := range []string{store.ArchiveFile, store.JournalFile} {
		if data, err := os.ReadFile(r.dir.File(name)); err != nil || bytes.Contains(data, []byte("hush")) {
			t.Errorf("%s still has it (%v)", name, err)
		}
	}
}

func TestEvictionOrder(t *testing.T) {
	r := stocked(t, home.Home(t.TempDir()), "a",
		store.Record{ID: "dead", Dead: true}, store.Record{ID: "just-consumed", ConsumedAt: now()}, store.Record{ID: "old", ConsumedAt: ago(time.Hour)},
		store.Record{ID: "older", ConsumedAt: ago(2 * time.Hour)}, store.Record{ID: "pending"})
	defer func() { check(t, r.Close(keeper.Detach)) }()
	left := []string{"dead.out", "just-consumed.out", "old.out", "older.out", "pending.out"}
	for _, next := range []string{"older.out", "old.out", "dead.out", ""} {
		r.cfg.Settings.MaxDisk = settings.Bytes(len(left) * megabyte)
		r.makeRoom(t.Context(), true)
		left = slices.DeleteFunc(left, func(name string) bool { return name == next })
		r.wantFiles(t, left...)
		if err := r.checkRoom(t.Context()); codec.ResourceExhausted.Is(err) != (next == "") {
			t.Fatalf("after %q: %v", next, err)
		}
		r.workers.Wait() // for the measurement that it may have begun
	}
	if _, err := r.Result("dead"); err != nil {
		t.Errorf("the dead letter's result went with its output: %v", err)
	}
}
