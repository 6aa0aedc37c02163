package terminal

import (
	"bytes"
	"strings"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
)

// wrapMark is on the last cell of a row whose line goes on in the next. As part
// of the cell, it scrolls with the row and goes when the cell is overwritten.
var wrapMark = uv.Link{URL: "wrapped"}

func isBlank(cell *uv.Cell) bool { return cell.Content == " " && cell.Link != wrapMark }

// appendCells appends the text of a row, and a newline unless the row wraps.
func appendCells(text []byte, row uv.Line) []byte {
	for i := range row {
		text = append(text, row[i].Content...)
	}
	if len(row) > 0 && row[len(row)-1].Link == wrapMark {
		return text
	}
	return append(text, '\n')
}

// rowLength returns how many cells a row of the screen has before its trailing blanks.
func (e *emulator) rowLength(y int) int {
	length := e.cols
	for length > 0 && isBlank(e.vt.CellAt(length-1, y)) {
		length--
	}
	return length
}

// keepScrollback moves the rows that have scrolled off to the text.
func (e *emulator) keepScrollback() {
	if !e.modes.alternate {
		var text []byte
		for _, row := range e.vt.Scrollback().Lines() {
			text = appendCells(text, row)
		}
		e.text.Grow(len(text))
		e.text.Write(text)
	}
	e.vt.ClearScrollback()
}

// frame returns the text on the screen, down to the cursor or the last row in use.
func (e *emulator) frame() []byte {
	e.spend(e.rows * e.cols)
	cursor := e.vt.CursorPosition()
	var text []byte
	var row uv.Line
	end := 0
	for y := range e.rows {
		length := e.rowLength(y)
		atCursor := y == cursor.Y && !e.modes.alternate
		if atCursor {
			length = max(length, cursor.X) // a prompt keeps its space
		}
		row = row[:0]
		for x := range length {
			row = append(row, *e.vt.CellAt(x, y))
		}
		text = appendCells(text, row)
		if length > 0 || atCursor {
			end = len(text)
		}
	}
	if e.modes.alternate {
		return text[:end]
	}
	return bytes.TrimSuffix(text[:end], []byte("\n"))
}

// lastFrame is like frame, but does not count a full-screen program's clearing
// of the screen on its way out.
func (e *emulator) lastFrame() []byte {
	if frame := e.frame(); len(frame) > 0 {
		return frame
	}
	return e.clearedFrame
}

// fits reports whether the cursor and all text would still be on a screen of this size.
func (e *emulator) fits(rows, cols int) bool {
	for y := range e.rows {
		if length := e.rowLength(y); length > cols || length > 0 && y >= rows {
			return false
		}
	}
	return !e.atMargin && e.vt.CursorPosition().Y < rows
}

// keepScreen moves the screen to the text, and starts an empty one.
func (e *emulator) keepScreen() {
	e.text.Write(e.lastFrame())
	e.endLine()
	e.clearedFrame = nil
	e.clear()
}

// endLine ends the text's last line, if it has not ended.
func (e *emulator) endLine() {
	if e.text.Len() > 0 && !strings.HasSuffix(e.text.String(), "\n") {
		e.text.WriteByte('\n')
	}
}

// erase empties the screen, and leaves the cursor where it is.
func (e *emulator) erase() {
	e.spend(e.rows * e.cols * eraseWork)
	e.move(ansi.EraseEntireDisplay)
}

// clear empties the screen, and puts the cursor at its top.
func (e *emulator) clear() {
	e.erase()
	e.move(ansi.CursorHomePosition)
}
