package terminal

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/screen"
)

func TestPicture(t *testing.T) {
	small := []screen.Resize{{Rows: 3, Cols: 5}}
	for name, c := range map[string]struct {
		output  string
		resizes []screen.Resize
		want    string
	}{
		"scrolled":           {strings.Repeat("old\r\n", 99) + "a\r\nb\r\n", small, "a\nb\n"},
		"wrapped":            {"1234567", small, "12345\n67\n"},
		"cleared":            {"old\x1b[2J\x1b[2;2Hnew", nil, "\n new\n"},
		"full screen":        {"$ top\r\n\x1b[?1049hload", nil, "load\n"},
		"left a full screen": {"$ top\r\n\x1b[?1049hload\x1b[?1049l$ ", nil, "$ top\n$\n"},
		"made smaller":       {"a\r\nb\r\nc\r\nd", []screen.Resize{{Offset: 10, Rows: 3, Cols: 5}}, "b\nc\nd\n"},
	} {
		if got := Picture([]byte(c.output), 0, c.resizes); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
