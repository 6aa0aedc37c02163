package screen

import (
	"regexp"
	"strings"
	"testing"
)

func TestKey(t *testing.T) {
	for name, want := range map[string]string{
		"Enter": "\r", "ENTER": "\r", "page_up": "\x1b[5~", "Shift+Tab": "\x1b[Z", "é": "é", "^": "^", "C": "C",
		"Ctrl-C": "\x03", "ctrl+c": "\x03", "CTRL_C": "\x03", "C-c": "\x03", "^C": "\x03", "C-_": "\x1f", "Alt-x": "\x1bx", "M-C-c": "\x1b\x03",
		"": "", "Ctrl-": "", "Ctrl-1": "", "Alt-": "", "F13": "", strings.Repeat("M-", 1000) + "x": "",
	} {
		if got, known := Key(name); known != (want != "") || known && got != want {
			t.Errorf("%.20q gives %.20q, %v; want %q", name, got, known, want)
		}
	}
}

// FuzzMatcher checks that a line is found wherever the stream is cut.
func FuzzMatcher(f *testing.F) {
	f.Add("before\n", uint(9))
	f.Add("\x1b[", uint(5))
	f.Fuzz(func(t *testing.T, before string, cut uint) {
		pattern := regexp.MustCompile("^ready on é!$")
		if _, _, found := (&Matcher{Pattern: pattern}).Find([]byte(before + "\n")); found || strings.Contains(before, "!") {
			return
		}
		stream := []byte(before + "\n\x1b[32mready\x1b[m on é!\r\nafter\n")
		m := &Matcher{Pattern: pattern}
		at := int(cut % uint(len(stream)))
		line, _, found := m.Find(stream[:at])
		if !found {
			line, _, found = m.Find(stream[at:])
		}
		if !found || line != "ready on é!" {
			t.Fatalf("cut at %d, it found %q, %v", at, line, found)
		}
	})
}
