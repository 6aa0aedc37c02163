package terminal

import (
	"bytes"
	"strings"

	"github.com/jobcar/jobcar/internal/screen"
)

// Picture returns what a terminal shows after output: a line for each row, down to the last
// one in use. Unlike Render it has nothing that scrolled off or was cleared.
func Picture(output []byte, offset int64, resizes []screen.Resize) string {
	e := newEmulator(len(output))
	e.isPicture = true
	if e.run(splitAtResizes(output, offset, resizes)) == "" {
		return e.picture()
	}
	// It took too much work, so start again near the end.
	start := startOfEnd(output)
	switched := screen.Modes{}
	switched.Read(output[:start])
	e = newEmulator(len(output) - start)
	e.isPicture = true
	e.modes.alternate = switched[screen.OtherScreen]
	if problem := e.run(splitAtResizes(output[start:], offset+int64(start), resizes)); problem != "" {
		return "[jobcar: " + problem + "]\n"
	}
	return e.picture()
}

func (e *emulator) picture() string {
	var rows strings.Builder
	for y := range e.rows {
		var row strings.Builder
		for x := range e.rowLength(y) {
			row.WriteString(e.vt.CellAt(x, y).Content)
		}
		rows.WriteString(strings.TrimRight(row.String(), " ") + "\n")
	}
	if text := strings.TrimRight(rows.String(), "\n"); text != "" {
		return text + "\n"
	}
	return ""
}

// redraw prints an earlier frame again on an empty screen, as a terminal does when it
// is resized, or when a full-screen program leaves. Only a picture needs that: in the
// text, the frame is already above.
func (e *emulator) redraw(frame []byte) {
	if !e.isPicture {
		return
	}
	for i, line := range bytes.Split(frame, []byte("\n")) {
		if i > 0 {
			e.move("\r")
			e.lineFeed()
		}
		e.print(line)
	}
}
