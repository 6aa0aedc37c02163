package shown

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
)

func TestForgottenExcerptsStayUnmatched(t *testing.T) {
	var p Position
	for n := range int64(3 * maxExcerpts) {
		p.Add(Excerpt{Text: fmt.Sprintf("line %d\n", n), End: 10 * (n + 1)})
	}
	for n := range int64(3 * maxExcerpts) {
		if from := p.SearchFrom(regexp.MustCompile(fmt.Sprintf("^line %d$", n))); from < 10*(n+1) {
			t.Errorf("line %d can match again, from %d", n, from)
		}
	}
	if from := p.SearchFrom(regexp.MustCompile("other")); from != 20*maxExcerpts || len(p.Excerpts) != maxExcerpts {
		t.Errorf("another pattern starts at %d, with %d excerpts kept", from, len(p.Excerpts))
	}
}

func TestPositionsAreStored(t *testing.T) {
	h := home.Home(t.TempDir() + "/home")
	dir, err := h.Create("alice")
	if err != nil {
		t.Fatal(err)
	}
	id := ids.NewSeries(ids.JobPrefix).Next()
	reader := NewReader(h, "alice", "one")
	want := func(r Reader, offset int64) {
		t.Helper()
		if p, err := r.Position(id); err != nil || p.Offset != offset {
			t.Fatalf("got %+v, %v; want offset %d", p, err, offset)
		}
	}
	reader.Record(t.Context(), []Look{{JobID: id, Offset: 5}})
	before := reader.Record(t.Context(), []Look{{JobID: id, Offset: 9}, {JobID: id, Offset: 7}})
	want(reader, 9)
	want(NewReader(h, "alice", "two"), 0)
	if err := reader.Restore(t.Context(), before); err != nil {
		t.Fatal(err)
	}
	want(reader, 5)

	if err := os.WriteFile(dir.Job(id).Shown(), []byte(`{"version":2,"conversation":"one"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := reader.Position(id); err == nil {
		t.Error("a newer format was read")
	}
}
