package overview

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/store"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHome(t testing.TB) home.Home { return home.Home(filepath.Join(t.TempDir(), "home")) }

func openStore(t testing.TB, h home.Home, name string) *store.Store {
	t.Helper()
	dir, err := h.Create(name)
	check(t, err)
	s, err := store.Open(dir, time.Second, slog.New(slog.DiscardHandler))
	check(t, err)
	return s
}

func ended(n int, consumedAt, expiresAt int64) *job.Record {
	rec := &job.Record{ID: fmt.Sprint("job_aaaaaaaaaaaa", n+1)}
	rec.Owner = "alice"
	rec.Delivery = job.Delivery{Stage: job.HandedOver, ConsumedAt: consumedAt, ExpiresAt: expiresAt}
	rec.End(codec.Outcome{Cause: codec.Stopped}, 1)
	return rec
}

func idsOf(entries []Entry) (ids []string) {
	for _, e := range entries {
		ids = append(ids, e.ID)
	}
	slices.Sort(ids)
	return ids
}

// The files are copied while the store is open, so they are as a killed sidecar leaves
// them: some changes are in the archive, and later ones only in the journal.
func TestReadFindsExactlyTheUnconsumed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	h := newHome(t)
	s := openStore(t, h, "alice")
	var want []string
	for n := range 1500 {
		rec := ended(n, random.Int64N(2), 1+random.Int64N(1000))
		check(t, s.Add(rec, nil))
		if rec.ConsumedAt == 0 {
			want = append(want, rec.ID)
		}
	}
	for _, id := range want[:50] {
		_, err := s.Update(id, nil, func(rec *job.Record) bool {
			rec.ConsumedAt = 1
			return true
		})
		check(t, err)
	}
	want = slices.Sorted(slices.Values(want[50:]))
	killed := home.Session(filepath.Join(t.TempDir(), "copy"))
	check(t, os.CopyFS(string(killed), os.DirFS(string(h.Session("alice")))))
	check(t, s.Close())
	before, err := os.ReadFile(killed.File(store.JournalFile))
	check(t, err)

	for _, dir := range []home.Session{killed, h.Session("alice")} {
		entries, more, err := Read(t.Context(), dir, Query{Waiting: len(want)})
		if err != nil || more || !slices.Equal(idsOf(entries), want) {
			t.Errorf("%s: got %d of %d, more %v, error %v", dir, len(entries), len(want), more, err)
		}
		if entries, more, _ = Read(t.Context(), dir, Query{Waiting: 3}); len(entries) != 3 || !more {
			t.Errorf("%s: a limit of 3 gave %d, more %v", dir, len(entries), more)
		}
	}
	if after, _ := os.ReadFile(killed.File(store.JournalFile)); !bytes.Equal(before, after) {
		t.Error("reading changed the journal")
	}
}

func TestWithoutASidecarOnlyLiveProcessesRun(t *testing.T) {
	h := newHome(t)
	s := openStore(t, h, "alice")
	running := job.State{Status: codec.Running}
	alive := job.State{Status: codec.Running, Process: proc.Identify(os.Getpid())}
	check(t, s.Add(&job.Record{ID: "alive", State: alive}, nil))
	check(t, s.Add(&job.Record{ID: "gone", State: running}, nil))
	check(t, s.Add(&job.Record{ID: "daemon", State: running, Daemon: &job.Daemon{}}, nil))
	check(t, s.Close())
	entries, _, err := Read(t.Context(), h.Session("alice"), Query{})
	check(t, err)
	var got []string
	for _, e := range entries {
		got = append(got, e.ID+" "+string(e.Status))
	}
	if !slices.Equal(got, []string{"gone ended", "alive running"}) {
		t.Error(got)
	}
}

func TestADamagedSessionHidesNoOther(t *testing.T) {
	h := newHome(t)
	for _, name := range []string{"alice", "bob"} {
		s := openStore(t, h, name)
		check(t, s.Add(ended(len(name), 0, 1), nil))
		check(t, s.Close())
	}
	check(t, os.WriteFile(h.Session("bob").File(store.ArchiveFile), []byte("junk"), 0o600))
	var found Found
	found.Search(t.Context(), Query{Waiting: 1}, h.Sessions()...)
	if len(found.Entries()) != 1 || found.Unreadable["bob"] == "" {
		t.Error(found.Entries(), found.Unreadable)
	}
}

// BenchmarkSearch reads homes in which no sidecar runs, and each session has one waiting result.
func BenchmarkSearch(b *testing.B) {
	for _, size := range []struct{ sessions, consumed int }{{1, 0}, {1, 100_000}, {1000, 0}} {
		b.Run(fmt.Sprintf("sessions=%d,consumed=%d", size.sessions, size.consumed), func(b *testing.B) {
			h := newHome(b)
			for i := range size.sessions {
				s := openStore(b, h, fmt.Sprint("s", i))
				for n := range size.consumed {
					check(b, s.Add(ended(n, int64(n+1), int64(n+1)), nil))
				}
				check(b, s.Add(ended(size.consumed+i, 0, 1<<40), nil))
				check(b, s.Close())
			}
			for b.Loop() {
				var found Found
				found.Search(b.Context(), Query{Waiting: 100}, h.Sessions()...)
				if len(found.Entries()) != size.sessions {
					b.Fatal(found.Unreadable)
				}
			}
		})
	}
}
