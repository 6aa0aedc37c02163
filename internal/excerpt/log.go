package excerpt

import (
	"fmt"
	"strconv"
	"strings"
)

// repeatMark follows a line that stands for many.
const repeatMark = "[… %d more like it]\n"

// log is a text to choose lines from: a job's whole output, or an earlier excerpt of it.
type log struct {
	text string
	// For an earlier excerpt: each line's number in the whole output, and how many
	// more like it there were. The keys of both are the numbers in text.
	numbers, repeats map[int]int
}

// parseExcerpt reads what Failure wrote.
func parseExcerpt(excerpt string) *log {
	parsed := &log{numbers: map[int]int{}, repeats: map[int]int{}}
	var text strings.Builder
	for l := range linesOf(excerpt) {
		prefix, content, _ := strings.Cut(l.text, ":")
		var repeats int
		if number, err := strconv.Atoi(prefix); err == nil {
			text.WriteString(strings.TrimPrefix(content, " ") + "\n")
			parsed.numbers[len(parsed.numbers)+1] = number
		} else if _, err := fmt.Sscanf(l.text+"\n", repeatMark, &repeats); err == nil && repeats > 0 {
			parsed.repeats[len(parsed.numbers)] = repeats
		}
	}
	parsed.text = text.String()
	return parsed
}

// numberOf returns a line's number in the whole output.
func (g *log) numberOf(l line) int {
	if g.numbers == nil {
		return l.number
	}
	return g.numbers[l.number]
}

// last returns the last line, given how many there are.
func (g *log) last(lines int) line {
	text := Last(g.text, 1)
	return line{number: lines, start: len(g.text) - len(text), text: strings.TrimSuffix(text, "\n")}
}

// before returns the line just above l in the whole output, if the log has it.
func (g *log) before(l line) (line, bool) {
	if l.start == 0 {
		return line{}, false
	}
	start := strings.LastIndexByte(g.text[:l.start-1], '\n') + 1
	above := line{number: l.number - 1, start: start, text: g.text[start : l.start-1]}
	return above, g.numberOf(above) == g.numberOf(l)-1
}

// after returns the line just below l in the whole output, if the log has it.
func (g *log) after(l line) (line, bool) {
	start := l.start + len(l.text) + 1
	if start >= len(g.text) {
		return line{}, false
	}
	text, _, _ := strings.Cut(g.text[start:], "\n")
	below := line{number: l.number + 1, start: start, text: text}
	return below, g.numberOf(below) == g.numberOf(l)+1
}
