package terminal

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/screen"
)

const (
	enter = "\x1b[?1049h"
	leave = "\x1b[?1049l"
	// home needs the emulator, and changes nothing at the start of the output.
	home = "\x1b[H"
)

var (
	longLine = strings.Repeat("0123456789 ", 60) + "end"
	wideLine = "x" + strings.Repeat("日本語", 70)
)

func textOf(output []byte, offset int64, resizes []screen.Resize) string {
	text, _ := Render(output, offset, resizes)
	return text
}

var examples = []struct{ name, output, want string }{
	{"a log", "\x1b[31ma\tb \x1b[m\r\n10%\r100%\r\n" + longLine, "a\tb \n100%\n" + longLine},
	{"counters", enter + "\x1b[H\x1b[2Jpassed: 0\x1b[2;1Hfailed: 0\x1b[1;9H15\x1b[2;9H4", "passed: 15\nfailed: 4\n"},
	{"a full-screen program between lines", "before\r\n" + enter + "\x1b[2;3Hframe\x1b[40;1H" + leave + "after\r\n", "before\n\n  frame\nafter\n"},
	{"only the last frame", enter + "one\x1b[H\x1b[2Jtwo\x1b[H\x1b[2J" + leave, "two\n"},
	{"a full row of a full-screen program", enter + strings.Repeat("-", 120) + "next", strings.Repeat("-", 120) + "\nnext\n"},
	{"a box", enter + "\x1b(0lq\x1b[2bk\x1b(Bq", "┌───┐q\n"},
	{"a long line", home + longLine + "\r\nnext", longLine + "\nnext"},
	{"a line that fills its row", home + strings.Repeat("x", 120) + "\x1b[K\r\nnext", strings.Repeat("x", 120) + "\nnext"},
	{"wide characters at the margin", home + wideLine + "\r\n" + wideLine[1:], wideLine + "\n" + wideLine[1:]},
	{"a wide character rubbed out", "日本\b\b\x1b[Kx", "日x"},
	{"accents and emoji", home + "e\u0301 👩‍💻 \xff", "e\u0301 👩‍💻 \ufffd"},
	{"a wrapped line redrawn", "kept\r\n" + strings.Repeat("x", 130) + "\r\n\x1b[2A\x1b[Jdone\r\n", "kept\ndone\n"},
	{"readline at the margin", strings.Repeat("x", 120) + " \ryz", strings.Repeat("x", 120) + "yz"},
	{"a prompt", home + ">>> ", ">>> "},
	{"clear", "kept\r\n\x1b[H\x1b[2J\x1b[3Jafter", "kept\nafter"},
	{"reset", "kept\r\n\x1bcafter", "kept\nafter"},
	{"a saved cursor", "a\x1b[s\r\nb\x1b[uc\x1b7\r\n\r\nd\x1b8e", "ace\nb\nd"},
	{"inserting and deleting", "abcd\r\x1b[4hXY\x1b[4l\x1b[P\x1b[2@", "XY  bcd"},
	{"a deleted row", "stale\r\nkept\x1b[H\x1b[M", "kept"},
	{"erasing upwards", "aaa\r\nbbbb\x1b[2;2H\x1b[1J", "\n  bb"},
	{"no wrapping", "\x1b[?7l" + strings.Repeat("x", 130) + "y", strings.Repeat("x", 119) + "y"},
	{"a status line", "\x1b[3;1Hstatus\x1b[1;2ra\r\nb\r\nc\r\nd", "a\nb\nc\nd\nstatus"},
	{"queries", home + "a\x1b[6n\x1b[c\x1b[>c\x1b[?25$p\x1b]11;?\a\x1b[?2048hb", "ab"},
	{"a title that never ends", home + "\x1b]0;title\r\nnext", "\nnext"},
	{"huge parameters", "\x1b[1;99999999999999999999ra\x1b[99999999999999999999X\x1b[99999999999Zb", "b"},
}

func TestRender(t *testing.T) {
	for _, c := range examples {
		if got := textOf([]byte(c.output), 0, nil); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestResizes(t *testing.T) {
	const corner = "\x1b[999Cx\r\n"
	at := func(column int) string { return strings.Repeat(" ", column-1) + "x\n" }
	resizes := []screen.Resize{{Offset: 50, Rows: 9, Cols: 30}, {Offset: 100 + int64(len(corner)) + 3, Rows: 5, Cols: 10}}
	if got, want := textOf([]byte(corner+corner), 100, resizes), at(30)+at(10); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := textOf([]byte(corner), 0, []screen.Resize{{Rows: 65535, Cols: 65535}}); got != at(500) {
		t.Errorf("a huge window gives %q", got)
	}
}

// Lines stay whole and in order, whether they are emulated or passed around the emulator.
func TestLogWithRedrawnStatusLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var output, want strings.Builder
	for range 30 {
		for i := range random.IntN(200) {
			line := []string{"", fmt.Sprint("line ", i), longLine[:random.IntN(30)*11+3], wideLine}[random.IntN(4)]
			output.WriteString(line + "\r\n")
			want.WriteString(line + "\n")
		}
		output.WriteString("working\r\n50%\r\n\x1b[2A\x1b[J")
	}
	if got := textOf([]byte(output.String()), 0, nil); got != want.String() {
		t.Errorf("got %d bytes that differ from the %d wanted", len(got), want.Len())
	}
}

// costly is output that is cheap to print and dear to show, when repeated.
var costly = map[string]string{
	"far right":   "\x1b[999Cx\n",
	"repeat":      "x\x1b[999999999b",
	"insert":      "x\x1b[999999999@",
	"scroll":      "\x1b[999999999S",
	"scroll back": "\x1bM",
	"newlines":    "\b\n",
	"clear":       "\x1b[40;120Hx\x1b[2J",
	"reset":       "\x1bc",
	"switch":      enter + "x" + leave,
	"tabs":        "\x1b[999999999I\x1b[999999999Z",
	"query":       "\b\x1b[6n",
	"title":       "\b\x1b]0;" + strings.Repeat("x", 1<<16),
	"one line":    "\x1b[mx",
	"accents":     "\be" + strings.Repeat("\u0301", 1<<16),
	"not UTF-8":   "\xff",
}

func TestLastScreenIsShownPastTheBudget(t *testing.T) {
	const frame = "\x1b[H\x1b[2Jcount: 0\x1b[2;1Hbelow\x1b[1;8H"
	text, problem := Render([]byte(enter+strings.Repeat(frame+"1", 10_000)+frame+"2"+leave+"after"), 0, nil)
	if problem == "" || !strings.HasSuffix(text, "\ncount: 2\nbelow\nafter") {
		t.Errorf("the text ends %q, with the problem %q", screen.Tail(text, 60), problem)
	}
}

func TestEmulatorFailureIsReported(t *testing.T) {
	e := newEmulator(1)
	if problem := e.run([]part{{output: []byte("x"), rows: -1, cols: -1}}); !strings.Contains(problem, "emulator failed") {
		t.Errorf("got %q", problem)
	}
}

func FuzzRender(f *testing.F) {
	for _, c := range examples {
		f.Add([]byte(c.output), uint8(9), uint8(3), uint8(7))
	}
	f.Fuzz(func(t *testing.T, output []byte, at, rows, cols uint8) {
		text := textOf(output, 0, []screen.Resize{{Rows: 4, Cols: 9}, {Offset: int64(at), Rows: int(rows % 16), Cols: int(cols % 16)}})
		if screen.Render([]byte(text)) != text || strings.Contains(text, "emulator failed") {
			t.Fatalf("%q shows as %q", output, text)
		}
	})
}

// BenchmarkRender also reports the size of the text, in times that of the output.
func BenchmarkRender(b *testing.B) {
	units := map[string]string{
		"log":      "\x1b[32mok\x1b[m  github.com/example/project/package  0.123s  coverage: 80% of statements\r\n",
		"progress": "compiled github.com/example/project/package in 0.123s\r\n[=====>    ] 50% building\r\n\x1b[A\x1b[2K",
		"curses":   enter + "\x1b[1;9H15\x1b[2;9H4",
	}
	for name, unit := range costly {
		units[name] = unit
	}
	renderers := map[string]func([]byte) string{
		"pty":   func(output []byte) string { return textOf(output, 0, nil) },
		"plain": screen.Render,
	}
	for kind, render := range renderers {
		for name, unit := range units {
			for _, megabytes := range []int{1, 10} {
				b.Run(fmt.Sprintf("%s/%s/%dMB", kind, name, megabytes), func(b *testing.B) {
					output := []byte(strings.Repeat(unit, megabytes*1e6/len(unit)))
					b.ReportAllocs()
					var text string
					for b.Loop() {
						text = render(output)
					}
					b.ReportMetric(float64(len(text))/float64(len(output)), "text/output")
				})
			}
		}
	}
}
