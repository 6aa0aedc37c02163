package watch

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
)

// matchedLine is the visible text of a line that matched, and the offset of its end.
type matchedLine struct {
	text string
	end  int64
}

// matches collects what the next matched event will tell.
type matches struct {
	notBefore time.Time // the earliest time for that event

	shown      []matchedLine // the first lines, as many as fit
	chars      int           // of those lines
	lines      int64         // how many have matched
	unsearched int64         // bytes

	linesBefore, unsearchedBefore int64 // the sums over earlier events
}

// add takes the first of count more lines.
func (m *matches) add(first []matchedLine, count int64) {
	if int64(len(m.shown)) == m.lines { // none has been left out yet
		for _, line := range first {
			m.chars += utf8.RuneCountInString(line.text) + 1
			if m.chars > codec.MaxEventChars {
				break
			}
			m.shown = append(m.shown, line)
		}
	}
	m.lines += count
}

func (m *matches) any() bool { return m.lines > 0 || m.unsearched > 0 }

// take returns the event, and begins the next.
func (m *matches) take() (text string, origin codec.EventOrigin) {
	origin = codec.EventOrigin{
		Kind: codec.Matched, Lines: m.lines, Unsearched: m.unsearched, LinesBefore: m.linesBefore, UnsearchedBefore: m.unsearchedBefore,
	}
	texts := make([]string, len(m.shown))
	for i, line := range m.shown {
		texts[i] = line.text
		origin.Offset = line.end
	}
	m.linesBefore += m.lines
	m.unsearchedBefore += m.unsearched
	m.discard()
	return strings.Join(texts, "\n"), origin
}

func (m *matches) discard() {
	m.shown = nil
	m.chars = 0
	m.lines = 0
	m.unsearched = 0
}
