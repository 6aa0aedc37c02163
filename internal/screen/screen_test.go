package screen

import (
	"encoding/xml"
	"strings"
	"testing"
)

var examples = map[string]string{
	"plain\ttext é\n":                         "plain\ttext é\n",
	"\x1b[1;31mred\x1b[0m\x1b(B":              "red",
	"dos\r\nlines\r\n":                        "dos\nlines\n",
	"10%\r50%\r100%\n":                        "100%\n",
	"downloading\r\x1b[Kdone":                 "done",
	"abcdef\rXY":                              "XYcdef",
	"ab\b\bc":                                 "cb",
	"a 1\nb 1\n\x1b[2A\x1b[2Ka 2\nb 2\n":      "a 2\nb 2\n",
	"a\nb\nc\n\x1b[2F\x1b[Jd":                 "a\nd",
	"\x1b]8;;http://x\x1b\\link\x1b]8;;\a":    "link",
	"\x1b]0;never ended\nnext line":           "\nnext line",
	"cut off \x1b[3":                          "cut off ",
	"nul\x00 bell\a c1\u009b bad\xff \uffff.": "nul bell c1 bad\ufffd .",
	"kept\n\x1b[2J\x1b[Hafter":                "kept\nafter",
	strings.Repeat("\x1b[mrow\n", 300):        strings.Repeat("row\n", 300),
}

func TestRender(t *testing.T) {
	for output, want := range examples {
		if got := Render([]byte(output)); got != want {
			t.Errorf("%q shows as %q, want %q", output, got, want)
		}
	}
}

func FuzzRender(f *testing.F) {
	for output := range examples {
		f.Add([]byte(output))
	}
	f.Fuzz(func(t *testing.T, output []byte) {
		text := Render(output)
		var parsed string
		err := xml.Unmarshal([]byte("<a>"+strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(text)+"</a>"), &parsed)
		if err != nil || parsed != text || Render([]byte(text)) != text || len(text) > maxColumn*len(output) {
			t.Fatalf("%q shows as %q (%v)", output, text, err)
		}
	})
}

func TestCutsKeepCharactersWhole(t *testing.T) {
	const text = "aé€😀"
	if Head(text, 3) != "aé€" || Tail(text, 2) != "€😀" || TailBytes(text, 6) != "😀" || Head(text, 9) != text {
		t.Error("a cut is off")
	}
	for cut, want := range []int{0, 1, 1, 3, 3, 3, 6, 6, 6, 6, 10} {
		if got := WholeRunes([]byte(text)[:cut]); got != want {
			t.Errorf("%d bytes keep %d, want %d", cut, got, want)
		}
	}
}

func TestCursorJumpsDoNotMultiplyTheText(t *testing.T) {
	const lines = 100_000
	output := strings.Repeat("\x1b[999Cx\n", lines)
	text := Render([]byte(output))
	if len(text) > 2*len(output) || strings.Count(text, " x\n") != lines {
		t.Errorf("%d bytes give %d, with %d lines", len(output), len(text), strings.Count(text, " x\n"))
	}
}

func TestVeryLongLineStaysWhole(t *testing.T) {
	line := strings.Repeat("é", 5*maxRow+1)
	if Render([]byte("\x1b[mfirst\r\n"+line+"\r\nlast")) != "first\n"+line+"\nlast" {
		t.Error("the text differs from the output")
	}
}
