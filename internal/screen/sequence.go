package screen

import "bytes"

// Escape is the byte that starts every escape sequence.
const Escape = 0x1b

// Sequence is an escape sequence. One that is cut off, or that only carries a
// string such as a window's title, has no Final.
type Sequence struct {
	// CSI says that it starts with ESC [.
	CSI bool
	// Body is what comes before the last byte: parameters and intermediate bytes.
	Body []byte
	// Final is the last byte, which names the command.
	Final byte
}

// ReadSequence reads the escape sequence that output starts with, and returns
// its length. One that never ends takes no more than the rest of its line, so
// that a stray byte cannot hide the output after it.
func ReadSequence(output []byte) (seq Sequence, size int) {
	if len(output) < 2 {
		return Sequence{}, len(output)
	}
	switch output[1] {
	case '[':
		end := 2 + span(output[2:], 0x20, 0x3f)
		if end == len(output) || output[end] < 0x40 || output[end] > 0x7e {
			return Sequence{}, end
		}
		return Sequence{CSI: true, Body: output[2:end], Final: output[end]}, end + 1
	case ']', 'P', 'X', '^', '_':
		if end := bytes.IndexAny(output[2:], "\a\x1b\r\n"); end >= 0 {
			return Sequence{}, 2 + end
		}
		return Sequence{}, len(output)
	}
	end := 1 + span(output[1:], 0x20, 0x2f)
	if end == len(output) || output[end] < 0x30 || output[end] > 0x7e {
		return Sequence{}, end
	}
	return Sequence{Body: output[1:end], Final: output[end]}, end + 1
}

// Numeric reports whether the body has nothing but parameters. Any other byte,
// such as a leading "?", makes it a different command.
func (s Sequence) Numeric() bool { return span(s.Body, '0', ';') == len(s.Body) }

// Param returns the parameter at an index, held to a limit. A missing one is 0.
func (s Sequence) Param(index, limit int) int {
	body := s.Body
	for range index {
		_, body, _ = bytes.Cut(body, []byte(";"))
	}
	value := 0
	for _, digit := range body[:span(body, '0', '9')] {
		value = min(value*10+int(digit-'0'), limit)
	}
	return value
}

// span counts the leading bytes from low to high.
func span(p []byte, low, high byte) (n int) {
	for n < len(p) && low <= p[n] && p[n] <= high {
		n++
	}
	return n
}
