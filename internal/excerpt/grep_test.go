package excerpt

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestGrep(t *testing.T) {
	const text = "a\nhit 1\nb\nc\nd\ne\nhit 2\nhit 3"
	hit := regexp.MustCompile("^hit")
	for want, search := range map[string]Search{
		"2: hit 1\n7: hit 2\n8: hit 3\n":                       {Pattern: hit},
		"1: a\n2: hit 1\n3: b\n--\n6: e\n7: hit 2\n8: hit 3\n": {Pattern: hit, Around: 1},
		"7: hit 2\n8: hit 3\n":                                 {Pattern: hit, Skip: 2},
		"8: hit 3\n":                                           {Pattern: hit, Last: new(1)},
		"":                                                     {Pattern: regexp.MustCompile("none"), Around: 9},
	} {
		matches, err := Grep(t.Context(), text, search)
		if got := matches.Text(1000); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestGrepSaysWhatItLeavesOut(t *testing.T) {
	matches, _ := Grep(t.Context(), strings.Repeat("hit\n", 100), Search{Pattern: regexp.MustCompile("hit")})
	if got := matches.Text(64); got != "1: hit\n2: hit\n[… cut here, before 98 more matching lines]\n" {
		t.Errorf("got %q", got)
	}
}

func TestGrepShowsTheMatchInALongLine(t *testing.T) {
	padding := strings.Repeat("é", 100_000)
	matches, _ := Grep(t.Context(), padding+"needle"+padding, Search{Pattern: regexp.MustCompile("needle")})
	if got := matches.Text(1 << 20); !strings.Contains(got, "éneedleé") || len(got) > 3*maxMatchChars {
		t.Errorf("got %d bytes: %.40q", len(got), got)
	}
}

func TestGrepStopsInsideALongLine(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := Grep(ctx, strings.Repeat("a", 50<<20), Search{Pattern: regexp.MustCompile("[a-z]{1000}!")}); err == nil {
		t.Error("the search ended")
	}
}

func TestLast(t *testing.T) {
	for _, c := range []struct {
		text string
		n    int
		want string
	}{{"a\nb\nc\n", 2, "b\nc\n"}, {"a\nb\nc", 1, "c"}, {"a\nb\n", 9, "a\nb\n"}, {"\n\n", 1, "\n"}, {"a\n", 0, ""}, {"", 3, ""}} {
		if got := Last(c.text, c.n); got != c.want {
			t.Errorf("the last %d lines of %q are %q", c.n, c.text, got)
		}
	}
}
