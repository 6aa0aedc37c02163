package screen

import (
	"bytes"
	"strconv"
	"strings"
)

// Private modes of a terminal, by their numbers in xterm.
const (
	ApplicationKeys = 1 // other codes for the cursor keys
	OtherScreen     = 1049
)

// Modes says which private modes a program has switched on or off.
type Modes map[int]bool

// Read notes the switches in a piece of the program's output.
func (m Modes) Read(output []byte) {
	const highest = 9999
	for {
		var found bool
		if _, output, found = bytes.Cut(output, []byte("\x1b[?")); !found {
			return
		}
		end := span(output, '0', ';')
		if end == len(output) || output[end] != 'h' && output[end] != 'l' {
			continue
		}
		for number := range strings.SplitSeq(string(output[:end]), ";") {
			if mode, err := strconv.Atoi(number); err == nil && mode <= highest {
				m[mode] = output[end] == 'h'
			}
		}
	}
}
