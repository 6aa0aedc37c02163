package notice

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// Sizes of what a model is shown.
const (
	InlineChars  = 12_000 // a longer result becomes a preview
	PreviewChars = 4_000
	TailBytes    = 4_096
	// leastChars is how short a text may be cut, to share a notice with others.
	leastChars = 200
)

// Scheme starts a pointer to a job's whole result.
const Scheme = "agent://"

func length(text string) int { return utf8.RuneCountInString(text) }

// Summarize returns the result text for a job's visible output, of which the
// ring had discarded some bytes. It reports whether the text points to more.
func Summarize(jobID, output string, discarded int64) (text string, points bool) {
	pointer := "\nFull output: " + Scheme + jobID
	if discarded > 0 {
		pointer = fmt.Sprintf("\nThe first %d bytes of output were discarded. What was kept: %s%s", discarded, Scheme, jobID)
	}
	total := length(output)
	switch {
	case total > InlineChars:
		return cutMiddle(strings.TrimRight(output, "\n"), PreviewChars-length(pointer), "") + pointer, true
	case discarded > 0:
		return strings.TrimRight(output, "\n") + pointer, true
	}
	return output, false
}

// cutMiddle shortens text to limit characters. The end gets the larger share,
// because that is where errors are.
func cutMiddle(text string, limit int, hint string) string {
	total := length(text)
	if total <= limit {
		return text
	}
	mark := func(omitted int) string { return fmt.Sprintf("\n[… %d characters omitted%s …]\n", omitted, hint) }
	kept := max(0, limit-length(mark(total)))
	return screen.Head(text, kept/3) + mark(total-kept) + screen.Tail(text, kept-kept/3)
}

// fit shares room among texts: short ones stay whole, and long ones are cut alike.
func fit(results []codec.Result, texts []string, room int) {
	order := make([]int, len(texts))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return length(texts[a]) - length(texts[b]) })
	for done, i := range order {
		texts[i] = cutMiddle(texts[i], room/(len(order)-done), "; see "+Scheme+inline(results[i].JobID))
		room -= length(texts[i])
	}
}

// Cost is the room that results take.
type Cost struct {
	Bytes int // in a batch's JSON
	Chars int // in a notice, when cut as short as they go
}

// Envelope is the cost of a batch apart from its results.
var Envelope = Cost{Bytes: 1024, Chars: 120}

// CostOf returns the room that one result takes.
func CostOf(r codec.Result) Cost {
	frame, text := heading(r)+opening(r), body(r)
	const details = 128
	return Cost{
		Bytes: len(codec.JSON.Encode(r)) + len(codec.JSON.Encode([]string{frame, text, r.Label})) + details,
		Chars: length(frame) + min(length(text), leastChars) + 2,
	}
}

// Plus returns the sum of two costs.
func (c Cost) Plus(other Cost) Cost { return Cost{c.Bytes + other.Bytes, c.Chars + other.Chars} }
