package excerpt

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jobcar/jobcar/internal/screen"
)

// facts has, for each log that testdata/record.sh makes, what a reader needs from it.
// The first fact must survive even a small budget.
var facts = map[string][]string{
	"go":          {"--- FAIL: TestInvoiceTotal", "total is 41, should be 42"},
	"node_tap":    {"adds up the invoice", "41 !== 42"},
	"node_spec":   {"adds up the invoice", "41 !== 42"},
	"vitest":      {"adds up the invoice", "41 !== 42"},
	"pytest":      {"test_invoice_total", "assert 41 == 42"},
	"make":        {"unit023_invoice.c:1:26: error:", "return subtotal + 1"},
	"tsc":         {"invoice.ts(1,14): error TS2322"},
	"cargo_test":  {"invoice_total", "the total is wrong", "left: 41"},
	"cargo_build": {"borrow of moved value", "src/lib.rs:251"},

	"mocha":        {"adds up the invoice", "41 !== 42"},
	"unittest":     {"test_quote_total", "AssertionError: 41 != 42"},
	"prove":        {"invoice total", "got: '41'"},
	"javac":        {"String cannot be converted to int", "Shop.java:502"},
	"java_trace":   {"ArrayIndexOutOfBoundsException", "Shop.total(Shop.java:3)"},
	"python_trace": {"KeyError: 'price'", "line 4, in total"},
	"ruby":         {"test_quote_total", "<42> expected but was"},
	"shell":        {"cannot stat 'invoice.txt'"},
	"linker":       {"undefined reference to `invoice_total'"},
	"jest":         {"adds up the invoice", "Expected value to strictly be equal to"},
	"go_panic":     {"assignment to entry in nil map", "b_test.go:5", "--- FAIL: TestInvoiceTotal"},
	"template":     {"no match for", "invoice.cc:4"},
	"git":          {"fatal: invalid reference: release"},
	"node_crash":   {"TypeError: Cannot read properties of null", "total.js:1"},
	"go_json":      {"TestInvoiceTotal", "total is 41, should be 42"},
}

func readLog(t testing.TB, name string) string {
	t.Helper()
	file, err := os.Open("testdata/" + name + ".log.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(unzipped)
	if err != nil {
		t.Fatal(err)
	}
	return screen.Render(data)
}

func TestTheFailureIsInTheExcerpt(t *testing.T) {
	for name, wanted := range facts {
		t.Run(name, func(t *testing.T) {
			text := readLog(t, name)
			got := Failure(text, 3800)
			t.Logf("%d characters:\n%s", utf8.RuneCountInString(got), got)
			for _, fact := range wanted {
				if !strings.Contains(got, fact) {
					t.Errorf("%q is missing", fact)
				}
			}
			if end := Last(strings.TrimRight(text, "\n"), 1); !strings.HasSuffix(got, end+"\n") {
				t.Errorf("the last line, %q, is missing", end)
			}
			if chars := utf8.RuneCountInString(got); chars > 2200 && name != "template" { // which has three errors, each of many long lines
				t.Errorf("one failure takes %d characters", chars)
			}
			short := Shorten(got, 500)
			if !strings.Contains(short, wanted[0]) {
				t.Errorf("%q is missing from the short excerpt:\n%s", wanted[0], short)
			}
			checkExcerpt(t, text, got, 3800)
			checkExcerpt(t, text, short, 500)
		})
	}
}

func TestAPrefixOnEveryLineChangesNothing(t *testing.T) {
	for _, prefix := range []string{"[shop] ", "2027-01-02T12:00:01.5Z "} {
		for _, name := range []string{"go", "node_tap", "vitest", "python_trace"} {
			got := Failure(prefix+strings.ReplaceAll(readLog(t, name), "\n", "\n"+prefix), 3800)
			for _, fact := range facts[name] {
				if !strings.Contains(got, fact) {
					t.Errorf("%q is missing from:\n%s", fact, got)
				}
			}
		}
	}
}

// noise returns n lines from format, each with a different word and no number.
func noise(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+"\n", string([]rune{'a' + rune(i%26), 'a' + rune(i/26%26), 'q', 'a' + rune(i/676)}))
	}
	return text.String()
}

func TestNoiseDoesNotCrowdOutTheFailure(t *testing.T) {
	noises := []string{
		"ok - handles error: FAILED %s", "test %s reports a fatal error ... ok", "  ✓ throws TypeError: %s failed",
		"Error handling of %s ... ok", "a.c:1:2: warning: cannot use %s, error expected", "12:00:01 ERROR cannot reach %s: timeout",
		`{"level":"error","msg":"no route to %s"}`, "Compiling %s", "shard %s: 0 failed, no errors", "Downloading error-%s from /fail/panic.tgz",
	}
	failures := []string{
		"--- FAIL: TestTotal (0.00s)", "Segmentation fault (core dumped)", "fatal: not a git repository", "src/a.kt:3:1: Unresolved reference: total",
		"deploy.sh: line 9: kubectl: command not found", "ERROR expected 200 OK, got 500", "Run failed", "panic: index out of range",
		"curl: (7) Failed to connect to db port 5432", "==7==ERROR: AddressSanitizer: heap-use-after-free", "npm ERR! code ELIFECYCLE",
		"12:00:01 ERROR disk is full",
	}
	for _, format := range noises {
		around := noise(200, format)
		for _, failure := range failures {
			got := Failure(around+failure+"\n"+around, 3800)
			if short := Shorten(got, 600); !strings.Contains(short, "201: "+failure+"\n") || len(got) > 3000 {
				t.Errorf("among %q, %q is lost in %d bytes:\n%s", format, failure, len(got), short)
			}
		}
	}
}

func TestALineWithNoKnownWordStandsOutInAMonotonousLog(t *testing.T) {
	around := noise(1000, "Copying %s")
	if got := Failure(around+"Datei ist kaputt\n"+around, 3800); !strings.Contains(got, "1001: Datei ist kaputt\n") {
		t.Errorf("got:\n%s", got)
	}
}

func TestTheFirstOfManyFailuresIsWhole(t *testing.T) {
	reports := noise(200, "ok - passes\nnot ok - %s\n  ---\n  type: test\n  place: here\n  41 !== 42\n  ...")
	got := Failure(reports, 3800)
	if !strings.Contains(got, "2: not ok - aaqa\n[… 199 more like it]\n") || !strings.Contains(got, "\n6:   41 !== 42\n") {
		t.Errorf("got:\n%s", got)
	}
}

// checkExcerpt checks that an excerpt fits, and that each line is the one that its number names.
func checkExcerpt(t *testing.T, text, excerpt string, maxChars int) {
	t.Helper()
	if utf8.RuneCountInString(excerpt) > max(maxChars, 0) || !utf8.ValidString(excerpt) {
		t.Fatalf("with a budget of %d: %q", maxChars, excerpt)
	}
	lines := strings.Split(text, "\n")
	parsed := parseExcerpt(excerpt)
	for l := range linesOf(parsed.text) {
		if number := parsed.numberOf(l); !strings.Contains(lines[number-1], strings.Trim(l.text, "…")) {
			t.Fatalf("line %d is %q, not %q", number, lines[number-1], l.text)
		}
	}
}

func FuzzFailure(f *testing.F) {
	f.Add("ok 1\nnot ok 2 - x\n  at a.js:1\n\n12:00:01 ERROR: y\n0 failed\n", 80)
	f.Add(strings.Repeat("é ", 300)+"✖ panic: z\n"+strings.Repeat("error: 1\n", 40), 300)
	f.Fuzz(func(t *testing.T, output string, maxChars int) {
		text := screen.Render([]byte(output))
		got := Failure(text, maxChars)
		checkExcerpt(t, text, got, maxChars)
		checkExcerpt(t, text, Shorten(got, maxChars/2), maxChars/2)
	})
}

func BenchmarkFailure(b *testing.B) {
	log := readLog(b, "go")
	for name, size := range map[string]int{"1MB": 1e6, "10MB": 10e6} {
		text := strings.Repeat(log, size/len(log))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				Failure(text, 4000)
			}
		})
	}
}
