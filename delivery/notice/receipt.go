package notice

import (
	"strconv"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// Receipt returns one XML element for each of a batch's items. A maxChars above
// zero shortens the output tails to fit. The other fields are never cut.
func Receipt(items []codec.Result, maxChars int) string {
	for tail := TailBytes; ; tail = tail * 3 / 4 {
		elements := make([]string, len(items))
		for i, r := range items {
			elements[i] = receipt(r, tail)
		}
		if text := strings.Join(elements, "\n"); maxChars <= 0 || tail == 0 || length(text) <= maxChars {
			return text
		}
	}
}

func receipt(r codec.Result, tailBytes int) string {
	if r.Event != nil {
		return eventReceipt(r, tailBytes)
	}
	if s := r.Sender; s != nil {
		text := r.Result
		if tailBytes < TailBytes {
			text = cutMiddle(text, max(tailBytes, minCutChars), seeHint(r))
		}
		return element("Message", [][2]string{{"id", r.JobID}, {"from", s.From}, {"reply_to", codec.OrZero(s.ReplyTo)}, {"text", text}})
	}
	exitCode := ""
	if r.ExitCode != nil {
		exitCode = strconv.Itoa(*r.ExitCode)
	}
	children := [][2]string{
		{"job_id", r.About()}, {"description", r.Label}, {"status", string(r.Status)}, {"exit_code", exitCode},
		{"cause", string(r.Cause)}, {"duration_ms", strconv.FormatInt(r.DurationMS, 10)},
		{"output_tail", screen.TailBytes(r.OutputTail, tailBytes)},
	}
	if r.Detail != nil {
		children = append(children, [2]string{"detail", *r.Detail})
	}
	if r.DaemonID != "" {
		children = append(children, [2]string{"daemon_url", r.DaemonURL}, [2]string{"daemon_event", string(r.DaemonEvent)})
	}
	return element("BackgroundJobReceipt", children)
}

func element(name string, children [][2]string) string {
	// Unlike encoding/xml, this leaves line breaks readable.
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	var b strings.Builder
	for _, child := range children {
		b.WriteString("  <" + child[0] + ">" + escape.Replace(screen.Render([]byte(child[1]))) + "</" + child[0] + ">\n")
	}
	return "<" + name + ">\n" + b.String() + "</" + name + ">"
}
