package terminal

import (
	"regexp"
	"strings"

	"github.com/jobcar/jobcar/internal/screen"
)

// Matcher looks for a pattern in what the latest output draws on a terminal of
// the default size. It finds what a program put together with its cursor, and so
// never printed as a line.
type Matcher struct {
	Pattern *regexp.Regexp
	latest  []byte
}

// Add takes the next piece of the output.
func (m *Matcher) Add(piece []byte) {
	const maxKept = 256 << 10
	m.latest = append(m.latest, piece[max(0, len(piece)-maxKept):]...)
	m.latest = m.latest[max(0, len(m.latest)-maxKept):]
}

// Find returns the first line that matches. It finds nothing in a log, which a
// screen.Matcher searches far more cheaply.
func (m *Matcher) Find() (line string, found bool) {
	if logPrefix(m.latest, screen.DefaultCols) == len(m.latest) {
		return "", false
	}
	e := newEmulator(len(m.latest))
	e.run(splitAtResizes(m.latest[:screen.WholeRunes(m.latest)], 0, nil)) // if it stops early, its text so far is searched
	for line := range strings.Lines(e.text.String()) {
		if line = strings.TrimSuffix(line, "\n"); m.Pattern.MatchString(line) {
			return line, true
		}
	}
	return "", false
}
