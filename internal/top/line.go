package top

import (
	"strings"
	"unicode"

	"github.com/clipperhouse/displaywidth"
)

// style is the parameter of a terminal's "select graphic rendition".
type style string

const (
	plain   style = ""
	bold    style = "1"
	faint   style = "2"
	reverse style = "7"
	red     style = "31"
	green   style = "32"
	yellow  style = "33"
	cyan    style = "36"
)

func (s style) isColour() bool { return len(s) > 1 }

type span struct {
	style style
	text  string
}

// line is one row of the screen. Its text may be anybody's.
type line []span

// draw returns at most width cells.
func (l line) draw(width int, colour bool) string {
	var out strings.Builder
	for _, s := range l {
		text := cut(s.text, width)
		width -= displaywidth.String(text)
		if s.style == plain || s.style.isColour() && !colour {
			out.WriteString(text)
		} else {
			out.WriteString("\x1b[" + string(s.style) + "m" + text + "\x1b[m")
		}
	}
	return out.String()
}

// highlighted returns the line as a bar.
func (l line) highlighted(width int) line {
	var text strings.Builder
	for _, s := range l {
		text.WriteString(s.text)
	}
	return line{{reverse, pad(text.String(), width)}}
}

// inert drops what a terminal would act on, and what would reorder a line.
func inert(text string) string {
	const joiner = '\u200d' // of emoji
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r != joiner && unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp) {
			return -1
		}
		return r
	}, text)
}

func cut(text string, width int) string {
	if width <= 0 {
		return ""
	}
	return displaywidth.TruncateString(inert(text), width, "…")
}

// pad returns exactly width cells.
func pad(text string, width int) string {
	text = cut(text, width)
	return text + strings.Repeat(" ", max(0, width-displaywidth.String(text)))
}

// wrap breaks text into rows of at most width cells.
func wrap(text string, width int) (rows []string) {
	const tab = 8
	for whole := range strings.Lines(text) {
		var row strings.Builder
		used := 0
		for i, part := range strings.Split(whole, "\t") {
			if part = inert(part); i > 0 {
				part = strings.Repeat(" ", tab-used%tab) + part
			}
			for characters := displaywidth.StringGraphemes(part); characters.Next(); used += characters.Width() {
				if used > 0 && used+characters.Width() > width {
					rows, used = append(rows, row.String()), 0
					row.Reset()
				}
				row.WriteString(characters.Value())
			}
		}
		rows = append(rows, row.String())
	}
	return rows
}
