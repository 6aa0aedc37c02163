package notice

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
)

// Sizes of what a model is shown.
const (
	InlineChars  = 12_000 // a longer result becomes a preview
	PreviewChars = 4_000
	TailBytes    = 4_096
	// leastChars is how short a text may be cut, to share a notice with others.
	leastChars = 160
)

func length(text string) int { return utf8.RuneCountInString(text) }

// Summarize returns the result text for a job's visible output, of which the
// ring had discarded some bytes. It reports whether the text points to more.
func Summarize(uri, output string, discarded int64) (text string, points bool) {
	pointer := "\nFull output: " + uri
	if discarded > 0 {
		pointer = fmt.Sprintf("\nThe first %d bytes of output were discarded. What was kept: %s", discarded, uri)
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

// Shorten cuts the middle out of a text of over limit characters.
func Shorten(text string, limit int) string { return cutMiddle(text, limit, "") }

// cutMiddle gives the end the larger share, because that is where errors are.
func cutMiddle(text string, limit int, hint string) string {
	total := length(text)
	if total <= limit {
		return text
	}
	mark := func(omitted int) string { return fmt.Sprintf("\n[… %d characters omitted%s …]\n", omitted, hint) }
	kept := limit - length(mark(total))
	if short := "[…" + hint + "]"; kept < 0 && length(short) <= limit {
		return short
	} else if kept < 0 {
		return screen.Head("…", limit)
	}
	return screen.Head(text, kept/3) + mark(total-kept) + screen.Tail(text, kept-kept/3)
}

// piece is a stretch of a notice. An elastic one may be cut to fit a budget.
type piece struct {
	text, hint       string
	elastic, oneLine bool
}

func join(pieces []piece) string {
	var b strings.Builder
	for _, p := range pieces {
		b.WriteString(p.text)
	}
	return b.String()
}

// fit shares the room among elastic pieces: short ones stay whole, and long ones
// are cut alike.
func fit(pieces []piece, room int) {
	var elastic []*piece
	for i := range pieces {
		if pieces[i].elastic {
			elastic = append(elastic, &pieces[i])
		} else {
			room -= length(pieces[i].text)
		}
	}
	slices.SortStableFunc(elastic, func(a, b *piece) int { return length(a.text) - length(b.text) })
	for done, p := range elastic {
		p.text = cutMiddle(p.text, room/(len(elastic)-done), p.hint)
		if p.oneLine {
			p.text = strings.ReplaceAll(p.text, "\n", " ")
		}
		room -= length(p.text)
	}
}

// Cost is the room that results take.
type Cost struct {
	Bytes int // in a batch's JSON
	Chars int // in a notice, when cut as short as they go
	Fetch int // by reference
}

// Envelope is the cost of a batch apart from its results.
var Envelope = Cost{Bytes: 1024, Chars: 121}

// CostOf returns the room that one result takes.
func CostOf(r codec.Result) (cost Cost) {
	pieces := section(r, true)
	for _, p := range pieces {
		if p.elastic {
			cost.Chars += min(length(p.text), leastChars+length(p.hint))
		} else {
			cost.Chars += length(p.text)
		}
	}
	// The message repeats some of the result beside its text.
	const fields = 160
	cost.Bytes = len(marshal.JSON.Encode([]any{r, join(pieces), r.Label, r.AgentID, r.Structured, r.Images})) + fields
	cost.Fetch = codec.OrZero(r.Structured).Size
	for _, image := range r.Images {
		cost.Fetch += image.Size
	}
	return cost
}

// Fits reports whether one batch can take this much. A maxChars of 0 is no limit.
func (c Cost) Fits(maxChars int) bool {
	return c.Bytes <= codec.MaxBatchBytes && c.Fetch <= codec.MaxBatchFetch && (maxChars == 0 || c.Chars <= maxChars)
}

// Plus returns the sum of two costs.
func (c Cost) Plus(other Cost) Cost {
	return Cost{c.Bytes + other.Bytes, c.Chars + other.Chars, c.Fetch + other.Fetch}
}
