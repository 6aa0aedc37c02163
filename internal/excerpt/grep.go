package excerpt

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/internal/screen"
)

// maxMatchChars is how much Grep shows of one line, such as a whole minified file.
const maxMatchChars = 2000

// Search says which lines Grep returns.
type Search struct {
	Pattern *regexp.Regexp
	Around  int  // lines of context on each side of a match
	Skip    int  // lines at the start that cannot match
	Last    *int // if set, only this many of the last matches count
}

// match is a line that matched, and the byte of it at which it did.
type match struct{ number, at int }

// Matches are the lines that a search found in a text.
type Matches struct {
	text   string
	around int
	found  []match
}

// Grep searches text. It fails only if ctx ends first.
func Grep(ctx context.Context, text string, search Search) (Matches, error) {
	var found []match
	for l := range linesOf(text) {
		if l.number <= search.Skip {
			continue
		}
		if at, ok := find(ctx, search.Pattern, l.text); ok {
			found = append(found, match{l.number, at})
		}
		if ctx.Err() != nil {
			return Matches{}, ctx.Err()
		}
	}
	if search.Last != nil {
		found = found[max(0, len(found)-*search.Last):]
	}
	return Matches{text: text, around: min(search.Around, len(text)), found: found}, nil
}

// find returns where pattern matches a line, or 0 if the line is short enough to show whole.
func find(ctx context.Context, pattern *regexp.Regexp, text string) (at int, ok bool) {
	const longLine = 64 << 10
	var span []int
	switch {
	case len(text) <= maxMatchChars:
		return 0, pattern.MatchString(text)
	case len(text) <= longLine:
		span = pattern.FindStringIndex(text)
	default: // one such line may take minutes, so the search must be able to stop inside it
		span = pattern.FindReaderIndex(&stoppableReader{ctx, strings.NewReader(text)})
	}
	if span == nil {
		return 0, false
	}
	return span[0], true
}

// stoppableReader ends early once its context has.
type stoppableReader struct {
	ctx  context.Context
	text *strings.Reader
}

func (r *stoppableReader) ReadRune() (rune, int, error) {
	if r.ctx.Err() != nil {
		return 0, 0, io.EOF
	}
	return r.text.ReadRune()
}

// Text returns the numbered lines in at most maxBytes. If they do not all fit, the last
// line says how many matches are left out.
func (m Matches) Text(maxBytes int) string {
	var shown []string
	var matchesBefore []int // for each of shown, how many matches are above it
	size := 0
	next := 0 // the first match that is not above the current line
	previous := 0
	for l := range linesOf(m.text) {
		follows := next > 0 && l.number-m.found[next-1].number <= m.around
		precedes := next < len(m.found) && m.found[next].number-l.number <= m.around
		if size > maxBytes || !follows && next == len(m.found) {
			break
		}
		if !follows && !precedes {
			continue
		}
		matchesBefore = append(matchesBefore, next)
		at := 0
		if precedes && m.found[next].number == l.number {
			at = m.found[next].at
			next++
		}
		l.text = clip(l.text, at, maxMatchChars)
		text := l.String()
		if m.around > 0 && previous > 0 && l.number > previous+1 {
			text = "--\n" + text
		}
		shown = append(shown, text)
		size += len(text)
		previous = l.number
	}
	if size <= maxBytes {
		return strings.Join(shown, "")
	}
	for i, text := range slices.Backward(shown) {
		size -= len(text)
		mark := fmt.Sprintf("[… cut here, before %d more matching lines]\n", len(m.found)-matchesBefore[i])
		if size+len(mark) <= maxBytes {
			return strings.Join(shown[:i], "") + mark
		}
	}
	first := []byte(shown[0])
	return string(first[:screen.WholeRunes(first[:min(len(first), maxBytes)])])
}
