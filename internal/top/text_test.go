package top

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/clipperhouse/displaywidth"
)

func TestKeys(t *testing.T) {
	for input, want := range map[string][]key{
		"j\x1b[A\x1bOB\x1b[6~\r":        {"j", keyUp, keyDown, keyPageDown, keyEnter},
		"\x1b|q":                        {keyEscape, "q"},
		"\x1b[|5|~":                     {keyPageUp},
		"\x1b[1;5Aq":                    {"q"},
		"\x1b[200~s|y\x1b[A\x1b|[201~k": {"k"},
	} {
		var k keyboard
		var got []key
		for read := range strings.SplitSeq(input, "|") {
			got = append(got, k.keys([]byte(read))...)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q gave %q, want %q", input, got, want)
		}
	}
}

func FuzzKeys(f *testing.F) {
	f.Add([]byte("\x1b[200~a\x1b"), []byte("[201~\x1b[1;"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var k keyboard
		if n := len(k.keys(first)) + len(k.keys(second)); n > len(first)+len(second) || len(k.partial) > 32 {
			t.Fatalf("%d keys, and %q left over", n, k.partial)
		}
	})
}

func FuzzDraw(f *testing.F) {
	f.Add("a\x1b[2J\u009b\u202e\x9b\t漢漢漢👩‍🔬\n", uint8(5))
	f.Fuzz(func(t *testing.T, text string, width uint8) {
		for _, row := range append(wrap(text, int(width)), text) {
			drawn := line{{plain, row}}.draw(int(width), true)
			if !utf8.ValidString(drawn) || displaywidth.String(drawn) > int(width) ||
				strings.ContainsFunc(drawn, func(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }) {
				t.Fatalf("%q was drawn as %q", row, drawn)
			}
		}
	})
}
