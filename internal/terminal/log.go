package terminal

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/jobcar/jobcar/internal/screen"
)

// logPrefix returns how much of output is a log: text that only ever touches
// the line that it is writing, and so needs no emulator.
func logPrefix(output []byte, cols int) int {
	const tabWidth = 8
	column := 0
	wrapped := false // the cursor has been sent back on a line that takes several rows
	for at := 0; at < len(output); at++ {
		switch b := output[at]; {
		case b == '\n':
			column = 0
			wrapped = false
		case b == '\r':
			wrapped = wrapped || column > cols
			column = 0
		case wrapped, b == '\b':
			return at
		case b == screen.Escape:
			seq, size := screen.ReadSequence(output[at:])
			if needsScreen(seq) {
				return at
			}
			if seq.CSI && seq.Final == 'G' {
				column = 0
			}
			at += size - 1
		case b == '\t':
			column += tabWidth - column%tabWidth
		case b >= ' ' && utf8.RuneStart(b):
			column++
		}
	}
	return len(output)
}

// needsScreen reports whether a sequence does something that a log cannot show.
func needsScreen(seq screen.Sequence) bool {
	switch {
	case !seq.CSI && len(seq.Body) > 0:
		return string(seq.Body) == "(" && seq.Final == '0'
	case !seq.CSI:
		return strings.IndexByte("78DEMc", seq.Final) >= 0
	case seq.Final == 'h' || seq.Final == 'l':
		for mode := range modes(seq) {
			if mode != otherMode {
				return true
			}
		}
		return false
	case !seq.Numeric():
		return false
	case seq.Final == 'G':
		return seq.Param(0, 2) > 1
	case seq.Final == 'K':
		return seq.Param(0, 2) == 1
	}
	return strings.IndexByte("@ABCDEFHIJLMPSTXZ`abdefrsu", seq.Final) >= 0
}

// afterLines returns the index that follows the nth newline, or -1.
func afterLines(output []byte, n int) int {
	at := 0
	for range n {
		next := bytes.IndexByte(output[at:], '\n')
		if next < 0 {
			return -1
		}
		at += next + 1
	}
	return at
}

// beforeLastLines returns the start of the last n whole lines and of what
// follows them, or 0 if there are no more than that.
func beforeLastLines(output []byte, n int) int {
	at := len(output)
	for range n + 1 {
		if at = bytes.LastIndexByte(output[:at], '\n'); at < 0 {
			return 0
		}
	}
	return at + 1
}
