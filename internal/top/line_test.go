package top

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

func TestWrap(t *testing.T) {
	got := wrap("a\tb漢\tc\n\n  0123456789漢\n", 13)
	if want := []string{"a       b漢  ", "   c", "", "  0123456789", "漢"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzRender(f *testing.F) {
	f.Add("a\x1b[2J\u009b\u202e\x9b\t漢漢漢👩‍🔬\n", uint8(5))
	isUnsafe := func(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }
	f.Fuzz(func(t *testing.T, text string, width uint8) {
		for _, row := range append(wrap(text, int(width)), text) {
			drawn := line{{plain, row}}.render(int(width))
			if !utf8.ValidString(drawn) || ansi.StringWidth(drawn) > int(width) || strings.ContainsFunc(drawn, isUnsafe) {
				t.Fatalf("%q was drawn as %q", row, drawn)
			}
		}
	})
}
