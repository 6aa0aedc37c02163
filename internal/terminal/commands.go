package terminal

import (
	"bytes"
	"fmt"
	"iter"

	"github.com/charmbracelet/x/ansi"

	"github.com/jobcar/jobcar/internal/screen"
)

// modeState is what a program has switched on. Its zero value is a new terminal.
type modeState struct {
	alternate    bool // the alternate screen, of full-screen programs
	insert       bool
	noWrap       bool
	lineDrawing  bool
	scrollRegion bool // only some of the rows scroll
}

// mode is a setting that "h" switches on and "l" off.
type mode int

const (
	otherMode mode = iota // one that does not change the text
	alternateMode
	insertMode
	wrapMode
	originMode
)

// modes yields the modes that a sequence switches.
func modes(seq screen.Sequence) iter.Seq[mode] {
	return func(yield func(mode) bool) {
		numbers, private := bytes.CutPrefix(seq.Body, []byte("?"))
		for number := range bytes.SplitSeq(numbers, []byte(";")) {
			if !yield(modeOf(string(number), private)) {
				return
			}
		}
	}
}

func modeOf(number string, private bool) mode {
	switch {
	case !private && number == "4":
		return insertMode
	case private && number == "6":
		return originMode
	case private && number == "7":
		return wrapMode
	case private && (number == "47" || number == "1047" || number == "1049"):
		return alternateMode
	}
	return otherMode
}

// command acts on a sequence, if it can change the text.
func (e *emulator) command(seq screen.Sequence) {
	switch {
	case !seq.CSI:
		e.escape(seq)
	case seq.Final == 'h' || seq.Final == 'l':
		for m := range modes(seq) {
			if !e.overBudget() { // the list may be as long as the output
				e.setMode(m, seq.Final == 'h')
			}
		}
	case seq.Numeric():
		e.csi(seq)
	}
}

func (e *emulator) escape(seq screen.Sequence) {
	if string(seq.Body) == "(" && (seq.Final == '0' || seq.Final == 'B') {
		e.modes.lineDrawing = seq.Final == '0'
		e.send("\x1b(" + string(seq.Final))
	}
	if len(seq.Body) > 0 {
		return
	}
	switch seq.Final {
	case '7':
		e.send(ansi.SaveCursor)
	case '8':
		e.restoreCursor()
	case 'D':
		e.lineFeed()
	case 'E':
		e.move("\r")
		e.lineFeed()
	case 'M':
		if e.modes.scrollRegion || e.vt.CursorPosition().Y == 0 {
			e.spend(e.rows * e.cols)
		}
		e.move(ansi.ReverseIndex)
	case 'c':
		e.keepScreen()
		e.spend(2 * e.rows * e.cols * eraseWork)
		e.send(ansi.ResetInitialState + ansi.ResetModeAutoWrap)
		e.modes = modeState{}
	}
}

func (e *emulator) csi(seq screen.Sequence) {
	// count returns the command with its one parameter held to a limit.
	count := func(limit int) string { return fmt.Sprintf("\x1b[%d%c", max(seq.Param(0, limit), 1), seq.Final) }
	switch seq.Final {
	case 'A', 'B', 'E', 'F', 'd', 'e': // up and down
		e.move(count(e.rows))
	case 'C', 'D', 'G', 'I', 'Z', '`', 'a': // left and right
		e.move(count(e.cols))
	case 'H', 'f':
		e.move(ansi.CursorPosition(seq.Param(1, e.cols), seq.Param(0, e.rows)))
	case 's':
		e.send(ansi.SaveCursor)
	case 'u':
		e.restoreCursor()
	case '@', 'P', 'X': // insert, delete and erase characters
		e.spend(2 * e.cols * eraseWork)
		e.move(count(e.cols))
	case 'L', 'M', 'S', 'T': // insert, delete and scroll rows
		e.spend((e.rows + seq.Param(0, e.rows)*eraseWork) * e.cols)
		e.move(count(e.rows))
		if seq.Final == 'M' {
			e.vt.ClearScrollback() // deleted rows have not scrolled off
		}
		e.keepScrollback()
	case 'b':
		e.repeat(max(seq.Param(0, e.rows*e.cols), 1))
	case 'J':
		e.eraseScreen(seq.Param(0, 3))
	case 'K':
		e.eraseRow(seq.Param(0, 3))
	case 'r':
		e.setScrollRegion(max(seq.Param(0, e.rows), 1), seq.Param(1, e.rows))
	}
}

func (e *emulator) restoreCursor() {
	e.send(ansi.RestoreCursor)
	// It may have been saved at a larger size. Any move brings it onto the screen.
	if at := e.vt.CursorPosition(); at.X >= e.cols || at.Y >= e.rows {
		e.send(ansi.CursorPosition(at.X+1, at.Y+1))
	}
	e.atMargin = false
}

func (e *emulator) setScrollRegion(top, bottom int) {
	if bottom == 0 {
		bottom = e.rows
	}
	if top < bottom {
		e.modes.scrollRegion = top > 1 || bottom < e.rows
		e.move(ansi.SetTopBottomMargins(top, bottom))
	}
}

// Which part of a row or screen to erase.
const (
	fromCursor = 0
	toCursor   = 1
	whole      = 2
)

func (e *emulator) eraseRow(which int) {
	if which == fromCursor && e.atMargin {
		return // nothing follows the last column
	}
	e.spend(e.cols * eraseWork)
	e.move(ansi.EraseLine(which))
}

// eraseScreen ignores a request to erase the scrollback.
func (e *emulator) eraseScreen(which int) {
	at := e.vt.CursorPosition()
	if e.modes.alternate && (which == whole || which == fromCursor && at.X == 0 && at.Y == 0) {
		e.clearedFrame = e.lastFrame()
	}
	switch which {
	case fromCursor:
		e.spend((e.rows - at.Y) * e.cols * eraseWork)
		e.move(ansi.EraseScreenBelow)
	case toCursor:
		e.eraseRow(toCursor)
		// The emulator's own command would erase the rest of the cursor's row too.
		e.spend(at.Y * e.cols * eraseWork)
		for y := range at.Y {
			for x := range e.cols {
				e.vt.SetCell(x, y, nil)
			}
		}
	case whole:
		if !e.modes.alternate {
			e.text.Write(bytes.TrimRight(e.frame(), "\n"))
			e.endLine()
		}
		e.erase()
	}
}

func (e *emulator) setMode(m mode, on bool) {
	switch m {
	case alternateMode:
		// Both screens end up in the text, one below the other, so one grid serves for both.
		if on != e.modes.alternate {
			if on && e.isPicture {
				e.hiddenFrame = e.frame()
			}
			e.keepScreen()
			e.modes.alternate = on
			if !on {
				e.redraw(e.hiddenFrame)
			}
		}
	case insertMode:
		e.modes.insert = on
	case wrapMode:
		e.modes.noWrap = !on
	case originMode:
		if on {
			e.move(ansi.SetModeOrigin + ansi.CursorHomePosition)
		} else {
			e.move(ansi.ResetModeOrigin + ansi.CursorHomePosition)
		}
	case otherMode:
	}
}
