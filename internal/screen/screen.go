// Package screen turns what a program printed into the text that a person would
// have seen: no colours, no control characters, and a progress bar only in its
// last state. The text is valid UTF-8, and valid in XML.
package screen

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	escape = 0x1b
	// reach is how many rows a program can go back to redraw.
	reach = 100
	// width is how far the cursor can be moved past a row's end.
	width = 256
)

// Render returns the visible text of output.
func Render(output []byte) string {
	if plain(output) {
		return string(output)
	}
	s := &screen{rows: [][]rune{nil}}
	for len(output) > 0 {
		if output[0] == escape {
			output = s.sequence(output[1:])
			continue
		}
		r, size := utf8.DecodeRune(output)
		s.put(r)
		output = output[size:]
	}
	for len(s.rows) > s.row+1 && len(s.rows[len(s.rows)-1]) == 0 {
		s.rows = s.rows[:len(s.rows)-1]
	}
	for len(s.rows) > 1 {
		s.scroll()
	}
	s.done.WriteString(string(s.rows[0]))
	return s.done.String()
}

// Line is Render for text that must stay on one line, such as a label.
func Line(text string) string { return strings.Join(strings.Fields(Render([]byte(text))), " ") }

func plain(output []byte) bool {
	for i := 0; i < len(output); {
		r, size := rune(output[i]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(output[i:])
		}
		if r == utf8.RuneError || !visible(r) && r != '\n' {
			return false
		}
		i += size
	}
	return true
}

func visible(r rune) bool { return r == '\t' || !unicode.IsControl(r) && r != 0xfffe && r != 0xffff }

type screen struct {
	done     strings.Builder // rows that are out of reach
	rows     [][]rune
	row, col int
}

func (s *screen) put(r rune) {
	switch row := &s.rows[s.row]; {
	case r == '\n':
		s.col = 0
		if s.row++; s.row == len(s.rows) {
			s.rows = append(s.rows, s.scrollPast(reach))
		}
	case r == '\r':
		s.col = 0
	case r == '\b':
		s.col = max(0, s.col-1)
	case visible(r):
		for len(*row) <= s.col {
			*row = append(*row, ' ')
		}
		(*row)[s.col] = r
		s.col++
	}
}

// scrollPast keeps at most limit rows, and returns an empty row to reuse.
func (s *screen) scrollPast(limit int) []rune {
	if len(s.rows) < limit {
		return nil
	}
	oldest := s.rows[0]
	s.scroll()
	return oldest[:0]
}

func (s *screen) scroll() {
	for _, r := range s.rows[0] {
		s.done.WriteRune(r)
	}
	s.done.WriteByte('\n')
	s.rows, s.row = s.rows[1:], s.row-1
}

// sequence acts on the escape sequence that starts after its ESC, and returns
// what follows. One that is cut off swallows no more than its own line.
func (s *screen) sequence(rest []byte) []byte {
	if len(rest) == 0 {
		return nil
	}
	switch rest[0] {
	case '[':
		end := 1 + span(rest[1:], 0x20, 0x3f)
		if end == len(rest) || rest[end] < 0x40 || rest[end] > 0x7e {
			return rest[end:]
		}
		n := 0
		for _, digit := range rest[1:][:span(rest[1:], '0', '9')] {
			n = min(n*10+int(digit-'0'), width)
		}
		s.command(rest[end], n)
		return rest[end+1:]
	case ']', 'P', 'X', '^', '_': // a string, such as a title or a link's target
		if end := bytes.IndexAny(rest, "\a\x1b\n"); end >= 0 {
			return rest[end:]
		}
		return nil
	}
	end := span(rest, 0x20, 0x2f)
	return rest[end+min(1, span(rest[end:min(end+1, len(rest))], 0x30, 0x7e)):]
}

// span counts the leading bytes from low to high.
func span(p []byte, low, high byte) (n int) {
	for n < len(p) && low <= p[n] && p[n] <= high {
		n++
	}
	return n
}

// command moves the cursor or erases. Clearing the whole screen is ignored, as
// what it hid would still be in the scrollback.
func (s *screen) command(final byte, n int) {
	row, steps := &s.rows[s.row], max(n, 1)
	switch final {
	case 'A', 'F':
		s.row = max(0, s.row-steps)
	case 'B', 'E':
		s.row = min(len(s.rows)-1, s.row+steps)
	case 'C':
		s.col = max(s.col, min(s.col+steps, width))
	case 'D':
		s.col = max(0, s.col-steps)
	case 'G':
		s.col = steps - 1
	case 'J':
		if n == 0 {
			*row, s.rows = (*row)[:min(s.col, len(*row))], s.rows[:s.row+1]
		}
	case 'K':
		if n == 0 {
			*row = (*row)[:min(s.col, len(*row))]
		} else if n == 2 || s.col >= len(*row)-1 {
			*row = (*row)[:0]
		}
	}
	if final == 'E' || final == 'F' {
		s.col = 0
	}
	// Padding up to a far column, again and again, would multiply the text.
	s.col = min(s.col, max(len(s.rows[s.row]), width))
}
