package store

import (
	"bytes"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/internal/job"

	bolt "go.etcd.io/bbolt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(dir home.Session) (*Store, error) {
	return Open(dir, time.Second, slog.New(slog.DiscardHandler))
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// crash closes the files as a kill would, with nothing archived.
func crash(s *Store) {
	check(s.journal.Close())
	check(s.archive.db.Close())
}

func TestAgreesWithAMapThroughCrashes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	dir := home.Session(t.TempDir())
	s := must(open(dir))
	model := map[string]job.Record{}
	defer func() { check(s.Close()) }()
	owners := []string{"a", "a-b"}
	lastOrder := uint64(0)
	for step := range 3000 {
		id := "job" + strconv.Itoa(step-random.IntN(40))
		_, exists := model[id]
		switch choice := random.IntN(100); {
		case choice < 2:
			crash(s)
			s = must(open(dir))
		case choice < 3:
			check(s.Scrub())
		case choice < 12:
			owner := owners[random.IntN(2)]
			status := []string{AllStatuses, "running", "failed"}[random.IntN(3)]
			all := slices.DeleteFunc(slices.SortedFunc(maps.Values(model), func(x, y job.Record) int { return int(y.Order) - int(x.Order) }),
				func(r job.Record) bool {
					return r.Owner != owner || status != AllStatuses && string(r.Status) != status
				})
			paging := codec.Paging{Limit: 5, Offset: random.IntN(8)}
			want, _ := protocol.Cut(all, paging)
			got, total, err := s.List(owner, status, paging)
			if err != nil || total != len(all) || !slices.EqualFunc(got, want, func(x, y job.Record) bool { return x.ID == y.ID }) {
				t.Fatalf("step %d: %d of %d, want %d of %d; %v", step, len(got), total, len(want), len(all), err)
			}
		case !exists:
			r := job.Record{ID: id, Keys: []string{"key of " + id}}
			r.Owner = owners[random.IntN(2)]
			r.Status = codec.Running
			r.Command = strings.Repeat("x", random.IntN(40_000))
			check(s.Add(&r, nil))
			if r.Order <= lastOrder {
				t.Fatalf("order %d follows %d", r.Order, lastOrder)
			}
			model[id] = r
			lastOrder = r.Order
		case choice < 30:
			check(s.Delete(id))
			delete(model, id)
		case choice < 45:
			check(s.Amend(id, func(r *job.Record) { r.Stage = job.HandedOver }))
			_, err := s.flush()
			check(err)
		default:
			model[id] = must(s.Update(id, &job.Text{Result: "text of " + id}, func(r *job.Record) bool {
				r.Status = codec.Failed
				r.Outcome = &codec.Outcome{Cause: codec.Lost}
				return true
			}))
		}
		want, exists := model[id]
		got, found, err := s.ByKey([]string{"no such key", "key of " + id})
		if result, _ := s.Result(id); err != nil || found != exists || got.Status != want.Status || want.Outcome != nil && result.Result != "text of "+id {
			t.Fatalf("step %d: %s is %s with %q, want %s; %v", step, id, got.Status, result.Result, want.Status, err)
		}
	}
}

func TestScrubLeavesNoTrace(t *testing.T) {
	dir := home.Session(t.TempDir())
	s := must(open(dir))
	for i := range 200 {
		check(s.Add(&job.Record{ID: strconv.Itoa(i), Ownership: job.Ownership{Owner: "a"}, Spec: job.Spec{Command: "kept"}}, nil))
		if i == 100 {
			check(s.Add(&job.Record{ID: "100x", Ownership: job.Ownership{Owner: "a"}, Spec: job.Spec{Command: "hush"}}, &job.Text{Result: strings.Repeat("hush", 3000)}))
		}
		check(s.archivePending())
	}
	check(s.Delete("100x"))
	check(s.Scrub())
	crash(s)
	for _, name := range []string{ArchiveFile, JournalFile} {
		if bytes.Contains(must(os.ReadFile(dir.File(name))), []byte("hush")) {
			t.Errorf("%s still has it", name)
		}
	}
	s = must(open(dir))
	if left := must(s.Collect(Unsettled, nil)); len(left) != 200 || s.Close() != nil {
		t.Errorf("%d jobs are left", len(left))
	}
}

func TestNeverStartsEmptyOverWhatItCannotRead(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(path string)
		want  string
	}{
		"emptied": {func(path string) { check(os.Truncate(path, 0)) }, "damaged"},
		"cut":     {func(path string) { check(os.Truncate(path, 2*int64(os.Getpagesize()))) }, "damaged"},
		"removed": {func(path string) { check(os.Remove(path)) }, "damaged"},
		"garbage": {func(path string) { check(os.WriteFile(path, bytes.Repeat([]byte("garbage!"), 9000), 0o600)) }, "damaged"},
		"newer": {func(path string) {
			db := must(bolt.Open(path, 0o600, nil))
			check(db.Update(func(tx *bolt.Tx) error { return setNumber(tx, versionKey, version+1) }))
			check(db.Close())
		}, "upgrade"},
	} {
		dir := home.Session(t.TempDir())
		s := must(open(dir))
		check(s.Add(&job.Record{ID: "a", Ownership: job.Ownership{Owner: "a"}}, nil))
		check(s.Close())
		c.spoil(dir.File(ArchiveFile))
		if _, err := open(dir); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), ArchiveFile) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzJournalEntry(f *testing.F) {
	f.Add(marshal.Pack(change{ID: "a", Record: &job.Record{ID: "a", Spec: job.Spec{Args: []string{"'"}}, State: job.State{Outcome: &codec.Outcome{}}}, Text: &job.Text{Result: "r"}}))
	f.Fuzz(func(t *testing.T, entry []byte) {
		var c, again change
		if marshal.Unpack(entry, &c) != nil || c.Record == nil {
			return
		}
		if err := marshal.Unpack(marshal.Pack(c), &again); err != nil || !slices.Equal(indexKeys(c.Record), indexKeys(again.Record)) ||
			c.Record.View().CommandLine != again.Record.View().CommandLine {
			t.Fatalf("%+v became %+v, %v", c.Record, again.Record, err)
		}
	})
}

func TestMessageIsStoredWithAnOutcome(t *testing.T) {
	s := must(open(home.Session(t.TempDir())))
	defer func() { check(s.Close()) }()
	message := job.NewMessage(&codec.Sender{From: "a"}, "a")
	message.ID = "message"
	check(s.Add(&message, nil))
	if stored := must(s.Get("message")); stored.Status != codec.Completed || stored.Outcome == nil {
		t.Errorf("a sidecar of an earlier release would take %+v for a running job", stored)
	}
}
