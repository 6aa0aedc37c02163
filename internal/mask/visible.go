package mask

import "bytes"

// escapeFilter tells the bytes that a person sees from carriage returns and from a
// terminal's escape sequences. Those can stand inside a secret, as when grep colours a
// part of it, and are gone from the text of a result.
//
// The text of a window title or a link counts as seen, since it may hold a secret.
type escapeFilter int

const (
	inText        escapeFilter = iota
	afterEscape                // after ESC
	inShortEscape              // such as ESC ( B
	inControl                  // after ESC [
)

const escape = 0x1b

// visible reads the next byte, and reports whether it is seen.
func (f *escapeFilter) visible(b byte) bool {
	switch {
	case b == escape:
		*f = afterEscape
	case *f == inText || b < ' ' || b > '~':
		*f = inText
		return b != '\r'
	case *f == afterEscape && b == '[':
		*f = inControl
	case *f == inControl:
		if b >= '@' { // its final byte
			*f = inText
		}
	case b < '0':
		*f = inShortEscape
	default:
		*f = inText
	}
	return false
}

// visiblePart returns what is seen of a whole text.
func visiblePart(text string) (seen []byte) {
	var filter escapeFilter
	for _, b := range []byte(text) {
		if filter.visible(b) {
			seen = append(seen, b)
		}
	}
	return seen
}

// lastLine follows a stream, to know whether a person sees anything on its last line.
type lastLine struct {
	filter  escapeFilter
	hasText bool
}

func (l *lastLine) write(p []byte) {
	if end := bytes.LastIndexByte(p, '\n'); end >= 0 {
		*l = lastLine{}
		p = p[end+1:]
	}
	for i := 0; i < len(p) && !l.hasText; i++ {
		l.hasText = l.filter.visible(p[i]) && p[i] > ' '
	}
}
