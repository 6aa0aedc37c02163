// Package notice renders results as the text that a model reads. It is pure:
// the same results always give the same text.
//
// Whatever a job printed, and whatever it was called, stays text. It cannot
// close the notice, open one, or pass for another job's heading.
package notice

import (
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// Message returns results as one message of a conversation.
func Message(results []codec.Result, maxChars int) *codec.AsyncResult {
	message := &codec.AsyncResult{
		Role: "custom", CustomType: "async-result", Display: true, Attribution: "agent",
		Content: Notice(results, maxChars),
	}
	for _, r := range results {
		message.Details.Jobs = append(message.Details.Jobs, codec.AsyncJob{JobID: r.JobID, Type: r.Type, Label: r.Label, DurationMS: r.DurationMS})
	}
	return message
}

// Notice returns one notice for all the results. A maxChars above zero shortens
// their texts to fit; Cost says how many results can share it.
func Notice(results []codec.Result, maxChars int) string {
	texts := make([]string, len(results))
	for i, r := range results {
		texts[i] = body(r)
	}
	if maxChars > 0 {
		fit(results, texts, maxChars-length(assemble(results, make([]string, len(results)))))
	}
	return assemble(results, texts)
}

func assemble(results []codec.Result, texts []string) string {
	var b strings.Builder
	b.WriteString("<system-notice>\n")
	if len(results) == 1 {
		fmt.Fprintf(&b, "Background job %s %s. Resume your work using the result below.\n", inline(results[0].JobID), verb(results[0].Status))
	} else {
		fmt.Fprintf(&b, "%d background jobs have completed. Resume your work using the results below.\n", len(results))
	}
	for i, r := range results {
		b.WriteByte('\n')
		if len(results) > 1 {
			b.WriteString(heading(r))
		}
		b.WriteString(opening(r) + texts[i] + "\n")
	}
	b.WriteString("</system-notice>")
	return b.String()
}

func verb(status codec.Status) string {
	switch status {
	case codec.Completed:
		return "has completed"
	case codec.Cancelled:
		return "was cancelled"
	default:
		return "has failed"
	}
}

func heading(r codec.Result) string {
	return "── Job " + inline(r.JobID) + " (" + inline(r.Label) + ") ──\n"
}

// opening is the line that gives the cause, for a job that did not complete.
func opening(r codec.Result) string {
	if r.Status == codec.Completed {
		return ""
	}
	return inline(Verdict(r)) + ".\n"
}

// Verdict says in a few words how a job ended.
func Verdict(r codec.Result) string {
	const maxDetail = 120
	detail := screen.Head(codec.OrZero(r.Detail), maxDetail)
	switch r.Cause {
	case codec.Exited:
		if r.Status == codec.Completed {
			return "Completed"
		}
		return fmt.Sprintf("Failed: exit code %d", codec.OrZero(r.ExitCode))
	case codec.Signalled:
		return "Failed: killed by signal " + codec.OrZero(r.Signal)
	case codec.Stopped:
		return "Cancelled: " + detail
	case codec.SpawnFailed:
		return "Failed: could not be started: " + detail
	case codec.Lost:
		return "Failed: lost: " + detail
	default:
		return "Failed: " + detail
	}
}

func body(r codec.Result) string {
	// The result may come from another machine's runner, so it is cleaned again.
	text := strings.TrimRight(screen.Render([]byte(r.Result)), "\n")
	if strings.TrimSpace(text) == "" {
		return "(no output)"
	}
	return defuse(text)
}

func inline(text string) string { return strings.ReplaceAll(defuse(screen.Line(text)), "─", "-") }

// gap is whatever a reader would not notice between the parts of a marker.
const gap = `[\s\p{Z}\p{Cf}]*`

var markers = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)<` + gap + `/?` + gap + `system-notice|─+` + gap + `job`)
})

// defuse rewrites what looks like the notice's own structure.
func defuse(text string) string {
	if !strings.ContainsAny(text, "<─") {
		return text
	}
	return markers().ReplaceAllStringFunc(text, strings.NewReplacer("<", "&lt;", "─", "-").Replace)
}
