package notice

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/screen"
)

// MergedChars is the most that merging adds to the Cost.Chars of a matched event.
const MergedChars = minCutChars

// MergeEvents returns a batch's stored items as they are shown: each job's matched events
// become one, in the place and with the id of the first. They must be in order.
func MergeEvents(items []codec.Result) []codec.Result {
	var shown []codec.Result
	parts := map[string][]codec.Result{} // by the series of their ids
	places := map[string]int{}
	for _, item := range items {
		if codec.OrZero(item.Event).Kind != codec.Matched {
			shown = append(shown, item)
			continue
		}
		series, _, _ := ids.Split(item.JobID)
		if parts[series] == nil {
			places[series] = len(shown)
			shown = append(shown, item)
		}
		parts[series] = append(parts[series], item)
	}
	for series, place := range places {
		shown[place] = mergeMatched(parts[series])
	}
	return shown
}

// mergeMatched returns one event with the first lines of all the parts, and a count of the rest.
func mergeMatched(parts []codec.Result) codec.Result {
	first := parts[0].Event
	last := parts[len(parts)-1].Event
	total := last.LinesBefore + last.Lines - first.LinesBefore
	unsearched := last.UnsearchedBefore + last.Unsearched - first.UnsearchedBefore

	origin := codec.EventOrigin{JobID: first.JobID, Kind: codec.Matched}
	room := codec.MaxEventChars - length(strings.Join(matchNotes(total, unsearched), "\n"))
	var lines []string
	for _, part := range parts {
		if part.Event.Lines == 0 {
			continue
		}
		if int64(len(lines)) < part.Event.LinesBefore-first.LinesBefore { // lines before it have been left out
			break
		}
		for line := range strings.SplitSeq(part.Result, "\n") {
			room -= length(line) + 1
			if room >= 0 {
				lines = append(lines, line)
			}
		}
		if room >= 0 {
			origin.Offset = part.Event.Offset
		}
	}
	merged := parts[0]
	merged.Event = &origin
	merged.Result = strings.Join(slices.Concat(lines, matchNotes(total-int64(len(lines)), unsearched)), "\n")
	return merged
}

// matchNotes returns the lines that say what a matched event leaves out.
func matchNotes(omitted, unsearched int64) (notes []string) {
	if omitted == 1 {
		notes = append(notes, "[… 1 more matching line]")
	} else if omitted > 1 {
		notes = append(notes, fmt.Sprintf("[… %d more matching lines]", omitted))
	}
	if unsearched > 0 {
		notes = append(notes, fmt.Sprintf("[%d bytes of output came too fast to be searched]", unsearched))
	}
	return notes
}

// eventsIntroduction opens a notice that has events and no results.
func eventsIntroduction(events []codec.Event) string {
	if len(events) > 1 {
		return fmt.Sprintf("%d events of background jobs have arrived.", len(events))
	}
	subject := "Background job "
	if ids.IsDaemon(events[0].JobID) {
		subject = "Daemon "
	}
	return subject + inline(events[0].JobID) + " " + eventVerb(events[0].Event) + "."
}

func eventVerb(kind codec.EventKind) string {
	switch kind {
	case codec.Matched:
		return "has printed what you watch for"
	case codec.Quiet:
		return "has gone quiet"
	case codec.InputWanted:
		return "seems to be waiting for input"
	default:
		return "has an event"
	}
}

// eventSection returns the part of a notice that is about one event.
func eventSection(r codec.Result) []piece {
	// The event may come from another machine's runner, so it is cleaned again.
	text := escapeMarkers(screen.Render([]byte(r.Result)))
	return []piece{
		{text: "\n\n── Event " + inline(string(r.Event.Kind)) + ": " + inline(r.About()) + " ("},
		{text: inline(r.Label), cuttable: true, oneLine: true},
		{text: ") ──\n"},
		{text: text, cuttable: true},
	}
}

// eventReceipt returns an event's XML element. A tailBytes below TailBytes shortens its text.
func eventReceipt(r codec.Result, tailBytes int) string {
	return element("BackgroundJobEvent", [][2]string{
		{"id", r.JobID}, {"job_id", r.About()}, {"description", r.Label}, {"event", string(r.Event.Kind)},
		{"text", cutMiddle(r.Result, max(tailBytes, minCutChars), "")},
	})
}
