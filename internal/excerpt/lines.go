package excerpt

import (
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jobcar/jobcar/internal/screen"
)

// line is one line of a text, without its newline.
type line struct {
	number int
	start  int // the byte of the text at which it starts
	text   string
}

// linesOf yields the lines of text.
func linesOf(text string) iter.Seq[line] {
	return func(yield func(line) bool) {
		number := 0
		start := 0
		for content := range strings.Lines(text) {
			number++
			if !yield(line{number, start, strings.TrimSuffix(content, "\n")}) {
				return
			}
			start += len(content)
		}
	}
}

// String returns the line as an excerpt shows it.
func (l line) String() string { return strconv.Itoa(l.number) + ": " + l.text + "\n" }

// clip shortens text to about limit characters, from a little before the byte at.
func clip(text string, at, limit int) string {
	if len(text) <= limit || utf8.RuneCountInString(text) <= limit {
		return text
	}
	if at <= limit/2 { // the start of a line often says where
		at = 0
	}
	after := screen.Head(text[at:], limit)
	before := screen.Tail(text[:at], max(limit/4, limit-utf8.RuneCountInString(after)))
	after = screen.Head(after, limit-utf8.RuneCountInString(before))
	clipped := before + after
	if len(before) < at {
		clipped = "…" + clipped
	}
	if at+len(after) < len(text) {
		clipped += "…"
	}
	return clipped
}

// Last returns the last n lines of text.
func Last(text string, n int) string {
	if n == 0 {
		return ""
	}
	start := len(strings.TrimSuffix(text, "\n"))
	for ; n > 0 && start >= 0; n-- {
		start = strings.LastIndexByte(text[:start], '\n')
	}
	return text[start+1:]
}
