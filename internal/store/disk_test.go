package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
)

func contents(dir home.Session) []byte {
	return slices.Concat(must(os.ReadFile(dir.File(ArchiveFile))), must(os.ReadFile(dir.File(JournalFile))))
}

func end(r *job.Record) bool {
	r.Status = codec.Completed
	r.Outcome = &codec.Outcome{Cause: codec.Exited, ExitCode: new(0)}
	return true
}

func TestQueriesWriteNothing(t *testing.T) {
	dir := home.Session(t.TempDir())
	s := must(open(dir))
	defer func() { check(s.Close()) }()
	check(s.Add(&job.Record{ID: "job", Ownership: job.Ownership{Owner: "a"}, State: job.State{Status: codec.Running}}, nil))
	before := contents(dir)
	page, total, err := s.List("a", AllStatuses, codec.Paging{Limit: 9})
	if err != nil || len(page) != 1 || total != 1 || len(must(s.Collect(Unsettled, nil))) != 1 || s.Empty() {
		t.Fatalf("%d of %d, %v", len(page), total, err)
	}
	if !bytes.Equal(contents(dir), before) {
		t.Error("the files have changed")
	}
}

// fill adds n ended jobs, each with a text that names it.
func fill(s *Store, n int) {
	for i := range n {
		r := job.Record{ID: strconv.Itoa(i), Ownership: job.Ownership{Owner: "a"}, Spec: job.Spec{Command: strings.Repeat("x", 200)}, Delivery: job.Delivery{Stage: job.HandedOver}}
		end(&r)
		check(s.Add(&r, &job.Text{Result: strings.Repeat(fmt.Sprintf("<%d>", i), 60)}))
	}
}

func TestScrubReturnsTheSpace(t *testing.T) {
	dir := home.Session(t.TempDir())
	s := must(open(dir))
	fill(s, 3000)
	full := len(contents(dir))
	for i := 10; i < 3000; i++ {
		check(s.Delete(strconv.Itoa(i)))
	}
	crash(s)
	s = must(open(dir))
	if !s.NeedsScrub() {
		t.Error("the need for a scrub did not survive a crash")
	}
	// This one waits for the lock of the file that is about to be replaced.
	next := make(chan *Store)
	go func() { next <- must(Open(dir, time.Minute, s.log)) }()
	check(s.Scrub())
	if left := contents(dir); len(left) > full/10 || bytes.Contains(left, []byte("<2000>")) || s.NeedsScrub() {
		t.Errorf("%d of %d bytes are left", len(left), full)
	}
	check(s.Add(&job.Record{ID: "later", Ownership: job.Ownership{Owner: "a"}}, nil))
	check(s.Close())

	s = <-next
	defer func() { check(s.Close()) }()
	if _, total, err := s.List("a", AllStatuses, codec.Paging{}); err != nil || total != 11 || !strings.HasPrefix(must(s.Result("9")).Result, "<9>") {
		t.Errorf("%d jobs, %v", total, err)
	}
}

func TestUnsyncedEntryThatIsLostIsNoDamage(t *testing.T) {
	for _, synced := range []bool{false, true} {
		dir := home.Session(t.TempDir())
		s := must(open(dir))
		check(errors.Join(s.Add(&job.Record{ID: "job", Ownership: job.Ownership{Owner: "a"}, State: job.State{Status: codec.Running}}, nil), s.Sync()))
		must(s.Update("job", &job.Text{Result: "its text"}, end))
		if synced {
			check(s.Sync())
		}
		must(s.Update("job", nil, func(*job.Record) bool { return true }))
		crash(s)
		path := dir.File(JournalFile)
		check(os.WriteFile(path, bytes.Replace(must(os.ReadFile(path)), []byte("its text"), make([]byte, 8), 1), 0o600))

		s = must(open(dir))
		if status := must(s.Get("job")).Status; status != codec.Running {
			t.Errorf("it is %s without its text", status)
		}
		if _, err := os.Stat(dir.File(DamagedFile)); (err == nil) != synced {
			t.Errorf("synced: %v, and the copy of the journal: %v", synced, err)
		}
		check(s.Close())
	}
}

func TestCreationThatWasCutShort(t *testing.T) {
	dir := home.Session(t.TempDir())
	check(os.WriteFile(dir.File(JournalFile), make([]byte, 20), 0o600))
	check(must(open(dir)).Close())
}

// BenchmarkStartsDuringScrub reports the longest that a synced start waits while
// expired jobs are deleted and scrubbed, with 100,000 kept.
func BenchmarkStartsDuringScrub(b *testing.B) {
	const kept = 100_000
	for _, expired := range []int{100, 2 * kept} {
		b.Run(strconv.Itoa(expired), func(b *testing.B) {
			for b.Loop() {
				dir := home.Session(b.TempDir())
				s := must(open(dir))
				fill(s, kept+expired)
				for i := range expired {
					check(s.Delete(strconv.Itoa(i)))
				}
				before := must(os.Stat(dir.File(ArchiveFile))).Size()
				began := time.Now()
				done := make(chan error, 1)
				go func() { done <- s.Scrub() }()
				var longest time.Duration
				for i := 0; len(done) == 0; i++ {
					asked := time.Now()
					check(errors.Join(s.Add(&job.Record{ID: "new" + strconv.Itoa(i), Ownership: job.Ownership{Owner: "a"}}, nil), s.Sync()))
					longest = max(longest, time.Since(asked))
				}
				b.ReportMetric(float64(time.Since(began).Milliseconds()), "scrub-ms")
				b.ReportMetric(float64(longest.Milliseconds()), "longest-start-ms")
				b.ReportMetric(float64(before>>20), "MiB-before")
				b.ReportMetric(float64(must(os.Stat(dir.File(ArchiveFile))).Size()>>20), "MiB-after")
				check(errors.Join(<-done, s.Close()))
			}
		})
	}
}
