package top

import (
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

// The styles come from package ansi, on which Lip Gloss is built. Importing Lip
// Gloss itself would make every jobcar command run `tmux info` as it starts,
// when on a terminal in tmux.
var (
	plain   ansi.Style
	bold    = ansi.NewStyle().Bold()
	faint   = ansi.NewStyle().Faint()
	reverse = ansi.NewStyle().Reverse(true)
	red     = ansi.NewStyle().ForegroundColor(ansi.Red)
	green   = ansi.NewStyle().ForegroundColor(ansi.Green)
	yellow  = ansi.NewStyle().ForegroundColor(ansi.Yellow)
	cyan    = ansi.NewStyle().ForegroundColor(ansi.Cyan)
)

// span is text in one style. The text may be anybody's.
type span struct {
	style ansi.Style
	text  string
}

// line is one row of the screen.
type line []span

// render returns at most width cells.
func (l line) render(width int) string {
	var out strings.Builder
	for _, s := range l {
		text := truncate(s.text, width)
		width -= ansi.StringWidth(text)
		out.WriteString(s.style.Styled(text))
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

// sanitize drops what a terminal would act on, and what would reorder a line.
func sanitize(text string) string {
	const emojiJoiner = '\u200d'
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r != emojiJoiner && unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp) {
			return -1
		}
		return r
	}, text)
}

// truncate returns at most width cells, sanitized.
func truncate(text string, width int) string {
	if width <= 0 {
		return ""
	}
	return ansi.Truncate(sanitize(text), width, "…")
}

// pad returns exactly width cells.
func pad(text string, width int) string {
	text = truncate(text, width)
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

// wrap breaks text into rows of at most width cells.
func wrap(text string, width int) (rows []string) {
	for whole := range strings.Lines(text) {
		wrapped := ansi.Hardwrap(expandTabs(whole), width, true)
		rows = append(rows, strings.Split(wrapped, "\n")...)
	}
	return rows
}

// expandTabs also sanitizes.
func expandTabs(text string) string {
	const tabWidth = 8
	var out strings.Builder
	parts := strings.Split(text, "\t")
	for i, part := range parts {
		part = sanitize(part)
		out.WriteString(part)
		if i < len(parts)-1 {
			out.WriteString(strings.Repeat(" ", tabWidth-ansi.StringWidth(part)%tabWidth))
		}
	}
	return out.String()
}
