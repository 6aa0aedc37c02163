// Package terminal turns the output of a job that ran in a terminal into text:
// the screen as a terminal shows it, below whatever had scrolled off.
//
// The text differs from a picture of the screen where that keeps more of the
// output. A line that the terminal wrapped is joined again. A screen that was
// cleared stays above the next. A full-screen program leaves its last frame.
//
// Emulating is slow, since every scroll moves every cell. So long runs of
// ordinary lines go to package screen instead, and the rest has a budget of
// work and text that is linear in the size of the output.
package terminal

import (
	"bytes"
	"strings"

	"github.com/jobcar/jobcar/internal/screen"
)

// Render returns the text of output, which starts at offset in all that the job
// printed. The resizes are in order. If the emulator fails or uses up its budget,
// part of the output is shown as a log, and problem says why, as does a line in the text.
func Render(output []byte, offset int64, resizes []screen.Resize) (text, problem string) {
	parts := splitAtResizes(output, offset, resizes)
	if isLog(parts) {
		return screen.Render(output), ""
	}
	e := newEmulator(len(output))
	if problem = e.run(parts); problem == "" {
		return e.text.String(), ""
	}
	e.endLine()
	rest := output[e.consumed:]
	problem += ", so part of it is shown as a log"

	// The last screen matters most, so the end gets an emulator and a budget of its own.
	start := startOfEnd(rest)
	skipped := rest[:start]
	end := rest[start:]
	last := newEmulator(len(end))
	switched := screen.Modes{screen.OtherScreen: e.modes.alternate}
	switched.Read(skipped)
	last.modes.alternate = switched[screen.OtherScreen]
	if last.run(splitAtResizes(end, offset+int64(len(output)-len(end)), resizes)) != "" {
		last.endLine()
		last.text.WriteString(screen.Render(end[last.consumed:]))
	}
	log := screen.Render(skipped)
	separator := ""
	if log != "" && !strings.HasSuffix(log, "\n") {
		separator = "\n"
	}
	return e.text.String() + "[jobcar: " + problem + "]\n" + log + separator + last.text.String(), problem
}

// startOfEnd returns where a line or a sequence starts, a few screenfuls before the end of output.
func startOfEnd(output []byte) int {
	const endBytes = 32 << 10
	if len(output) <= endBytes {
		return 0
	}
	start := len(output) - endBytes
	switch next := bytes.IndexAny(output[start:], "\n\x1b"); {
	case next < 0:
		return len(output)
	case output[start+next] == '\n':
		return start + next + 1
	default:
		return start + next
	}
}

// part is the output that was printed at one size.
type part struct {
	output     []byte
	rows, cols int
}

func splitAtResizes(output []byte, offset int64, resizes []screen.Resize) []part {
	// A cell takes about 100 bytes, and a window may claim 65,535 of them each way.
	const (
		maxRows = 200
		maxCols = 500
	)
	var parts []part
	current := part{rows: screen.DefaultRows, cols: screen.DefaultCols}
	for _, resize := range resizes {
		size := int(min(max(resize.Offset-offset, 0), int64(len(output))))
		if size = wholePrefix(output, size); size > 0 {
			current.output = output[:size]
			parts = append(parts, current)
			output = output[size:]
			offset += int64(size)
		}
		current.rows = min(max(resize.Rows, 2), maxRows)
		current.cols = min(max(resize.Cols, 2), maxCols)
	}
	current.output = output
	return append(parts, current)
}

// wholePrefix shortens a prefix that would end inside a character or a sequence.
func wholePrefix(output []byte, size int) int {
	if start := bytes.LastIndexByte(output[:size], screen.Escape); start >= 0 {
		if _, length := screen.ReadSequence(output[start:]); start+length > size {
			return start
		}
	}
	return screen.WholeRunes(output[:size])
}

func isLog(parts []part) bool {
	for _, p := range parts {
		if logPrefix(p.output, p.cols) < len(p.output) {
			return false
		}
	}
	return true
}
