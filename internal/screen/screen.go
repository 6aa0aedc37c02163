// Package screen turns a log into the text that a person would have seen: no
// colours, no control characters, and a progress bar only in its last state.
// Lines are never wrapped. The text is valid UTF-8, and valid in XML.
//
// Time and memory are linear in the size of the log, whatever it holds. For
// programs that draw on a whole screen, see package terminal.
package screen

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// redrawRows is how many rows a program can go back to redraw.
	redrawRows = 100
	// maxColumn is how far the cursor can be moved past a row's end.
	maxColumn = 256
	// maxRow is how many characters of one line can still be redrawn.
	maxRow = 16 << 10
	// extraPadding is how many spaces even the shortest log may get from moving
	// the cursor. It may get one more for each byte of its own.
	extraPadding = 64 << 10
)

// Render returns the visible text of output.
func Render(output []byte) string {
	if plain(output) {
		return string(output)
	}
	l := &log{rows: [][]rune{nil}, padding: len(output) + extraPadding}
	l.done.Grow(len(output))
	for len(output) > 0 {
		if output[0] == Escape {
			seq, size := ReadSequence(output)
			if seq.CSI {
				l.command(seq.Final, seq.Param(0, maxColumn))
			}
			output = output[size:]
			continue
		}
		r, size := utf8.DecodeRune(output)
		l.put(r)
		output = output[size:]
	}
	return l.text()
}

// Line is Render for text that must stay on one line, such as a label.
func Line(text string) string { return strings.Join(strings.Fields(Render([]byte(text))), " ") }

func plain(output []byte) bool {
	for i := 0; i < len(output); {
		r := rune(output[i])
		size := 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(output[i:])
		}
		if r == utf8.RuneError || !Visible(r) && r != '\n' {
			return false
		}
		i += size
	}
	return true
}

// Visible reports whether a character has a place in a line of text.
func Visible(r rune) bool { return r == '\t' || !unicode.IsControl(r) && r != 0xfffe && r != 0xffff }

// log is the text so far, with a cursor in its last rows.
type log struct {
	done     strings.Builder // the text that can no longer be redrawn
	rows     [][]rune
	row, col int
	padding  int // how many more spaces may be put in front of the cursor
}

func (l *log) put(r rune) {
	switch {
	case r == '\n':
		l.newline()
	case r == '\r':
		l.col = 0
	case r == '\b':
		l.col = max(0, l.col-1)
	case !Visible(r):
	case l.col < len(l.rows[l.row]):
		l.rows[l.row][l.col] = r
		l.col++
	default:
		l.extend(r)
	}
}

// extend writes a character at the cursor, which is past the end of its row.
func (l *log) extend(r rune) {
	if l.col >= maxRow {
		l.commitThroughCursorRow()
	}
	row := l.rows[l.row]
	// Once the padding is used up, a jump of any length leaves one space.
	gap := min(l.col-len(row), max(l.padding, 1))
	l.padding -= gap
	for range gap {
		row = append(row, ' ')
	}
	row = append(row, r)
	l.rows[l.row] = row
	l.col = len(row)
}

func (l *log) newline() {
	l.col = 0
	l.row++
	if l.row < len(l.rows) {
		return
	}
	var empty []rune
	if len(l.rows) >= redrawRows {
		empty = l.rows[0][:0]
		l.commitTopRow()
	}
	l.rows = append(l.rows, empty)
}

func (l *log) commit(row []rune) {
	l.done.Grow(len(row) + 1) // Grow doubles the buffer; appending alone would copy it far more often
	for _, r := range row {
		l.done.WriteRune(r)
	}
}

func (l *log) commitTopRow() {
	l.commit(l.rows[0])
	l.done.WriteByte('\n')
	l.rows = l.rows[1:]
	l.row--
}

// commitThroughCursorRow moves the cursor's row to the finished text, without ending its line.
func (l *log) commitThroughCursorRow() {
	for l.row > 0 {
		l.commitTopRow()
	}
	l.commit(l.rows[0])
	l.rows[0] = l.rows[0][:0]
	l.col = 0
}

func (l *log) text() string {
	for len(l.rows) > l.row+1 && len(l.rows[len(l.rows)-1]) == 0 {
		l.rows = l.rows[:len(l.rows)-1]
	}
	for len(l.rows) > 1 {
		l.commitTopRow()
	}
	l.commit(l.rows[0])
	return l.done.String()
}

// command moves the cursor or erases. Clearing the whole screen is ignored, as
// what it hid would still be in the scrollback.
func (l *log) command(final byte, n int) {
	row := &l.rows[l.row]
	steps := max(n, 1)
	switch final {
	case 'A', 'F':
		l.row = max(0, l.row-steps)
	case 'B', 'E':
		l.row = min(len(l.rows)-1, l.row+steps)
	case 'C':
		l.col = max(l.col, min(l.col+steps, maxColumn))
	case 'D':
		l.col = max(0, l.col-steps)
	case 'G':
		l.col = steps - 1
	case 'J':
		if n == 0 {
			*row = (*row)[:min(l.col, len(*row))]
			l.rows = l.rows[:l.row+1]
		}
	case 'K':
		if n == 0 {
			*row = (*row)[:min(l.col, len(*row))]
		} else if n == 2 || l.col >= len(*row)-1 {
			*row = (*row)[:0]
		}
	}
	if final == 'E' || final == 'F' {
		l.col = 0
	}
	l.col = min(l.col, max(len(l.rows[l.row]), maxColumn))
}
