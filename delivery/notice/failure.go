package notice

import (
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/excerpt"
	"github.com/jobcar/jobcar/internal/screen"
)

// searchLine follows an excerpt, and says how to see more.
func searchLine(jobID string) string {
	return "[Excerpt. To search the rest: jobcar output " + inline(jobID) + " --grep RE, or job_output's grep]"
}

// showsFailure reports whether a result's text is the whole output of a job that did not
// complete, or made from it. A daemon's notice has only the end of its output.
func showsFailure(r codec.Result) bool {
	return (r.Status == codec.Failed || r.Status == codec.Cancelled) && r.Event == nil && r.Sender == nil && r.DaemonID == ""
}

// SummarizeFailure is Summarize for a job that did not complete. If the output is too
// long, its preview has the lines that say what failed, and then its end.
func SummarizeFailure(jobID, uri, output string, discarded int64) (text string, points bool) {
	if length(output) <= inlineChars {
		return Summarize(uri, output, discarded)
	}
	footer := searchLine(jobID) + pointerLine(uri, discarded)
	return excerpt.Failure(output, PreviewChars-length(footer)) + footer, true
}

// Text returns a result's text in at most maxChars characters. If the job did not
// complete, what is kept goes first to the lines that say what failed. Only JobID,
// Status and Result need be set.
func Text(r codec.Result, maxChars int) string {
	return cutText(r, screen.Render([]byte(r.Result)), maxChars)
}

// cutText shortens text, which is r's.
func cutText(r codec.Result, text string, maxChars int) string {
	const minExcerptChars = 64
	if length(text) <= maxChars {
		return text
	}
	search := searchLine(r.JobID)
	output, pointer := splitPointer(text)
	footer := search + pointer
	room := min(maxChars, PreviewChars) - length(footer)
	if room < 4*minExcerptChars { // the failure matters more than the ways to the rest
		footer = "[more: jobcar output " + inline(r.JobID) + " --grep RE]"
		room = min(maxChars, PreviewChars) - length(footer)
	}
	earlier, isExcerpt := strings.CutSuffix(output, search)
	// An older runner's preview lacks its middle, so its lines cannot be numbered.
	lacksMiddle := strings.HasPrefix(pointer, fullOutput) || pointer != "" && strings.Contains(output, omittedChars)
	switch {
	case !showsFailure(r) || room < minExcerptChars || lacksMiddle && !isExcerpt:
		return cutMiddle(text, maxChars, seeHint(r))
	case isExcerpt:
		return excerpt.Shorten(earlier, room) + footer
	}
	return excerpt.Failure(output, room) + footer
}

// splitPointer splits a text before its last line, if that is from pointerLine.
func splitPointer(text string) (output, pointer string) {
	at := max(0, strings.LastIndexByte(text, '\n'))
	if last := text[at:]; strings.HasPrefix(last, fullOutput+Scheme) || strings.Contains(last, keptOutput+Scheme) {
		return text[:at], last
	}
	return text, ""
}

func seeHint(r codec.Result) string { return "; see " + TextPointer(r) }
