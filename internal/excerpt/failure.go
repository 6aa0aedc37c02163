package excerpt

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// Failure returns the lines of a failed job's output that say what failed, with a little
// context, and then its end. Each has its number. The excerpt has at most maxChars
// characters, and fewer if they are not needed.
//
// It knows no tool's format. It rates each line by the words and marks that tools share,
// and by how they are stressed. It then discounts the kinds of line that the output repeats.
// The text is read twice, and the memory used does not grow with it.
func Failure(text string, maxChars int) string {
	return choose(&log{text: text}, maxChars)
}

// Shorten cuts an excerpt from Failure down to maxChars. Its lines keep their numbers.
func Shorten(excerpt string, maxChars int) string {
	return choose(parseExcerpt(excerpt), maxChars)
}

// reach is how many lines of context a suspect gets.
type reach struct{ before, after int }

var (
	near = reach{1, 2}
	far  = reach{6, 16}
)

// choose fills the room in order of worth, so that a small budget gets the best of a large one.
func choose(log *log, maxChars int) string {
	const (
		leading      = 4 // suspects that come before all else
		minLineChars = 60
		maxLineChars = 400
	)
	log.text = strings.TrimRight(log.text, "\n")
	if log.text == "" {
		return ""
	}
	survey := newSurvey(log)
	p := &page{survey: survey, room: maxChars, lineChars: min(max(maxChars/3, minLineChars), maxLineChars), shown: map[int]string{}}
	suspects := survey.suspects()
	if len(suspects) > 0 {
		p.best = suspects[0].score
	}
	first := suspects[:min(leading, len(suspects))]
	rest := suspects[len(first):]

	for _, s := range first {
		p.addSuspect(s, max(p.lineChars, maxChars/6))
	}
	for _, s := range first {
		p.addContext(s, near)
	}
	p.addEnd(3, maxChars/4)
	for _, s := range first {
		p.addContext(s, far)
	}
	for _, s := range rest {
		p.addSuspect(s, p.lineChars)
	}
	for _, s := range rest {
		p.addContext(s, near)
	}
	p.addEnd(8, maxChars/4)
	for _, s := range rest {
		p.addContext(s, far)
	}
	if p.best < convincing {
		p.addEnd(20, maxChars/2) // the end is then the best guess
	}
	return p.String()
}

// convincing is the score of a line that plainly says that something failed.
const convincing = 4

// page is an excerpt that is being filled.
type page struct {
	*survey
	room      int // characters
	lineChars int
	best      float64        // the highest score of a suspect
	shown     map[int]string // by line number
}

// add shows a line, or the start of a long one. It reports whether the line is now on the page.
func (p *page) add(l line) bool { return p.show(l, clip(l.text, 0, p.lineChars), "") }

// show puts text on the page for a line, and a mark below it, if there is room.
func (p *page) show(l line, text, mark string) bool {
	if p.has(l) {
		return true
	}
	text = line{number: p.log.numberOf(l), text: text}.String() + mark
	chars := utf8.RuneCountInString(text)
	if chars > p.room {
		return false
	}
	p.room -= chars
	p.shown[l.number] = text
	return true
}

func (p *page) has(l line) bool { return p.shown[l.number] != "" }

func (p *page) addSuspect(s suspect, maxChars int) {
	mark := ""
	if count := p.alike(s.rating); count > routineCount && !s.isRepeat {
		mark = fmt.Sprintf(repeatMark, count-1)
	}
	p.show(s.line, clip(s.text, s.at, maxChars), mark)
}

func (p *page) addContext(s suspect, r reach) {
	isFlood := p.shapes[s.shape] > routineCount || p.alike(s.rating) > floodCount
	if p.has(s.line) && (!isFlood || s.score >= p.best*0.6) {
		p.extend(s, p.log.after, r.after, near.after)
		p.extend(s, p.log.before, r.before, near.before)
	}
}

// extend adds up to limit lines in one direction, until the log is back to its routine.
// It crosses a few routine lines if news follows. The first few, as many as sure, need
// only be of a kind that is not everywhere.
func (p *page) extend(s suspect, step func(line) (line, bool), limit, sure int) {
	const (
		maxCrossed = 4
		maxChars   = 900
	)
	stopAt := p.room - maxChars
	var crossed []line
	from := s.line
	for n := range limit {
		next, ok := step(from)
		if !ok || len(crossed) > maxCrossed || p.room < stopAt {
			return
		}
		from = next
		r := p.rater.rate(next.text)
		if r.passes {
			return
		}
		crossed = append(crossed, next)
		isNear := n < sure && p.shapes[r.shape] < p.lines/20
		// If many tests fail, the lines of a report repeat about as often as its heading.
		failures := p.openings[s.opening]
		isPartOfReport := s.fails && failures > routineCount/2 && p.shapes[r.shape] <= 2*failures
		// A prefix that the suspect has too, such as "[build]", does not make a line routine.
		isNewBehindPrefix := r.firstWord == s.firstWord && p.shapes[r.shape] <= routineCount && p.topics[r.topic] <= routineCount
		if r.blank || p.isRoutine(r) && !isNear && !isPartOfReport && !isNewBehindPrefix {
			continue
		}
		for _, l := range crossed {
			if !p.add(l) {
				return
			}
		}
		crossed = nil
	}
}

// addEnd adds the last lines: at most so many, and after the very last only within maxChars.
func (p *page) addEnd(lines, maxChars int) {
	stopAt := p.room - maxChars
	l := p.log.last(p.lines)
	ok := p.show(l, clip(l.text, len(l.text), p.lineChars), "")
	for ; ok && lines > 1 && p.room > stopAt; lines-- {
		if l, ok = p.log.before(l); ok {
			ok = p.add(l)
		}
	}
}

func (p *page) String() string {
	var text strings.Builder
	for _, number := range slices.Sorted(maps.Keys(p.shown)) {
		text.WriteString(p.shown[number])
	}
	return text.String()
}
