// Package notice renders results as the text that a model reads. It is pure:
// the same results always give the same text.
//
// A job's output and label are escaped, so they cannot close the notice, open another,
// or imitate another job's heading.
package notice

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// Message returns a batch's items as one message of a conversation.
func Message(items []codec.Result, maxChars int, groups ...codec.GroupReport) *codec.AsyncResult {
	message := &codec.AsyncResult{
		Role: "custom", CustomType: "async-result", Display: true, Attribution: "agent",
		Content: codec.Content{Text: Notice(items, maxChars, groups...)},
	}
	Attach(message, items)
	return message
}

// Attach fills in the details and images of a message, from its batch's items.
func Attach(message *codec.AsyncResult, items []codec.Result) {
	message.Details.Jobs = []codec.AsyncJob{}
	message.Content.Images = nil
	for _, r := range items {
		if r.Sender == nil && r.Event == nil {
			schema := r.Structured
			if schema != nil && schema.DataURI != "" { // the data is too large to include a second time
				schema = new(*schema)
				schema.Data = ""
			}
			message.Content.Images = append(message.Content.Images, slices.DeleteFunc(slices.Clone(r.Images), isMissing)...)
			message.Details.Jobs = append(message.Details.Jobs, codec.AsyncJob{
				JobID: r.About(), Type: r.Type, Label: r.Label, DurationMS: r.DurationMS, AgentID: codec.OrZero(r.AgentID), Schema: schema,
			})
		}
	}
}

func isMissing(image codec.Image) bool { return image.DataError != "" }

// Notice returns one notice for a batch's items: its events, results and messages, in that order.
// A maxChars above zero shortens texts to fit; Cost says how many can share it.
func Notice(items []codec.Result, maxChars int, groups ...codec.GroupReport) string {
	var batch codec.Batch
	batch.SetItems(items)
	pieces := []piece{{text: "<system-notice>\n" + introduction(batch)}}
	for _, g := range groups {
		pieces = append(pieces, piece{text: "\n" + GroupLine(g)})
	}
	for _, r := range batch.Items() {
		pieces = append(pieces, section(r)...)
	}
	const closing = "\n</system-notice>"
	room := maxChars - length(closing) - 1 // and the newline that it may be printed with
	if maxChars > 0 {
		fit(pieces, room)
	}
	// The parts that cannot be cut may exceed a small budget by themselves. A single item
	// is then truncated. A redelivered batch may have several, which must all be named.
	if maxChars > 0 && len(items) == 1 {
		return screen.Head(join(pieces), room) + closing
	}
	return join(pieces) + closing
}

func introduction(batch codec.Batch) string {
	// Leave out the notices of daemons.
	results := slices.DeleteFunc(slices.Clone(batch.Results), func(r codec.Result) bool { return r.DaemonID != "" })
	switch {
	case len(results) > 1:
		return fmt.Sprintf("%d background jobs have completed. Resume your work using the results below.", len(results))
	case len(results) == 1:
		return fmt.Sprintf("Background job %s %s. Resume your work using the result below.", inline(results[0].JobID), verb(results[0].Status))
	case len(batch.Results) > 1:
		return fmt.Sprintf("%d notices of daemons have arrived.", len(batch.Results))
	case len(batch.Results) == 1:
		return fmt.Sprintf("Daemon %s %s.", inline(batch.Results[0].DaemonID), daemonVerb(batch.Results[0].DaemonEvent))
	case len(batch.Events) > 0:
		return eventsIntroduction(batch.Events)
	case len(batch.Messages) > 1:
		return fmt.Sprintf("%d messages have arrived.", len(batch.Messages))
	}
	return "A message has arrived."
}

// section returns the part of a notice that is about one item.
func section(r codec.Result) []piece {
	if r.Event != nil {
		return eventSection(r)
	}
	pieces := append(heading(r), piece{text: causeLine(r)}, piece{text: body(r), cuttable: true, result: &r})
	if note := RemainingDetail(r); note != "" {
		pieces = append(pieces, piece{text: "\nNote: "}, piece{text: inline(note), cuttable: true, oneLine: true})
	}
	pieces = append(pieces, refusedLine(r)...)
	pieces = append(pieces, patchLine(r)...)
	pieces = append(pieces, filesLine(r)...)
	if r.Omitted != "" {
		pieces = append(pieces, piece{text: "\nNot kept: "}, piece{text: inline(r.Omitted), cuttable: true, oneLine: true})
	}
	return append(pieces, structuredLine(r)...)
}

// RemainingDetail returns the part of a job's detail that no other line of its notice has.
func RemainingDetail(r codec.Result) string {
	if r.DaemonID != "" {
		return ""
	}
	said := Verdict(r) + "; " + r.Omitted
	notes := strings.Split(codec.OrZero(r.Detail), "; ")
	notes = slices.DeleteFunc(notes, func(note string) bool { return strings.Contains(said, note) })
	return strings.Join(notes, "; ")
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

func heading(r codec.Result) []piece {
	if s := r.Sender; s != nil {
		text := "\n\n── Message " + inline(r.JobID) + " from " + inline(s.From)
		if s.AgentID != nil {
			text += " (agent " + inline(*s.AgentID) + ")"
		}
		if s.ReplyTo != nil {
			text += ", in reply to " + inline(*s.ReplyTo)
		}
		return []piece{{text: text + " ──\n"}}
	}
	kind := "Job"
	if r.DaemonID != "" {
		kind = "Daemon"
	}
	return []piece{
		{text: "\n\n── " + kind + " " + inline(r.About()) + " ("},
		{text: inline(r.Label), cuttable: true, oneLine: true},
		{text: ") ──\n"},
	}
}

// causeLine is the line that gives the cause, for a job that did not complete.
func causeLine(r codec.Result) string {
	if r.Status == codec.Completed && r.DaemonID == "" {
		return ""
	}
	return inline(Verdict(r)) + ".\n"
}

// Verdict says in a few words how a job ended, or what has become of a daemon.
func Verdict(r codec.Result) string {
	if r.DaemonID != "" {
		return daemonVerdict(r)
	}
	if r.Attempts > 1 {
		return fmt.Sprintf("%s (%d attempts)", jobVerdict(r), r.Attempts)
	}
	return jobVerdict(r)
}

func jobVerdict(r codec.Result) string {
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
	case codec.Stopped, codec.Dependency:
		return "Cancelled: " + detail
	case codec.SpawnFailed:
		return "Failed: could not be started: " + detail
	case codec.Schema:
		return "Failed: its output does not meet its strict schema"
	case codec.Lost:
		return "Failed: lost: " + detail
	default:
		return "Failed: " + detail
	}
}

func body(r codec.Result) string {
	// The result may come from another machine's runner, so it is cleaned again.
	text := strings.TrimRight(screen.Render([]byte(r.Result)), "\n")
	if r.Sender != nil {
		text, _ = Summarize(TextPointer(r), text, 0)
	}
	if strings.TrimSpace(text) == "" {
		return "(no output)"
	}
	return escapeMarkers(text)
}

// inline makes text safe to use inside one line of a notice.
func inline(text string) string {
	return strings.ReplaceAll(escapeMarkers(screen.Line(text)), "─", "-")
}

// gap matches spaces and invisible characters between the parts of a marker.
const gap = `[\s\p{Z}\p{Cf}]*`

var markers = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)<` + gap + `/?` + gap + `system-notice|─+` + gap + `(job|message|daemon|event)|structured` + gap + `output` + gap + `:` + gap + `schema`)
})

// escapeMarkers rewrites whatever looks like a notice's own tags and headings.
func escapeMarkers(text string) string {
	if !strings.ContainsAny(text, "<─") && !strings.Contains(strings.ToLower(text), "schema") {
		return text
	}
	return markers().ReplaceAllStringFunc(text, strings.NewReplacer("<", "&lt;", "─", "-", ":", " -").Replace)
}
