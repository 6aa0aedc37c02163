package watch

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// rig is a watcher on a fake clock.
type rig struct {
	*Watcher
	t       *testing.T
	written int64
	events  chan Event
}

func withRig(t *testing.T, takesInput bool, spec Spec, test func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, events: make(chan Event, 1000)}
		r.Watcher = New(takesInput, func(e Event) { r.events <- e })
		defer r.Close()
		r.set(spec)
		test(r)
	})
}

func (r *rig) set(spec Spec) {
	r.t.Helper()
	if err := r.Set(spec); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) print(text string) {
	r.written += int64(len(text))
	r.Write([]byte(text), r.written)
	synctest.Wait()
}

// after returns the events that have come once d has passed.
func (r *rig) after(d time.Duration) (events []Event) {
	time.Sleep(d)
	synctest.Wait()
	for len(r.events) > 0 {
		events = append(events, <-r.events)
	}
	return events
}

// want checks those events, each given as its kind, a colon and its text.
func (r *rig) want(d time.Duration, want ...string) {
	r.t.Helper()
	var got []string
	for _, e := range r.after(d) {
		got = append(got, string(e.Origin.Kind)+":"+e.Text)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("got the events %q, want %q", got, want)
	}
}

func TestMatchesComeAtOnceAndThenEveryFiveSeconds(t *testing.T) {
	withRig(t, false, Spec{Pattern: "^ERROR"}, func(r *rig) {
		r.print("fine\nERROR one\n")
		r.want(0, "matched:ERROR one")
		r.print("ERR")
		r.print("OR two\n\x1b[31mERR\x1b[0mOR three\r\n")
		r.want(5*time.Second - time.Millisecond)
		r.want(time.Millisecond, "matched:ERROR two\nERROR three")
		r.want(time.Hour)
		r.print("ERROR four\n")
		r.want(0, "matched:ERROR four")
		r.print("ERROR last")
		r.Close()
		r.want(0, "matched:ERROR last")
	})
}

func TestUnfinishedLineMatchesOnce(t *testing.T) {
	withRig(t, false, Spec{Pattern: "^go on"}, func(r *rig) {
		r.print("go on? ")
		r.want(time.Second, "matched:go on? ")
		r.print("yes\n")
		r.want(time.Minute)
		r.print("go on\n")
		r.want(0, "matched:go on")
	})
}

func TestMatchInALongLineIsShown(t *testing.T) {
	withRig(t, false, Spec{Pattern: "needle"}, func(r *rig) {
		r.print(strings.Repeat("é", maxLineBytes) + "nee")
		r.print("dle" + strings.Repeat("x", 3*maxLineBytes))
		r.print(strings.Repeat("x", 3*maxLineBytes))
		r.print("\nneedle\n")
		events := r.after(time.Minute)
		if len(events) != 2 || !strings.Contains(events[0].Text, "éneedlex") || len(events[0].Text) > codec.MaxEventChars || events[1].Text != "needle" {
			t.Fatalf("got %+v", events)
		}
	})
}

func TestFloodIsCounted(t *testing.T) {
	withRig(t, false, Spec{Pattern: "bad"}, func(r *rig) {
		r.print("bad\n")
		r.print(strings.Repeat("bäd\nbad ü\n", 10_000))
		e := r.after(time.Minute)[1]
		if chars := utf8.RuneCountInString(e.Text); chars > codec.MaxEventChars || chars < codec.MaxEventChars-10 || e.Origin.Lines != 10_000 || e.Origin.LinesBefore != 1 {
			t.Fatalf("got %d characters, and %+v", chars, e.Origin)
		}
	})
}

func TestOutputThatIsNotSearchedIsReported(t *testing.T) {
	withRig(t, false, Spec{Pattern: "bad"}, func(r *rig) {
		r.print(strings.Repeat("x", maxBacklog) + "bad\n")
		if events := r.after(0); len(events) != 1 || events[0].Origin.Unsearched != r.written {
			t.Fatalf("got %+v", events)
		}
	})
}

func TestSetReplacesTheWatch(t *testing.T) {
	withRig(t, false, Spec{Pattern: "a", Quiet: time.Minute}, func(r *rig) {
		r.print("a\nb\n")
		r.set(Spec{Pattern: "b"})
		r.print("a\nb2\n")
		r.want(0, "matched:a", "matched:b2")
		r.print("b3\n")
		r.set(Spec{})
		r.print("b4\n")
		r.want(time.Hour)
	})
}

func TestQuietComesOnceForEachSilence(t *testing.T) {
	withRig(t, false, Spec{Quiet: time.Second}, func(r *rig) {
		r.want(time.Hour, "quiet:No output for 1s.")
		for range 5 {
			r.print(".")
			r.want(999 * time.Millisecond)
		}
		r.want(time.Millisecond, "quiet:No output for 1s.")
		r.want(time.Hour)
	})
}

func TestFloodOfSilencesIsBounded(t *testing.T) {
	withRig(t, false, Spec{Quiet: time.Millisecond}, func(r *rig) {
		for range 500 {
			r.print(".")
			time.Sleep(10 * time.Millisecond)
		}
		if count := len(r.after(0)); count > silenceBurst+1 {
			t.Fatalf("got %d events in 5 s", count)
		}
	})
}

func TestPromptComesOnce(t *testing.T) {
	withRig(t, true, Spec{}, func(r *rig) {
		r.print("hello\n\x1b[0m")
		r.want(time.Hour)
		r.print("\x1b[1mName:\x1b[0m ")
		r.want(2*time.Second - time.Millisecond)
		r.want(time.Millisecond, "input_wanted:Name: ")
		r.print("\rName: ") // only drawn again
		r.want(time.Hour)
		r.print("\nAge: ")
		r.Answered(false)
		r.want(time.Hour)
		r.print("\nName: ")
		r.want(time.Hour, "input_wanted:Name: ")
		r.Answered(true)
		r.print("\nworking")
		r.want(time.Hour)
	})
}

// The words of a pattern, and the way that output is cut into pieces, must never change what matches.
func TestSearchAgreesWithThePattern(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	join := func(from []string, most int) (text string) {
		for range 1 + random.IntN(most) {
			text += from[random.IntN(len(from))]
		}
		return text
	}
	atoms := []string{"ab", "k", "S", "é", "|", "(?i)", "(a|bk)", "(ab)?", "a+", "b*", "b{0,2}", "[Aa]", "^", "$", ".", `\x{fffd}`}
	letters := []string{"a", "b", "ab", "A", "B", "k", "K", "\u212a", "s", "S", "\u017f", "é", "É", "\xff", "\x1b[1m", "\r", "\n", "\n"}
	for range 3000 {
		expression := join(atoms, 4)
		output := join(letters, 12) + "\n"
		var want int64
		for line := range strings.Lines(output) {
			if regexp.MustCompile(expression).MatchString(screen.Render([]byte(strings.TrimSuffix(line, "\n")))) {
				want++
			}
		}
		search, err := newSearch(expression)
		if err != nil {
			t.Fatal(err)
		}
		s := splitter{search: search}
		var queue backlog
		for piece := range slices.Chunk([]byte(output), 1+random.IntN(20)) {
			s.write(piece, 0, &queue)
		}
		var got int64
		for _, b := range queue.blocks {
			_, count := search.run(b)
			got += count
		}
		if got != want {
			t.Fatalf("%q matches %d lines of %q, want %d", expression, got, output, want)
		}
	}
}

func TestFilterFindsAWordAnywhere(t *testing.T) {
	for expression, word := range map[string]string{"(?i)error|fail": "FaiL", "(?i)broken|warning": "WARNING", "timeout|refused": "refused", "(?i)broken": "bro\u212aen"} {
		f := newFilter(wordsOf(expression))
		for _, filler := range []string{".", "fai war ref "} {
			text := strings.Repeat(filler, 300)
			if f.stride == 0 || f.mayMatch([]byte(text)) {
				t.Fatalf("%q does not rule out %q", expression, filler)
			}
			for at := range len(text) + 1 {
				if !f.mayMatch([]byte(text[:at] + word + text[at:])) {
					t.Fatalf("%q misses %q at %d among %q", expression, word, at, filler)
				}
			}
		}
	}
}

// BenchmarkWrite measures what a watch adds to the copying of a job's output.
func BenchmarkWrite(b *testing.B) {
	piece := []byte(strings.Repeat("2027-01-02 12:00:00 INFO request served in 12 ms to a client of the service\n", 860))
	for _, pattern := range []string{"ERROR", "(?i)error|fail|panic", `\d{9}`, "INFO"} {
		b.Run(pattern, func(b *testing.B) {
			w := New(false, func(Event) {})
			defer w.Close()
			if err := w.Set(Spec{Pattern: pattern}); err != nil {
				b.Fatal(err)
			}
			b.SetBytes(int64(len(piece)))
			for b.Loop() {
				w.Write(piece, 0)
			}
		})
	}
}
