package terminal

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"

	"github.com/jobcar/jobcar/internal/screen"
)

// Work is counted in cells moved, and not in time, so that the same output gives
// the same text on any machine, and again after a crash.
const (
	baseWork    = 64 << 20
	workPerByte = 64
	writeWork   = 16 // to write a character, which is slower than moving a cell
	eraseWork   = 2

	baseText    = 1 << 20
	textPerByte = 2
)

// emulator feeds output to a vt.Emulator, and collects the rows that leave its screen.
//
// The vt.Emulator sees only text and the commands in commands.go, written anew
// with bounded parameters. A query, which it would block on answering, never
// reaches it. Wrapping is done here, because it does not record where it wrapped
// and loses a wide character at the margin.
type emulator struct {
	vt         *vt.Emulator
	rows, cols int
	modes      modeState
	atMargin   bool // the row is full, and the next character wraps
	lastRune   rune

	text strings.Builder
	// clearedFrame is what the alternate screen showed before it was last cleared.
	clearedFrame []byte

	isPicture   bool   // only the last screen is wanted
	hiddenFrame []byte // what the alternate screen covers

	consumed int // bytes of output
	workLeft int64
	maxText  int
}

func newEmulator(outputSize int) *emulator {
	return &emulator{
		workLeft: baseWork + workPerByte*int64(outputSize),
		maxText:  baseText + textPerByte*outputSize,
	}
}

// run emulates the parts. If it stops early it says why.
func (e *emulator) run(parts []part) (problem string) {
	defer func() {
		if cause := recover(); cause != nil {
			problem = fmt.Sprintf("the terminal emulator failed (%v)", cause)
		}
	}()
	for _, p := range parts {
		e.resize(p.rows, p.cols)
		if !e.feed(p.output) {
			problem = "its output takes too much work to show as a terminal would"
			break
		}
	}
	e.text.Write(e.lastFrame())
	return problem
}

func (e *emulator) overBudget() bool { return e.workLeft < 0 || e.text.Len() > e.maxText }

func (e *emulator) spend(cells int) { e.workLeft -= int64(cells) }

func (e *emulator) send(sequence string) {
	_, _ = e.vt.WriteString(sequence) // it fails only once closed
}

func (e *emulator) resize(rows, cols int) {
	var cleared []byte
	switch {
	case e.vt == nil:
		e.vt = vt.NewEmulator(cols, rows)
		e.send(ansi.ResetModeAutoWrap)
	case !e.modes.alternate && !e.fits(rows, cols):
		cleared = e.frame()
		e.keepScreen()
	}
	e.vt.Resize(cols, rows)
	e.rows = rows
	e.cols = cols
	e.atMargin = false
	e.modes.scrollRegion = false
	e.redraw(cleared)
}

// feed takes turns between a run of log lines and the line that ends the run.
// It reports false if the budget ran out.
func (e *emulator) feed(output []byte) bool {
	for len(output) > 0 {
		logEnd := logPrefix(output, e.cols)
		if !e.feedLog(output[:logEnd]) {
			return false
		}
		output = output[logEnd:]
		lineEnd := afterLines(output, 1)
		if lineEnd < 0 {
			lineEnd = len(output)
		}
		if !e.emulate(output[:lineEnd]) {
			return false
		}
		output = output[lineEnd:]
	}
	return true
}

// feedLog emulates only the two ends of a long run of log lines. The first
// screenful may overwrite what is there, and the last may be redrawn later.
func (e *emulator) feedLog(lines []byte) bool {
	from := afterLines(lines, e.rows)
	to := beforeLastLines(lines, e.rows)
	if from < 0 || to <= from || e.modes.scrollRegion || e.modes.lineDrawing {
		return e.emulate(lines)
	}
	if !e.emulate(lines[:from]) {
		return false
	}
	if !e.modes.alternate { // which keeps nothing that scrolls off
		e.text.Write(e.frame())
		e.endLine()
		e.text.WriteString(screen.Render(lines[from:to]))
	}
	e.clear()
	e.consumed += to - from
	return e.emulate(lines[to:])
}

// emulate reports false if the budget ran out.
func (e *emulator) emulate(output []byte) bool {
	for len(output) > 0 {
		if e.overBudget() {
			return false
		}
		size := e.step(output)
		e.consumed += size
		output = output[size:]
	}
	return true
}

// step acts on the sequence, control character or text that output starts with,
// and returns its length.
func (e *emulator) step(output []byte) int {
	if output[0] == screen.Escape {
		seq, size := screen.ReadSequence(output)
		e.command(seq)
		return size
	}
	if size := textPrefix(output, e.cols); size > 0 {
		e.print(output[:size])
		return size
	}
	r, size := utf8.DecodeRune(output)
	switch r {
	case '\n', '\v', '\f':
		e.lineFeed()
	case '\r', '\b':
		e.move(string(r))
	case '\t':
		e.send("\t")
	case utf8.RuneError:
		e.print([]byte(string(r)))
	}
	return size
}

// textPrefix returns the length of the text that output starts with. Past
// enough bytes it stops early, where that splits no accent from its letter.
func textPrefix(output []byte, enough int) int {
	const most = 4 << 10
	at := 0
	for at < min(len(output), most) {
		r, size := utf8.DecodeRune(output[at:])
		if r == '\t' || r == utf8.RuneError || !screen.Visible(r) || at >= enough && size == 1 {
			break
		}
		at += size
	}
	return at
}

// print writes text at the cursor, a row at a time.
func (e *emulator) print(text []byte) {
	e.lastRune, _ = utf8.DecodeLastRune(text)
	for len(text) > 0 {
		room := e.cols - e.vt.CursorPosition().X
		if e.atMargin && !e.modes.noWrap {
			room = 0
		}
		size, width := fit(text, room)
		if size == 0 && (e.modes.noWrap || room == e.cols) {
			_, size = utf8.DecodeRune(text) // it has no room and no way to get any
			text = text[size:]
			continue
		}
		if size == 0 {
			e.wrap()
			continue
		}
		if width > 0 {
			if e.modes.insert {
				e.spend(e.cols * eraseWork)
				e.send(ansi.InsertCharacter(width))
			}
			e.spend(size * writeWork)
			_, _ = e.vt.Write(text[:size]) // it fails only once closed
			e.atMargin = width == room
		}
		text = text[size:]
	}
}

// fit returns the length and the width of as much of text as fits in room columns.
func fit(text []byte, room int) (size, width int) {
	for size < len(text) {
		cluster, clusterWidth := ansi.FirstGraphemeCluster(text[size:], ansi.GraphemeWidth)
		if width+clusterWidth > room {
			break
		}
		size += len(cluster)
		width += clusterWidth
	}
	return size, width
}

func (e *emulator) wrap() {
	// Full-screen programs also wrap just to get to the next row.
	if !e.modes.alternate {
		last := e.vt.CellAt(e.cols-1, e.vt.CursorPosition().Y)
		last.Link = wrapMark
		if !e.atMargin && last.Content == " " {
			last.Content = "" // it was left empty, as a wide character did not fit
		}
	}
	e.move("\r")
	e.lineFeed()
}

// move sends a command that moves the cursor.
func (e *emulator) move(sequence string) {
	e.spend(writeWork)
	e.send(sequence)
	e.atMargin = false
}

func (e *emulator) lineFeed() {
	if e.modes.scrollRegion || e.vt.CursorPosition().Y == e.rows-1 {
		e.spend(e.rows * e.cols)
	}
	e.move("\n")
	e.keepScrollback()
}

func (e *emulator) repeat(count int) {
	if e.lastRune != 0 {
		e.print(bytes.Repeat([]byte(string(e.lastRune)), count))
	}
}
