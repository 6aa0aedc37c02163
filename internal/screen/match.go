package screen

import (
	"bytes"
	"regexp"
)

// maxLineBytes is how much of a line a Matcher keeps between pieces.
const maxLineBytes = 64 << 10

// Matcher looks for a pattern in the visible text of each line of a stream. The
// last line counts before it is whole, since a prompt never is.
type Matcher struct {
	Pattern *regexp.Regexp
	partial []byte
}

// Find takes the next piece of the stream. It returns the first line that
// matches, and how much of the piece was read up to that line's end.
func (m *Matcher) Find(piece []byte) (text string, read int, found bool) {
	for line := range bytes.Lines(piece) {
		read += len(line)
		if len(m.partial) > 0 {
			line = append(m.partial, line...)
		}
		line, whole := bytes.CutSuffix(line, []byte("\n"))
		m.partial = nil
		if !whole {
			m.partial = bytes.Clone(line[max(0, len(line)-maxLineBytes):])
		}
		if !plain(line) {
			line = []byte(Render(line))
		}
		if m.Pattern.Match(line) {
			return string(line), read, true
		}
	}
	return "", read, false
}

// Skip says that the next piece does not follow on from the last.
func (m *Matcher) Skip() { m.partial = nil }
