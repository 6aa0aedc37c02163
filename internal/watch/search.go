package watch

import (
	"bytes"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// search finds the lines that match a pattern.
type search struct {
	pattern *regexp.Regexp
	filter  filter
	// matchedEarly says that the current line matched before it was finished, and must
	// not count again. Only run uses it.
	matchedEarly bool
}

// newSearch returns nil for an empty expression.
func newSearch(expression string) (*search, error) {
	pattern, err := codec.Pattern("pattern", expression)
	if pattern == nil {
		return nil, err
	}
	return &search{pattern: pattern, filter: newFilter(wordsOf(expression))}, nil
}

// run returns how many of a block's lines match, and at least as many of the first as fit an event.
func (s *search) run(b block) (first []matchedLine, count int64) {
	offset := b.end - int64(len(b.data))
	plain := !needsRendering(b.data)
	kept := 0
	for line := range bytes.Lines(b.data) {
		offset += int64(len(line))
		if s.matchedEarly {
			s.matchedEarly = b.unfinished
			continue
		}
		line = bytes.TrimSuffix(line, []byte("\n"))
		if !plain {
			line = visible(line)
		}
		if !s.filter.mayMatch(line) || !s.pattern.Match(line) {
			continue
		}
		s.matchedEarly = b.unfinished
		count++
		if kept < codec.MaxEventChars {
			text := s.show(line)
			kept += utf8.RuneCountInString(text) + 1
			first = append(first, matchedLine{text: text, end: offset})
		}
	}
	return first, count
}

// show returns a matching line as text. Of a long one it returns the part around the match.
func (s *search) show(line []byte) string {
	const maxChars, bytesBefore = 1000, 200
	text := strings.ReplaceAll(screen.Render(line), "\n", " ")
	if utf8.RuneCountInString(text) <= maxChars {
		return text
	}
	if at := s.pattern.FindStringIndex(text); at != nil && at[0] > bytesBefore {
		text = "…" + screen.TailBytes(text, len(text)-at[0]+bytesBefore)
	}
	if head := screen.Head(text, maxChars); len(head) < len(text) {
		return head + "…"
	}
	return text
}

// needsRendering reports whether output may look different from its bytes.
func needsRendering(output []byte) bool {
	return bytes.IndexByte(output, screen.Escape) >= 0 || bytes.IndexByte(output, '\r') >= 0 || bytes.IndexByte(output, '\b') >= 0
}

// visible returns a line as a person would see it.
func visible(line []byte) []byte {
	line = bytes.TrimRight(line, "\r")
	if !needsRendering(line) {
		return line
	}
	return []byte(screen.Render(line))
}
