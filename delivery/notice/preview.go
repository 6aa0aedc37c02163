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
	inlineChars  = 12_000 // a longer result becomes a preview
	PreviewChars = 4_000
	TailBytes    = 4_096
	// minCutChars is the shortest that a text is cut to, so that others fit the same notice.
	minCutChars = 160
	// failureShares is how many times the room of another text a failed job's gets.
	failureShares = 3
)

// Words by which a text that has been cut is recognized.
const (
	fullOutput   = "\nFull output: "
	keptOutput   = " bytes of output were discarded. What was kept: "
	omittedChars = " characters omitted"
)

func length(text string) int { return utf8.RuneCountInString(text) }

// Summarize returns the result text for a job's output. Discarded is how many bytes from
// the start of the output were not kept. Points reports whether the text refers to uri
// for the rest.
func Summarize(uri, output string, discarded int64) (text string, points bool) {
	pointer := pointerLine(uri, discarded)
	total := length(output)
	switch {
	case total > inlineChars:
		return cutMiddle(strings.TrimRight(output, "\n"), PreviewChars-length(pointer), "") + pointer, true
	case discarded > 0:
		return strings.TrimRight(output, "\n") + pointer, true
	}
	return output, false
}

// pointerLine ends a text that is not the whole output.
func pointerLine(uri string, discarded int64) string {
	if discarded > 0 {
		return fmt.Sprintf("\nThe first %d", discarded) + keptOutput + uri
	}
	return fullOutput + uri
}

// Shorten cuts the middle out of a text that has more than limit characters.
func Shorten(text string, limit int) string { return cutMiddle(text, limit, "") }

// cutMiddle shortens text to limit characters. It keeps more of the end than of the
// start, because that is where errors are.
func cutMiddle(text string, limit int, hint string) string {
	total := length(text)
	if total <= limit {
		return text
	}
	mark := func(omitted int) string { return fmt.Sprintf("\n[… %d%s%s …]\n", omitted, omittedChars, hint) }
	kept := limit - length(mark(total))
	if kept < 0 { // not even the mark fits
		if short := "[…" + hint + "]"; length(short) <= limit {
			return short
		}
		return screen.Head("…", limit)
	}
	return screen.Head(text, kept/3) + mark(total-kept) + screen.Tail(text, kept-kept/3)
}

// piece is a part of a notice's text.
type piece struct {
	text     string
	cuttable bool          // it may be shortened to fit a budget
	oneLine  bool          // a cut must not add line breaks
	result   *codec.Result // is set if this is the text of a result
}

// shares returns the piece's weight when room is divided.
func (p *piece) shares() int {
	if p.result != nil && showsFailure(*p.result) {
		return failureShares
	}
	return 1
}

// minChars returns the least room that is of use to the piece.
func (p *piece) minChars() int {
	if p.result == nil {
		return minCutChars
	}
	return p.shares() * (minCutChars + length(seeHint(*p.result)))
}

func (p *piece) cut(limit int) {
	if p.result != nil {
		p.text = cutText(*p.result, p.text, limit)
	} else {
		p.text = Shorten(p.text, limit)
	}
	if p.oneLine {
		p.text = strings.ReplaceAll(p.text, "\n", " ")
	}
}

func join(pieces []piece) string {
	var b strings.Builder
	for _, p := range pieces {
		b.WriteString(p.text)
	}
	return b.String()
}

// fit shares room characters among the cuttable pieces. Short ones stay whole, and long
// ones are cut to their shares.
func fit(pieces []piece, room int) {
	var cuttable []*piece
	shares := 0
	for i := range pieces {
		if pieces[i].cuttable {
			cuttable = append(cuttable, &pieces[i])
			shares += pieces[i].shares()
		} else {
			room -= length(pieces[i].text)
		}
	}
	slices.SortStableFunc(cuttable, func(a, b *piece) int { return length(a.text)*b.shares() - length(b.text)*a.shares() })
	for _, p := range cuttable {
		p.cut(room * p.shares() / shares)
		shares -= p.shares()
		room -= length(p.text)
	}
}

// Cost is the room that results take in a batch.
type Cost struct {
	Bytes int // in a batch's JSON
	Chars int // in a notice, with each text cut to its minimum
	Fetch int // bytes that a client fetches separately: large data, and images
}

// Envelope is the cost of a batch apart from its results.
var Envelope = Cost{Bytes: 1024, Chars: 121}

// CostOf returns the room that one result takes.
func CostOf(r codec.Result) (cost Cost) {
	pieces := section(r)
	for _, p := range pieces {
		if p.cuttable {
			cost.Chars += min(length(p.text), p.minChars())
		} else {
			cost.Chars += length(p.text)
		}
	}
	// The message repeats some of the result beside its text.
	const fields = 160
	cost.Bytes = len(marshal.JSON.Encode([]any{r, join(pieces), r.Label, r.AgentID, r.Structured, r.Images})) + fields
	cost.Fetch = codec.OrZero(r.Structured).Size
	if r.FilesURI != "" {
		const perFile = 200
		cost.Fetch += r.FileCount * perFile
	}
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
