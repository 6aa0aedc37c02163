package ids

import (
	"strings"
	"testing"
)

func FuzzTraceparent(f *testing.F) {
	const good = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	for text, want := range map[string]bool{
		good: true, "01" + good[2:] + "-more": true, good + "-more": false, "ff" + good[2:]: false, strings.ToUpper(good): false, good + "\n": false,
		"00-" + strings.Repeat("0", 32) + good[35:]: false, good[:36] + strings.Repeat("0", 16) + "-01": false, "": false,
	} {
		f.Add(text)
		if IsTraceparent(text) != want {
			f.Errorf("IsTraceparent(%q) is not %v", text, want)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		if IsTraceparent(text) && strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q would not stay text in a header", text)
		}
	})
}
